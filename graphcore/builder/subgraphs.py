"""Running an operator's subgraph builders, and what their results say of its outputs."""

from dataclasses import dataclass, replace
from inspect import signature

from graphpool.graphcore.builder.declaration import Data
from graphpool.graphcore.builder.operators import Operator, SubgraphBuilder, clock, values_of
from graphpool.graphcore.builder.ports import Input, Output
from graphpool.graphcore.errors import GraphError
from graphpool.graphcore.ir.attrs import NO_ATTRS
from graphpool.graphcore.ir.descs import UNKNOWN_DIM, UNKNOWN_RANK, TensorDesc
from graphpool.graphcore.ir.graph import Graph


@dataclass(frozen=True)
class Trace:
    """One run of a subgraph builder."""

    builder: SubgraphBuilder
    descs: dict[int, TensorDesc]
    """Of the arguments, by the parent's input."""
    arguments: list[Operator]
    body: Graph | list[Output]
    started: int
    """The operators that were made before this time belong to an outer graph."""

    @property
    def result_descs(self) -> list[TensorDesc]:
        if isinstance(self.body, Graph):
            sink = self.body.net_output
            descs = [port.desc for port in sink.desc.inputs] if sink else []
        else:
            descs = [value.desc for value in self.body]
        return [replace(desc, attrs=NO_ATTRS) for desc in descs]

    @property
    def is_known(self) -> bool:
        return isinstance(self.body, Graph) or all(value.known for value in self.body)


def argument_ports(operator: Operator) -> list[Input]:
    """The inputs that its subgraphs receive: the dynamic ones, if it declares any."""
    declared = operator.op_type.blank.declared_inputs
    dynamic = [name for name, arity in declared if arity == "dynamic"]
    ports = operator.input_ports
    passed = [port for name in dynamic for port in ports.groups[name]] if dynamic else list(ports)
    return [port for port in passed if port.source is not None]


def trace_all(operator: Operator) -> dict[str, Trace]:
    """By slot. A builder runs again only if it was replaced or its arguments' descs changed."""
    descs = {port.index: operator.operand_desc(port.index) for port in argument_ports(operator)}
    for slot, builder in operator.slots.items():
        earlier = operator.traces.get(slot)
        is_current = earlier is not None and (earlier.builder, earlier.descs) == (builder, descs)
        if builder is not None and not is_current:
            operator.traces[slot] = _trace(operator, slot, builder, descs)
    return {slot: operator.traces[slot] for slot in operator.slots}


def _trace(
    operator: Operator, slot: str, builder: SubgraphBuilder, descs: dict[int, TensorDesc]
) -> Trace:
    started = next(clock)
    arguments = [Data(desc=desc, _parent_node_index=index) for index, desc in descs.items()]
    parameters = signature(builder)
    passed = arguments if parameters.parameters else []
    try:
        parameters.bind(*passed)
    except TypeError as error:
        raise GraphError(
            f"{operator}: the builder of {slot!r} must take {len(passed)} arguments: {error}"
        ) from error
    body = builder(*passed)
    if not isinstance(body, Graph):
        body = [] if body is None else values_of(body)
    return Trace(builder, descs, arguments, body, started)


def branch_results(operator: Operator) -> list[TensorDesc] | None:
    """Of an If, a Case or a call. A dim on which the branches differ is unknown."""
    traces = trace_all(operator)
    if not all(trace.is_known for trace in traces.values()):
        return None
    (first, merged), *others = [(slot, trace.result_descs) for slot, trace in traces.items()]
    for slot, descs in others:
        if [desc.dtype for desc in descs] != [desc.dtype for desc in merged]:
            raise GraphError(f"{first} gives {_types(merged)}, and {slot} gives {_types(descs)}")
        merged = list(map(_either, merged, descs))
    return merged


def loop_results(operator: Operator) -> list[TensorDesc]:
    """A While's state keeps its types on every trip."""
    state = [operator.operand_desc(port.index) for port in argument_ports(operator)]
    cond, body = trace_all(operator).values()
    if len(cond.result_descs) != 1:
        raise GraphError(f"cond must give one value, and gives {len(cond.result_descs)}")
    results = body.result_descs
    fits = (
        before.dtype is after.dtype and _either(before, after).shape == before.shape
        for before, after in zip(state, results, strict=False)
    )
    if len(results) != len(state) or (body.is_known and not all(fits)):
        raise GraphError(f"body takes {_types(state)}, and gives back {_types(results)}")
    return state


def _either(one: TensorDesc, other: TensorDesc) -> TensorDesc:
    if len(one.shape) != len(other.shape) or UNKNOWN_RANK in (one.shape, other.shape):
        return replace(one, shape=UNKNOWN_RANK)
    pairs = zip(one.shape, other.shape, strict=True)
    return replace(one, shape=tuple(a if a == b else UNKNOWN_DIM for a, b in pairs))


def _types(descs: list[TensorDesc]) -> str:
    return ", ".join(f"{desc.dtype}{list(desc.shape)}" for desc in descs) or "nothing"
