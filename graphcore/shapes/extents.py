"""The most bytes that each value of an annotated model can take, given limits on its symbols.

A fact holds on every run, so it says little of what follows an `If` whose branches differ. There a
value gets *cases*: facts of which one holds on each run. The usual rules carry each case forward.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from math import prod
from typing import NamedTuple, TypeAlias

from graphpool.graphcore.ir.anchors import OutAnchor
from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.standard import own_input_count
from graphpool.graphcore.op_facts import ONNX
from graphpool.graphcore.shapes.ceilings import ceiling
from graphpool.graphcore.shapes.dims import Dim, symbol
from graphpool.graphcore.shapes.facts import Fact
from graphpool.graphcore.shapes.inference import Inference, captured_input
from graphpool.graphcore.shapes.refusals import is_refused

_MAX_CASES = 8
_MAX_COMBINATIONS = 256
_FIRST_SYMBOL = 1 << 48
"""Above those of any sweep, and below the rules' placeholders."""

_Path: TypeAlias = frozenset[tuple[Node, int]]
"""Branches that were taken: an `If` and its slot."""


class _Case(NamedTuple):
    fact: Fact
    path: _Path = frozenset()


def largest_sizes(root: Graph, limits: Mapping[int, int]) -> dict[OutAnchor, int]:
    """In bytes, for each value that has a bound. `limits` has the largest size of some symbols."""
    return _Sweep(root, limits).sizes


class _Sweep:
    def __init__(self, root: Graph, limits: Mapping[int, int]) -> None:
        self.sizes: dict[OutAnchor, int] = {}
        self._limits = dict(limits)
        self._inference = Inference(_FIRST_SYMBOL)
        self._cases: dict[OutAnchor, list[_Case]] = {}
        self._ceiling = cache(lambda dim: None if dim is None else ceiling(dim, self._limits))
        self._bytes = cache(self._bytes_of)
        self._visit(root)

    def _visit(self, graph: Graph) -> None:
        known, sizes = self._cases, self.sizes
        for node in graph.nodes():
            if node.subgraphs:
                self._visit_parent(node)
            elif known and any(anchor.peer in known for anchor in node.inputs):
                self._carry_forward(node)
            for value in node.outputs:
                size = self._bytes(value.fact)
                if size is None and node.desc.traits.view and not value.index:
                    size = sizes.get(node.inputs[0].peer or value)
                if value in known:
                    each = [self._bytes(case.fact) for case in known[value]]
                    bounded = [item for item in each if item is not None]
                    if len(bounded) == len(each):
                        size = max(bounded) if size is None else min(size, max(bounded))
                if size is not None:
                    sizes[value] = size

    def _bytes_of(self, fact: Fact) -> int | None:
        if fact.shape is None or fact.dtype is None or fact.dtype is DType.STRING:
            return None
        dims = [self._ceiling(dim) for dim in fact.shape]
        return None if None in dims else fact.dtype.bytes_for(prod(dims))  # type: ignore[arg-type]

    def _cases_of(self, value: OutAnchor) -> list[_Case]:
        return self._cases.get(value) or [_Case(value.fact)]

    def _visit_parent(self, node: Node) -> None:
        control = node.desc.traits.control if node.desc.domain == ONNX else ""
        results = []
        for body in filter(None, node.subgraphs):
            for data in body.nodes():
                index = captured_input(node.desc, data.desc) if data.desc.traits.data else None
                if index is not None and (outer := node.operand(index)) in self._cases:
                    self._cases[data.outputs[0]] = self._cases[outer]
            # A trip number and a condition have one element, whatever their rank.
            for formal in list(body.inputs)[:2] if control == "loop" else ():
                value = formal.outputs[0]
                if value.fact.shape is None:
                    self._note(value, [_Case(Fact(value.fact.dtype, dims)) for dims in ((), (1,))])
            self._visit(body)
            sink = body.net_output
            results.append([] if sink is None else sink.in_data_peers())
        if control == "if" and [*map(len, results)] == [len(node.outputs)] * 2:
            for output, *values in zip(node.outputs, *results, strict=True):
                cases = [
                    _Case(fact, path | {(node, slot)})
                    for slot, value in enumerate(values)
                    for fact, path in self._cases_of(value)
                ]
                self._note(output, cases)
        elif control == "loop" and [*map(len, results)] == [len(node.outputs) + 1]:
            self._bound_stacks(node, results[0][1:])

    def _bound_stacks(self, loop: Node, results: Sequence[OutAnchor]) -> None:
        """A scan output has a row per trip, and there are no more trips than the loop is given."""
        limit = loop.operand(0)
        elements = None if limit is None else limit.fact.elements
        trips = self._ceiling(elements[0]) if elements else None
        # Exporters write a loop that only its condition ends as one of very many trips.
        if trips is None or trips >= 2**31 - 1:
            return
        rows = self._at_most(max(trips, 0))
        carried = own_input_count(loop.desc) - 2
        for output, row in zip(loop.outputs[carried:], results[carried:], strict=True):
            if self._bytes(output.fact) is None and row.fact.shape is not None:
                dims = (self._at_most(self._ceiling(dim)) for dim in row.fact.shape)
                # With no trips even a fixed dim may be 0, so each is only bounded.
                self._note(output, [_Case(Fact(row.fact.dtype, (rows, *dims)))])

    def _carry_forward(self, node: Node) -> None:
        outcomes = [
            (self._inference.infer(node.desc, inputs), path)
            for inputs, path in self._combinations(node)
            if not is_refused(node.desc, inputs)
        ]
        for output in node.outputs if outcomes else ():
            self._note(output, [_Case(facts[output.index], path) for facts, path in outcomes])

    def _combinations(self, node: Node) -> Iterator[tuple[tuple[Fact | None, ...], _Path]]:
        """The operands' cases that can meet in one run. None at all, if there are too many."""
        values = list(dict.fromkeys(node.in_data_peers()))
        choices = list(map(self._cases_of, values))
        if prod(map(len, choices)) > _MAX_COMBINATIONS:
            choices = list(map(self._widened, choices))
        for cases in product(*choices) if prod(map(len, choices)) <= _MAX_COMBINATIONS else ():
            path = frozenset(branch for case in cases for branch in case.path)
            if len(dict(path)) == len(path):
                facts = {value: case.fact for value, case in zip(values, cases, strict=True)}
                yield tuple(value and facts[value] for value in node.operands()), path

    def _note(self, value: OutAnchor, cases: Sequence[_Case]) -> None:
        paths: dict[Fact, _Path] = {}
        for fact, path in cases:
            paths[fact] = paths.get(fact, path) & path
        distinct = [_Case(*item) for item in paths.items()]
        if len(distinct) > _MAX_CASES:
            distinct = self._widened(distinct)
        if list(paths) != [value.fact] and len(distinct) <= _MAX_CASES:
            self._cases[value] = distinct

    def _widened(self, cases: Sequence[_Case]) -> list[_Case]:
        """One case per rank, with a bounded symbol wherever the dims differ."""
        shapes: dict[tuple[DType | None, int], list[tuple[Dim | None, ...]]] = {}
        for fact, _ in cases:
            if fact.shape is None or len(cases) == 1:
                return [_Case(fact)]
            shapes.setdefault((fact.dtype, len(fact.shape)), []).append(fact.shape)
        return [
            _Case(Fact(dtype, tuple(map(self._covering, zip(*alike, strict=True)))))
            for (dtype, _), alike in shapes.items()
        ]

    def _covering(self, dims: Sequence[Dim | None]) -> Dim | None:
        if len(set(dims)) == 1:
            return dims[0]
        bounds = [bound for bound in map(self._ceiling, dims) if bound is not None]
        return self._at_most(max(bounds) if len(bounds) == len(dims) else None)

    def _at_most(self, limit: int | None) -> Dim:
        number = self._inference.next_symbol
        self._inference.next_symbol += 1
        if limit is not None:
            self._limits[number] = limit
        return symbol(number)
