"""An operator: an op with recorded links, before any graph exists."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from graphpool.graphcore.builder.constants import held_value, linked_value
from graphpool.graphcore.builder.ports import Input, Output, Ports, arriving
from graphpool.graphcore.builder.values import as_attribute, as_declared
from graphpool.graphcore.errors import GraphError, InputError, unknown_name
from graphpool.graphcore.ir.attrs import Attrs
from graphpool.graphcore.ir.descs import UNSET_TENSOR, Declared, OpDesc, Port, TensorDesc
from graphpool.graphcore.ir.node import Node, describe_node
from graphpool.graphcore.ir.tensors import Tensor

if TYPE_CHECKING:
    from graphpool.graphcore.builder.declaration import OpType
    from graphpool.graphcore.builder.subgraphs import Trace

SubgraphBuilder: TypeAlias = Callable[..., Any]
"""Takes a `Data` for each argument, or nothing. Returns the results, or a whole `Graph`."""

clock = count()
"""Orders operators and control links as they were made. Only the order shows in a graph."""


class Operator:
    """Made by calling an `OpType`. A port is found by its name or by its index."""

    def __init__(self, op_type: OpType, name: str = "") -> None:
        self.op_type = op_type
        self.name = name
        """If it is empty, the node is named after its type."""
        self.created = next(clock)
        self.node: Node | None = None
        self.attrs: Attrs = op_type.blank.attrs
        self.input_ports = Ports("input", op_type.blank.declared_inputs, self._new_input)
        self.output_ports = Ports("output", op_type.blank.declared_outputs, self._new_output)
        self.control_inputs: dict[Operator, int] = {}
        """In call order, each with the time of the call."""
        self.control_outputs: list[Operator] = []
        self.traces: dict[str, Trace] = {}
        self._builders: dict[str, list[SubgraphBuilder | None]] = {}
        self._is_inferred = False

    def __repr__(self) -> str:
        return repr(self.node) if self.node else describe_node(self.op_type.name, self.name, "")

    @property
    def desc(self) -> OpDesc:
        """The op as it stands. Once it is bound, its node's."""
        if self.node is not None:
            return self.node.desc
        self.infer()
        sources = [port.source for port in self.input_ports]
        while sources and sources[-1] is None:
            sources.pop()
        return replace(
            self.op_type.blank,
            attrs=self.attrs,
            inputs=tuple(Port(port.name, port.desc, port.optional) for port in self.input_ports),
            outputs=tuple(Port(port.name, port.desc) for port in self.output_ports),
            slots=tuple(self.slots),
            is_input_const=tuple(
                source is not None and source.operator.op_type.name == "Const" for source in sources
            ),
        )

    def set_attr(self, name: str, value: Any) -> None:
        """Set any attribute. One that is declared must be of its declared kind."""
        with self._editing(f"attribute {name!r}: "):
            kind = self.op_type.attribute_kinds.get(name)
            self.attrs |= {name: as_declared(name, value, kind) if kind else as_attribute(value)}

    def bind(self, node: Node) -> None:
        """Stand for `node` from now on. `build` does this, and it can be done only once."""
        with self._editing():
            self.node = node

    # Inputs.

    @property
    def input_count(self) -> int:
        """The inputs, less the optional ones that are unset."""
        return self.desc.valid_input_count

    def create_dynamic_input(self, name: str, count: int) -> None:
        with self._editing():
            self.input_ports.resize(name, count)

    def set_input(self, key: str | int, source: Operator | Output) -> None:
        """Link a declared input to a handle or to an operator's only output, in place of any."""
        output = source.output() if isinstance(source, Operator) else source
        if not isinstance(output, Output):
            raise GraphError(f"{self}: an input is an operator or a handle, not {source!r}")
        output.operator.infer()
        with self._editing():
            self.input_ports.find(key).link(output)

    def is_input_set(self, key: str | int) -> bool:
        return self._input(key).source is not None

    def input_desc(self, key: str | int) -> TensorDesc:
        return self._input(key).desc

    def update_input_desc(self, key: str | int, desc: TensorDesc) -> None:
        with self._editing():
            self.input_ports.find(key).desc = desc

    def operand_desc(self, key: str | int) -> TensorDesc:
        """What arrives at an input: its desc, in its source's format unless it has one itself."""
        port = self._input(key)
        return arriving(port.desc, port.copied)

    def add_control_input(self, predecessor: Operator) -> None:
        """Make this operator wait for another."""
        with self._editing():
            if not isinstance(predecessor, Operator):
                raise GraphError(f"a control input is a whole operator, not {predecessor!r}")
            if predecessor not in self.control_inputs:
                self.control_inputs[predecessor] = next(clock)
                predecessor.control_outputs.append(self)

    def constant_input(
        self,
        key: str | int,
        *,
        weights_dir: str | os.PathLike[str] | None = None,
        runtime: Mapping[tuple[int, int], Tensor] | None = None,
        callback: Callable[[Node, int], Tensor | None] | None = None,
    ) -> Tensor | None:
        """The value of an input, or None if it is not a constant.

        A `FileConstant` is read only from within `weights_dir`. Once the operator is bound, the
        answer of `callback` for its node and the input's index is final, and `runtime` holds
        tensors by their producer's id and output index.
        """
        port, folder = self._input(key), None if weights_dir is None else Path(weights_dir)
        if self.node is None:
            if port.source is None:
                return None
            return held_value(port.source.operator.desc, port.source.operator.name, folder)
        if callback is not None:
            return callback(self.node, port.index)
        return linked_value(self.node.inputs[port.index], runtime or {}, folder)

    # Outputs.

    @property
    def outputs(self) -> list[Output]:
        self.infer()
        return list(self.output_ports)

    def output(self, key: str | int | None = None) -> Output:
        """A handle on an output. With no key, the operator must have exactly one."""
        self.infer()
        with self._blamed():
            if key is None and len(self.output_ports) != 1:
                raise GraphError(
                    f"it has {len(self.output_ports)} outputs, so it cannot stand for one value: "
                    "choose with `.output(name)`"
                )
            return self.output_ports.find(0 if key is None else key)

    def create_dynamic_output(self, name: str, count: int) -> None:
        with self._editing():
            self.output_ports.resize(name, count)

    def update_output_desc(self, key: str | int, desc: TensorDesc) -> None:
        """Set an output's desc. By name, and not by index, its consumers' inputs take it too."""
        with self._editing():
            if not isinstance(desc, TensorDesc):
                raise GraphError(f"{desc!r} is not a desc: make one with `tensor(shape, dtype)`")
            port = self.output_ports.find(key)
            port.desc, port.known, port.is_fixed = desc, True, True
        for consumer in port.consumers if isinstance(key, str) else ():
            consumer.overwrite_from(port)
            consumer.operator._is_inferred = False

    def set_output_descs(self, descs: Sequence[TensorDesc]) -> None:
        """Set every output's desc, by index. A dynamic output grows to take them all."""
        with self._editing():
            self._fit_outputs(len(descs))
        for index, desc in enumerate(descs):
            self.update_output_desc(index, desc)

    def _fit_outputs(self, count: int) -> None:
        """Have `count` outputs in all, by growing the dynamic one."""
        dynamic = [name for name, how in self.op_type.blank.declared_outputs if how == "dynamic"]
        missing = count - len(self.output_ports)
        if missing > 0 and len(dynamic) == 1:
            self.output_ports.resize(
                dynamic[0], len(self.output_ports.groups[dynamic[0]]) + missing
            )
        elif missing:
            raise GraphError(f"there are descs for {count} outputs, and it has {count - missing}")

    def infer(self, *, again: bool = False) -> None:
        """Give the outputs that the user has not set their descs, if all that it takes is known."""
        rule = self.op_type.infer
        if (self._is_inferred and not again) or rule is None or self.node is not None:
            return
        self._is_inferred = True
        unknown = (port.source and port.copied is None for port in self.input_ports)
        is_merge = self.op_type.blank.traits.dataflow == "merge"  # It may precede its back edge.
        if not is_merge and (any(unknown) or any(self.omissions())):
            return
        if self.output_ports and all(port.is_fixed for port in self.output_ports):
            return
        with self._blamed():
            self._is_inferred = False
            descs = rule(self)
            self._is_inferred = True
            if descs is None:
                return
            descs = [descs] if isinstance(descs, TensorDesc) else descs
            self._fit_outputs(len(descs))
        for port, desc in zip(self.output_ports, descs, strict=True):
            if not port.is_fixed:
                port.desc, port.known = desc, True

    def omissions(self) -> Iterator[str]:
        """What its declaration requires, and it has not been given."""
        is_source = self.op_type.blank.traits.structural
        for port in self.input_ports:
            if port.source is None and not port.optional and not is_source:
                yield f"the input {port.name!r}"
        yield from (f"the attribute {n!r}" for n in self.op_type.required if n not in self.attrs)
        for name in self.subgraph_names:
            if not self._builders.get(name) or None in self._builders[name]:
                yield f"a builder for the subgraph {name!r}"

    # Subgraphs.

    @property
    def subgraph_names(self) -> list[str]:
        """The declared names, sorted; not the slots."""
        return sorted(name for name, _ in self.op_type.blank.declared_subgraphs)

    @property
    def slots(self) -> dict[str, SubgraphBuilder | None]:
        """The builder in each slot that has been created, in the order of the declaration."""
        return {
            f"{name}{index}" if arity == "dynamic" else name: builder
            for name, arity in self.op_type.blank.declared_subgraphs
            for index, builder in enumerate(self._builders.get(name, ()))
        }

    def create_subgraph_slots(self, name: str, count: int = 1) -> None:
        """Create the empty slots of a declared subgraph. A static one has one, whatever `count`."""
        with self._editing():
            total = count if self._is_dynamic(name) else 1
            if name in self._builders:
                raise GraphError(f"the slots of {name!r} have been created already")
            self._builders[name] = [None] * total

    def set_subgraph_builder(self, name: str, builder: SubgraphBuilder, index: int = 0) -> None:
        with self._editing():
            if not callable(builder):
                raise GraphError(f"the builder of {name!r} must be a function, not {builder!r}")
            position = self._slot(name, index)
            self._builders[name][position] = builder

    def subgraph_builder(self, name: str, index: int = 0) -> SubgraphBuilder | None:
        with self._blamed():
            position = self._slot(name, index)
        return self._builders[name][position]

    def _slot(self, name: str, index: int) -> int:
        index = index if self._is_dynamic(name) else 0
        if not 0 <= index < len(self._builders.get(name, ())):
            raise GraphError(f"{name!r} has no slot {index}: call `create_subgraph_slots` first")
        return index

    def _is_dynamic(self, subgraph: str) -> bool:
        arities = dict(self.op_type.blank.declared_subgraphs)
        if subgraph not in arities:
            raise unknown_name("subgraph", subgraph, arities)
        return arities[subgraph] == "dynamic"

    def _input(self, key: str | int) -> Input:
        with self._blamed():
            return self.input_ports.find(key)

    def _new_input(self, declared: Declared) -> Input:
        if declared.arity == "optional":
            return Input(self, declared.name, desc=UNSET_TENSOR, optional=True)
        return Input(self, declared.name)

    def _new_output(self, declared: Declared) -> Output:
        return Output(self, declared.name)

    @contextmanager
    def _editing(self, part: str = "") -> Iterator[None]:
        if self.node is not None:
            raise GraphError(f"{self} is already built: make a new operator for each graph")
        with self._blamed(part):
            yield
        self._is_inferred = False

    @contextmanager
    def _blamed(self, part: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            where = f"{self}: "
            raise GraphError(f"{where}{part}{str(error).removeprefix(where)}") from error


def values_of(items: Operator | Output | Sequence[Operator | Output]) -> list[Output]:
    """As the results of a graph, a whole operator stands for all its outputs."""
    values = []
    for item in items if isinstance(items, list | tuple) else [items]:
        if not isinstance(item, Operator | Output):
            raise GraphError(f"a result is an operator or an output handle, not {item!r}")
        if isinstance(item, Operator) and not item.outputs:
            needs = " and ".join(item.omissions())
            problem = f"needs {needs}" if needs else "has no outputs: make it a target"
            raise GraphError(f"{item} {problem}")
        values += item.outputs if isinstance(item, Operator) else [item]
    return values
