"""Splitting a trace into pieces, each a program and the nodes that it takes and gives."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import torch
from torch.fx import GraphModule, Node

from graphpool.frontends.torch import allowed, codec, layouts
from graphpool.frontends.torch.cuts import Gaps, differentiated, find_gaps
from graphpool.frontends.torch.private import dynamo, symbols
from graphpool.frontends.torch.program import (
    Body,
    Formula,
    Input,
    Op,
    Program,
    Result,
    Symbol,
    TensorType,
    UnsupportedError,
)
from graphpool.frontends.torch.reading import Trace, require_known_size, subgraph_of, tensors_of
from graphpool.frontends.torch.repeats import choose_cuts
from graphpool.frontends.torch.writes import last_writes


@dataclass(eq=False)
class Piece:
    program: Program
    symbols: list[Node]
    inputs: list[Node]
    outputs: list[Node]
    weight: int
    """Its ops, with those in subgraphs."""
    gpu: int | None
    """The index of the one that it runs on."""
    encoded: bytes | None
    """None if it cannot travel."""
    span: tuple[int, int]
    """Of the trace's ops."""
    channels_last: frozenset[Node]
    """The inputs and outputs that it has in that order, whatever strides Dynamo saw."""
    reason: str = ""
    """Why it is left to this process, if it is."""

    @property
    def sizes(self) -> list[torch.SymInt]:
        return list(map(dynamo.example, self.symbols))

    @property
    def hints(self) -> tuple[int, ...]:
        return tuple(map(symbols.hint, self.sizes))


def split(trace: Trace, channels_last: bool = True) -> list[Piece]:
    """`channels_last` says whether Inductor may choose that order for convolutions."""
    if not trace.ops:
        return []
    writes = last_writes(trace)
    gaps, weights = find_gaps(trace, writes), list(map(_weight, trace.ops))
    kinds = [zlib.crc32(repr(_kind(op)).encode()) for op in trace.ops]
    cutter = _Cutter(trace, weights, writes)
    pieces = []
    for start, end in pairwise(choose_cuts(trace, kinds, weights, gaps)):
        if (whole := cutter.piece(start, end)).encoded is not None:
            pieces.append(whole)
        else:
            pieces += [cutter.piece(*part) for part in cutter.parts(start, end, gaps)]
    return cutter.with_channels_last(pieces) if channels_last else pieces


def _kind(op: Node) -> tuple[object, ...]:
    """Constants are left out, so that layers that differ in one are still cut alike."""
    types = [
        (tensor.dtype, [size if isinstance(size, int) else None for size in tensor.shape])
        for tensor in tensors_of(dynamo.example(op))
    ]
    inner = [_kind(node) for node in _inner_ops(op)]
    return allowed.describe(op.target), sorted(op.kwargs), types, inner


def _weight(op: Node) -> int:
    return 1 + sum(map(_weight, _inner_ops(op)))


def _inner_ops(op: Node) -> Iterator[Node]:
    for subgraph in filter(None, map(subgraph_of, op.all_input_nodes)):
        yield from (node for node in subgraph.graph.nodes if node.op.startswith("call_"))


def _gpus(nodes: Iterable[Node]) -> set[int]:
    found = set()
    for node in nodes:
        found |= {t.device.index for t in tensors_of(dynamo.example(node)) if t.is_cuda}
        found |= _gpus(_inner_ops(node))
    return found


class _Cutter:
    def __init__(self, trace: Trace, weights: list[int], writes: dict[int, int]) -> None:
        self._trace = trace
        self._weights = weights
        self._last_write = writes
        self._differentiated = differentiated(trace, set(writes)).union(trace.inputs)
        self._last_use = {
            node: at for at, op in enumerate(trace.ops) for node in trace.operands[op]
        } | dict.fromkeys(trace.output_nodes, len(trace.ops))

    def parts(self, start: int, end: int, gaps: Gaps) -> Iterator[tuple[int, int]]:
        """Sets the ops that cannot travel apart from the others, as closely as the gaps allow."""

        def place(span: tuple[int, int]) -> object:
            piece = self.piece(*span)
            return piece.encoded is not None and (piece.gpu,)

        cuts = [start, *(gap for gap in range(start + 1, end) if gaps.allowed[gap]), end]
        for _, group in groupby(pairwise(cuts), place):
            spans = list(group)
            yield spans[0][0], spans[-1][1]

    def with_channels_last(self, pieces: list[Piece]) -> list[Piece]:
        """Nothing changes unless that spares a transpose at some cut."""
        chooser = layouts.Layouts(self._trace, self._last_use, self._last_write)
        images = {
            piece: chooser.images(self._trace.ops[slice(*piece.span)], piece.inputs, piece.outputs)
            for piece in pieces
        }
        given = {node for piece in pieces for node in piece.outputs if node in images[piece]}
        if not any(given.intersection(piece.inputs, images[piece]) for piece in pieces):
            return pieces
        return [self.piece(*each.span, images[each]) if images[each] else each for each in pieces]

    def piece(self, start: int, end: int, channels_last: frozenset[Node] = frozenset()) -> Piece:
        trace, nodes = self._trace, self._trace.ops[start:end]
        results = {node: Result(number) for number, node in enumerate(nodes)}
        inputs: dict[Node, Input] = {}
        sizes: dict[Node, Symbol] = {}

        def reference(node: Node) -> Any:
            if node in results:
                return results[node]
            if subgraph := subgraph_of(node):
                return _body_of(subgraph)
            if isinstance(dynamo.example(node), torch.SymInt):
                return sizes.setdefault(node, Symbol(len(sizes)))
            return inputs.setdefault(node, Input(len(inputs)))

        ops = []
        for node, mode in zip(nodes, trace.modes[start:end], strict=True):
            args, kwargs = _with_references(trace.arguments[node], reference)
            ops.append(Op(trace.out_of_place.get(node, node.target), args, kwargs, mode))
        outputs = [node for node in nodes if self._last_use.get(node, -1) >= end]
        for node in outputs:
            if node in channels_last:
                order = {"memory_format": torch.channels_last}
                its_mode = ops[results[node].number].mode
                ops.append(Op("contiguous", (results[node],), order, its_mode))
                results[node] = Result(len(ops) - 1)
            if dynamo.example(node).requires_grad and node not in self._differentiated:
                ops.append(Op("detach", (results[node],), {}, trace.first_mode))
                results[node] = Result(len(ops) - 1)
        types = tuple(self._type_of(node, node in channels_last, reference) for node in inputs)
        at_least_two = tuple(symbols.is_at_least_two(dynamo.example(node)) for node in sizes)
        body = Body(len(inputs), tuple(ops), tuple(results[node] for node in outputs))
        program, weight = Program(at_least_two, types, body), sum(self._weights[start:end])
        gpus = _gpus([*inputs, *nodes])
        gpu = min(gpus, default=None)
        piece = Piece(
            *(program, list(sizes), list(inputs), outputs, weight, gpu),
            encoded=None,
            span=(start, end),
            channels_last=channels_last,
        )
        try:
            if len(gpus) > 1:
                raise UnsupportedError("an op has tensors on two GPUs")
            piece.encoded = codec.encode(program)
        except UnsupportedError as error:
            piece.reason = str(error)
        return piece

    def _type_of(
        self, node: Node, channels_last: bool, reference: Callable[[Node], Any]
    ) -> TensorType:
        tensor = dynamo.example(node)
        if tensor.is_conj() or tensor.is_neg():
            raise UnsupportedError("a lazily conjugated or negated tensor crosses a cut")
        shape, strides = (
            _with_references(tuple(map(self._trace.size, sizes)), reference)
            for sizes in (tensor.shape, layouts.strides(node, channels_last))
        )
        requires_grad = tensor.requires_grad and node in self._differentiated
        return TensorType(tensor.dtype, tensor.device, shape, strides, requires_grad)


def _with_references(arguments: Any, reference: Callable[[Node], Any]) -> Any:
    def convert(item: Any) -> Any:
        if isinstance(item, Formula):
            return Formula(item.function, tuple(map(convert, item.operands)))
        return reference(item) if isinstance(item, Node) else item

    return torch.fx.node.map_aggregate(arguments, convert)


def _body_of(subgraph: GraphModule) -> Body:
    values: dict[Node, Any] = {}
    ops: list[Op] = []
    input_count, outputs = 0, None
    for node in subgraph.graph.nodes:
        if node.op.startswith("call_"):
            require_known_size(node)
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "placeholder":
            values[node] = Input(input_count)
            input_count += 1
        elif node.op == "output":
            outputs = args[0]
        elif inner := subgraph_of(node):
            values[node] = _body_of(inner)
        elif node.op not in ("call_function", "call_method"):
            raise UnsupportedError("a subgraph holds a tensor or a module")
        elif node.target == "item" and isinstance(dynamo.example(node), torch.SymFloat):
            values[node] = symbols.specialise(dynamo.example(node))  # A float that has varied.
        elif node.target is not dynamo.LOG_API_USAGE:
            values[node] = Result(len(ops))
            ops.append(Op(node.target, args, dict(kwargs)))
    meta = {key: value for key, value in subgraph.meta.items() if key == dynamo.CHECKPOINT_POLICY}
    return Body(input_count, tuple(ops), outputs, meta)
