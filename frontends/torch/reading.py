"""Dynamo's graph as a list of tensor ops.

Scalars become formulas, and the nodes that open and close `no_grad` or `autocast` become each op's
mode. What remains can be cut between any two ops, as far as those are concerned.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import torch
from torch.fx import GraphModule, Node

from graphpool.frontends.torch import allowed
from graphpool.frontends.torch.private import attention, dynamo, symbols, vmap
from graphpool.frontends.torch.program import Formula, Mode, UnsupportedError

_SCALARS = int, float, torch.SymInt, torch.SymFloat, torch.SymBool
_ARITHMETIC = {operator.add, operator.sub, operator.mul, operator.truediv}
_RUNNING_SUMS = {operator.iadd: operator.add, operator.isub: operator.sub}
_SYMPY_FUNCTIONS = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": torch.sym_max,
    "Min": torch.sym_min,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "ToFloat": torch.sym_float,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
}


@dataclass
class Trace:
    graph: GraphModule
    first_mode: Mode
    last_mode: Mode
    inputs: list[Node] = field(default_factory=list)
    """Placeholders, and the tensors that the graph holds."""
    ops: list[Node] = field(default_factory=list)
    modes: list[Mode] = field(default_factory=list)
    arguments: dict[Node, tuple[Any, Any]] = field(default_factory=dict)
    """Each op's, in which a `Node` is a tensor, a tuple of them, a symbol or a subgraph."""
    operands: dict[Node, list[Node]] = field(default_factory=dict)
    """Of those, the tensors and the tuples."""
    outputs: Any = ()
    output_nodes: list[Node] = field(default_factory=list)
    out_of_place: dict[Node, Any] = field(default_factory=dict)
    """In-place ops that need not be, each with the function to call instead."""
    _sizes: dict[Any, Any] = field(default_factory=dict)

    def size(self, size: int | torch.SymInt) -> Any:
        """An integer, a placeholder, or a formula of those."""
        return size if isinstance(size, int) else self._formula(symbols.expression(size))

    def add_symbol(self, placeholder: Node) -> None:
        expression = symbols.expression(dynamo.example(placeholder))
        if expression.is_Symbol:
            self._sizes.setdefault(expression, placeholder)

    def _formula(self, expression: Any) -> Any:
        if expression not in self._sizes:
            if expression.is_Integer or expression.is_Float:
                return int(expression) if expression.is_Integer else float(expression)
            if (function := _SYMPY_FUNCTIONS.get(type(expression).__name__)) is None:
                raise UnsupportedError(f"the size {expression} cannot be computed from the inputs")
            first, *others = map(self._formula, expression.args)
            pairs = reduce(lambda left, right: Formula(function, (left, right)), others, first)
            self._sizes[expression] = pairs if others else Formula(function, (first,))
        return self._sizes[expression]


def read_graph(graph: GraphModule, real_inputs: list[Any]) -> Trace:
    """Raises `UnsupportedError` if no part of it can be compiled apart from the rest."""
    mode = Mode(torch.is_grad_enabled())
    trace = Trace(graph, mode, mode)
    for node, real in zip(graph.graph.find_nodes(op="placeholder"), real_inputs, strict=True):
        _read_input(trace, node, real)
    for node in graph.graph.nodes:
        if node.op == "output":
            trace.outputs = _resolved(trace, node.args[0], None)
            trace.output_nodes = _tensor_nodes(trace.outputs)
        elif node.op != "placeholder":
            _read_node(trace, node)
    if trace.last_mode.autocasts:
        raise UnsupportedError("the graph ends inside an autocast block")
    trace.out_of_place = _running_sums(trace)
    return trace


def tensors_of(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield vmap.unbatched(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_of(item)


def storages(node: Node) -> set[int]:
    return set(map(dynamo.storage_of, tensors_of(dynamo.example(node))))


def subgraph_of(node: Node) -> GraphModule | None:
    if node.op != "get_attr":
        return None
    found = operator.attrgetter(node.target)(node.graph.owning_module)
    return found if isinstance(found, GraphModule) else None


def nodes_within(graph: GraphModule) -> Iterator[Node]:
    """Its subgraphs' too, whose inputs have the same fake values as the operands outside."""
    for module in graph.modules():
        if isinstance(module, GraphModule):
            yield from module.graph.nodes


def require_known_size(node: Node) -> None:
    if dynamo.has_data_dependent_size(node):
        raise UnsupportedError(f"the result of {allowed.describe(node.target)} depends on data")


def _read_input(trace: Trace, node: Node, real: Any) -> None:
    value = dynamo.example(node)
    trace.inputs.append(node)
    if isinstance(value, torch.SymInt):
        trace.add_symbol(node)
    elif not isinstance(value, torch.Tensor):
        raise UnsupportedError(f"an input is a {type(real).__name__}")
    else:
        _require_plain(value)
        if value.requires_grad != real.requires_grad:
            raise UnsupportedError("the graph changes whether an input requires a gradient")


def _read_node(trace: Trace, node: Node) -> None:
    value, mode = dynamo.example(node), trace.last_mode
    require_known_size(node)
    for tensor in tensors_of(value):
        _require_plain(tensor)
    if node.target is dynamo.SET_GRAD_ENABLED:
        trace.last_mode = Mode(node.args[0], mode.autocasts)
    elif node.target is dynamo.ENTER_AUTOCAST:
        trace.last_mode = Mode(mode.grad, (*mode.autocasts, tuple(node.args)))
    elif node.target is dynamo.EXIT_AUTOCAST and mode.autocasts:
        trace.last_mode = Mode(mode.grad, mode.autocasts[:-1])
    elif node.op == "get_attr" and isinstance(value, torch.Tensor):
        trace.inputs.append(node)
    elif not (node.target is dynamo.LOG_API_USAGE or _is_scalar(value) or subgraph_of(node)):
        arguments = _resolved(trace, (node.args, dict(node.kwargs)), node)
        operands = _tensor_nodes(arguments)
        has_tensors = bool(operands) or any(True for _ in tensors_of(value))
        if node.target not in (*vmap.TARGETS, *attention.TARGETS) and not (
            has_tensors and allowed.is_self_contained(node)
        ):
            raise UnsupportedError(f"{allowed.describe(node.target)} may affect any later op")
        trace.ops.append(node)
        trace.modes.append(mode)
        trace.arguments[node], trace.operands[node] = arguments, operands


def _running_sums(trace: Trace) -> dict[Node, Any]:
    """As in `total += layer(x)`, where nothing else sees the total before it is complete. In place,
    those additions would bar every cut from the first layer to the last."""
    modes = dict(zip(trace.ops, trace.modes, strict=True))
    fresh, found = set(), {}
    for op in trace.ops:
        value, operands = dynamo.example(op), list(map(dynamo.example, trace.operands[op]))
        if op.target not in _RUNNING_SUMS or not isinstance(total := op.args[0], Node):
            given = set(map(dynamo.storage_of, tensors_of(operands)))
            if (
                isinstance(value, torch.Tensor)
                and dynamo.storage_of(vmap.unbatched(value)) not in given
            ):
                fresh.add(op)
        elif (
            total in fresh
            and modes[op].grad
            and len(total.users) == 1
            and value.is_floating_point()
            and value.is_contiguous()
            and all(operand.dtype == value.dtype for operand in operands)
        ):
            fresh.add(op)
            found[op] = _RUNNING_SUMS[op.target]
    return found


def _require_plain(tensor: torch.Tensor) -> None:
    if not dynamo.is_plain(tensor):
        raise UnsupportedError(f"the graph has a {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise UnsupportedError("the graph has a sparse, nested or quantised tensor")
    if tensor.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"the graph has a tensor on the device {tensor.device.type}")


def _is_scalar(value: Any) -> bool:
    """Or a tuple of them, as a shape is."""
    return all(map(_is_scalar, value)) if isinstance(value, tuple) else isinstance(value, _SCALARS)


def _resolved(trace: Trace, arguments: Any, user: Node | None) -> Any:
    def resolve(node: Node) -> Any:
        value = dynamo.example(node)
        if isinstance(value, torch.SymFloat):
            return _float_formula(trace, node, user is not None and _takes_a_tensor(user))
        return _constant_or_size(trace, value) if _is_scalar(value) else node

    return torch.fx.map_arg(arguments, resolve)


def _constant_or_size(trace: Trace, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_constant_or_size(trace, item) for item in value)
    return trace.size(value) if isinstance(value, torch.SymInt) else symbols.specialise(value)


def _float_formula(trace: Trace, node: Any, as_tensor: bool) -> Any:
    """A Python float that changes between calls is a tensor input, followed by `item`. Using the
    tensor instead spares a compile for each value. Where only a float will do, it is fixed."""
    if not isinstance(node, Node):
        return node
    if not isinstance(value := dynamo.example(node), torch.SymFloat):
        return _constant_or_size(trace, value)
    if node.target == "item":
        return node.args[0] if as_tensor else symbols.specialise(value)
    as_tensor &= node.target in _ARITHMETIC or node.target in (operator.neg, operator.pow)
    operands = tuple(_float_formula(trace, operand, as_tensor) for operand in node.args)
    if node.op != "call_function" or node.kwargs:
        return symbols.specialise(value)
    if not any(isinstance(operand, Node | Formula) for operand in operands):
        return node.target(*operands)  # The symbolic value is simplified, and -1 * 0 is not 0.
    is_known = node.target in allowed.SCALAR_FUNCTIONS
    return Formula(node.target, operands) if is_known else symbols.specialise(value)


def _takes_a_tensor(op: Node) -> bool:
    """Whether a float64 tensor with no dims gives the same dtype there as a Python float."""
    result = dynamo.example(op)
    return op.target in _ARITHMETIC and any(
        isinstance(other, torch.Tensor) and other.dim() > 0 and other.dtype == result.dtype
        for other in map(dynamo.example, op.all_input_nodes)
    )


def _tensor_nodes(arguments: Any) -> list[Node]:
    found: dict[Node, None] = {}

    def visit(item: Any) -> None:
        if isinstance(item, Formula):
            for operand in item.operands:
                visit(operand)
        elif isinstance(item, Node) and any(True for _ in tensors_of(dynamo.example(item))):
            found[item] = None

    torch.fx.node.map_aggregate(arguments, visit)
    return list(found)
