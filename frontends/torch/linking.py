"""The function that Dynamo is given back: a graph that calls each piece in turn."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from graphpool.frontends.torch import layouts
from graphpool.frontends.torch.pieces import Piece
from graphpool.frontends.torch.private import dynamo
from graphpool.frontends.torch.program import Formula
from graphpool.frontends.torch.reading import Trace


def link(
    trace: Trace, pieces: Sequence[Piece], functions: Mapping[Piece, Callable[..., Any]]
) -> Callable[..., Any]:
    graph = Graph()
    values = {node: graph.node_copy(node) for node in trace.inputs}
    formulas: dict[int, Node] = {}

    def value_of(item: Any) -> Any:
        if isinstance(item, Formula) and id(item) not in formulas:
            operands = tuple(map(value_of, item.operands))
            formulas[id(item)] = graph.call_function(item.function, operands)
        if isinstance(item, Formula):
            return formulas[id(item)]
        return values[item] if isinstance(item, Node) else item

    @cache
    def with_layout(node: Node, channels_last: bool) -> Node:
        """One copy serves all who need it, so that they still share memory."""
        strides = tuple(value_of(trace.size(n)) for n in layouts.strides(node, channels_last))
        return graph.call_function(with_strides, (values[node], strides))

    def operand(node: Node, channels_last: bool = False) -> Node:
        return with_layout(node, channels_last) if node in at_cuts else values[node]

    taken = {node for piece in pieces for node in (*piece.inputs, *piece.channels_last)}
    at_cuts = taken.difference(trace.inputs)
    for piece in pieces:
        nodes = *piece.symbols, *piece.inputs
        arguments = tuple(operand(node, node in piece.channels_last) for node in nodes)
        results = graph.call_function(_as_global(functions[piece]), arguments)
        for position, node in enumerate(piece.outputs):
            values[node] = graph.call_function(operator.getitem, (results, position))
    values |= {node: operand(node) for node in trace.output_nodes}
    outputs = torch.fx.node.map_aggregate(trace.outputs, value_of)
    if trace.last_mode.grad != trace.first_mode.grad:
        graph.call_function(dynamo.SET_GRAD_ENABLED, (trace.last_mode.grad,))
    graph.output(outputs)
    for node in graph.nodes:
        node.type = None
    forward: Callable[..., Any] = GraphModule(trace.graph, graph).forward
    return forward


def _as_global(function: Callable[..., Any]) -> Callable[..., Any]:
    """FX would look up a function from one of PyTorch's modules by its name."""

    def piece(*args: Any) -> Any:
        return function(*args)

    return piece


def with_strides(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    """The next piece is compiled for the strides that Dynamo saw. Inductor nearly always gives
    those, but it does not promise to, and nor does a custom op."""
    if (actual := tensor.stride()) == strides:
        return tensor
    with torch.enable_grad():  # The graph may turn it on for itself.
        steps = zip(tensor.shape, actual, strides, strict=True)
        # A stride along a dim of size 1 moves nothing, but a convolution picks its layout by it.
        if all(size < 2 or step == wanted for size, step, wanted in steps):
            return tensor.as_strided(tensor.shape, strides)
        return _Restride.apply(tensor, strides)


def copy_into(result: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `copy_`, this takes a broadcast result, whose elements along that dim are all one."""
    distinct = tuple(slice(None) if step else slice(1) for step in result.stride())
    result[distinct] = tensor[distinct]
    return result


class _Restride(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_context: Any, tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
        return copy_into(tensor.new_empty_strided(tensor.shape, strides), tensor)

    @staticmethod
    def backward(_context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient, None
