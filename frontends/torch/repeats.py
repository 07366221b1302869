"""Choosing cuts so that the pieces between them repeat. The search sees each op as a number.

The stretch that repeats most gives a *template*, which starts at its cheapest gap. Every occurrence
of the template is a piece, and what lies between them is searched in the same way. So another depth
gives the same pieces, and an edited layer gives one more.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.fx import map_arg

from graphpool.frontends.torch.cuts import Gaps
from graphpool.frontends.torch.reading import Trace

SMALLEST_PIECE = 8
"""Ops. Calling a piece costs as much as running a few small ones."""
LARGEST_PIECE = 600
"""Ops. A longer stretch is cut although it does not repeat, so that it is built side by side."""

_BUILD_OVERHEAD = 40
"""Ops. Building even the smallest unit takes about as long as that many add to a build."""
_FEW_UNITS = 4
_CANDIDATES = 48
_GOOD_ENOUGH = 0.7
"""A shorter period wins if it saves this share of what the best one does."""

_Span = tuple[int, int]


class _Repeat(NamedTuple):
    period: int
    times: int
    """The periods in a piece. Tiny layers are taken several at a time."""
    saved: int
    """The ops that equal the one a period before."""
    start: int
    end: int
    """Of its longest stretch."""


def choose_cuts(
    trace: Trace, kinds: Sequence[int], weights: Sequence[int], gaps: Gaps
) -> list[int]:
    """Gaps, in order, with both ends. `weights` count the ops in subgraphs too.

    `kinds` must depend on the ops alone, since ties between gaps are broken by them.
    """
    search = _Search(trace, np.array(kinds, np.int64), np.cumsum([0, *weights]), gaps)
    cuts, stretches = {0, len(kinds)}, [(0, len(kinds))]
    while stretches:
        if not (pieces := search.repeated_pieces(stretches)):
            break
        cuts.update(gap for piece in pieces for gap in piece)
        taken = set(pieces)
        stretches = [
            stretch
            for start, end in stretches
            for stretch in pairwise(sorted(gap for gap in cuts if start <= gap <= end))
            if stretch not in taken
        ]
    cuts.update(search.odd_layers_at_ends(stretches))
    for start, end in list(pairwise(sorted(cuts))):
        cuts.update(search.halves(start, end))
    return sorted(cuts)


class _Search(NamedTuple):
    trace: Trace
    kinds: NDArray[np.int64]
    before: NDArray[np.int64]
    """The weight of all ops before each gap."""
    gaps: Gaps

    def repeated_pieces(self, stretches: list[_Span]) -> list[_Span]:
        kinds = -1 - np.arange(len(self.kinds))  # Outside the stretches, nothing equals anything.
        for start, end in stretches:
            kinds[start:end] = self.kinds[start:end]
        repeats = [found for period in _periods(kinds) if (found := self._repeat(kinds, period))]
        best = max((repeat.saved for repeat in repeats), default=0)
        repeats.sort(key=lambda item: (-min(item.saved, _GOOD_ENOUGH * best), item.period))
        return next(filter(None, (self._pieces(kinds, repeat) for repeat in repeats)), [])

    def odd_layers_at_ends(self, stretches: list[_Span]) -> Iterator[int]:
        """A layer of a rarer kind is what lies between repeats, unless it comes first or last."""
        count = len(self.kinds)
        between = [(start, end) for start, end in stretches if start > 0 and end < count]
        for start, end in set(stretches).difference(between):
            for layer in (span for span in between if self._weight(span) >= SMALLEST_PIECE):
                length = layer[1] - layer[0]
                gap = start + length if start else end - length
                piece = (start, gap) if start else (gap, end)
                if start < gap < end and self.gaps.allowed[gap] and self._are_equal(piece, layer):
                    yield gap
                    break

    def halves(self, start: int, end: int) -> Iterator[int]:
        weight = self._weight((start, end))
        if weight <= LARGEST_PIECE:
            return
        middle = [
            gap
            for gap in range(start + 1, end)
            if self.gaps.allowed[gap]
            and 0.2 < (self.before[gap] - self.before[start]) / weight < 0.8
        ]
        if middle:
            gap = min(middle, key=lambda gap: (self.gaps.cost[gap], *self.kinds[gap : gap + 8]))
            yield from (gap, *self.halves(start, gap), *self.halves(gap, end))

    def _repeat(self, kinds: NDArray[np.int64], period: int) -> _Repeat | None:
        same = np.concatenate([[False], kinds[:-period] == kinds[period:], [False]])
        runs = np.flatnonzero(np.diff(same)).reshape(-1, 2)
        if not len(runs):
            return None
        lengths = runs[:, 1] - runs[:, 0]
        start, end = runs[np.argmax(lengths)].tolist()
        times = -(-SMALLEST_PIECE // self._weight((start, start + period)))
        runs = runs[lengths >= (2 * times - 1) * period]
        if not len(runs):
            return None
        saved = int((self.before[runs[:, 1]] - self.before[runs[:, 0]]).sum())
        return _Repeat(period, times, saved, start, end + period)

    def _pieces(self, kinds: NDArray[np.int64], repeat: _Repeat) -> list[_Span]:
        period, allowed, text = repeat.period, self.gaps.allowed, kinds.tobytes()
        # Less crosses a first layer, which reads the graph's inputs, and less crosses a last one.
        costs = {
            gap: max(self.gaps.cost[gap], self.gaps.cost[gap + period])
            for gap in range(repeat.start + 1, repeat.start + period + 1)
            if allowed[gap]
        }
        least, choices = min(costs.values(), default=0), []
        for gap in (gap for gap, cost in costs.items() if cost == least):
            start = gap if gap + period <= repeat.end else gap - period
            template = kinds[start : start + period]
            found = _occurrences(text, template.tobytes(), kinds.itemsize)
            pieces = [(at, at + period) for at in found if allowed[at] and allowed[at + period]]
            runs = self._without_lookalikes(_runs(pieces))
            choices.append((sum(map(len, runs)), template.tolist(), runs))
        *_, runs = max(choices, default=(0, [], []))
        if not (runs and self._is_worth_cutting(max(runs, key=len))):
            return []
        return [piece for run in runs for piece in _grouped(run, repeat.times)]

    def _without_lookalikes(self, runs: list[list[_Span]]) -> list[list[_Span]]:
        """A piece that stands alone must equal the others in its arguments too. Part of a decoder's
        layer has the ops of an encoder's, and cutting it out would hide the decoder's stack."""
        if len(longest := max(runs, key=len, default=[])) < 2:
            return []
        known = set(map(self._arguments, longest[-2:]))
        return [run for run in runs if len(run) > 1 or self._arguments(run[0]) in known]

    def _is_worth_cutting(self, run: list[_Span]) -> bool:
        """Small pieces must be equal in their arguments too, which the steps of a loop over time
        are not. If they also save little, they must be layers, whose number may change: a layer
        feeds the next, whereas the rotations of queries and of keys, say, stand side by side."""
        if (weight := self._weight(run[0])) >= _BUILD_OVERHEAD:
            return True
        distinct = len(set(map(self._arguments, run)))
        if distinct == len(run) or distinct > max(_FEW_UNITS, len(run) / 2):
            return False
        first, second = (set(self.trace.ops[start:end]) for start, end in run[:2])
        feeds_next = any(first.intersection(self.trace.operands[op]) for op in second)
        return feeds_next or (len(run) - distinct) * weight >= 2 * _BUILD_OVERHEAD

    def _are_equal(self, one: _Span, other: _Span) -> bool:
        has_same_ops = np.array_equal(self.kinds[slice(*one)], self.kinds[slice(*other)])
        return has_same_ops and self._arguments(one) == self._arguments(other)

    def _arguments(self, piece: _Span) -> str:
        """The constants of its ops, and how they are connected."""
        ops = self.trace.ops[slice(*piece)]
        numbers = {op: number for number, op in enumerate(ops)}
        arguments = [self.trace.arguments[op] for op in ops]
        return repr(map_arg(arguments, lambda node: {numbers.setdefault(node, len(numbers))}))

    def _weight(self, span: _Span) -> int:
        return int(self.before[span[1]] - self.before[span[0]])


def _runs(pieces: list[_Span]) -> list[list[_Span]]:
    """Of pieces that touch."""
    runs: list[list[_Span]] = []
    for piece in pieces:
        if not runs or runs[-1][-1][1] != piece[0]:
            runs.append([])
        runs[-1].append(piece)
    return runs


def _grouped(run: list[_Span], times: int) -> list[_Span]:
    """At least one layer stays single, so that the same two units serve any number of them."""
    if times > 1 and len(run) < 2 * times:
        return []
    grouped = (len(run) - 1) // times * times
    return [(run[at][0], run[at + times - 1][1]) for at in range(0, grouped, times)] + run[grouped:]


def _periods(kinds: NDArray[np.int64]) -> list[int]:
    """The distances at which short runs of ops, or single ones, most often come again."""
    distances, items = Counter[int](), kinds.tolist()
    for width in (1, 4, 16, 64):
        last: dict[tuple[int, ...], int] = {}
        for at in range(len(items) - width + 1):
            run = tuple(items[at : at + width])
            if run in last:
                distances[at - last[run]] += 1
            last[run] = at
    return [distance for distance, _ in distances.most_common(_CANDIDATES)]


def _occurrences(text: bytes, template: bytes, width: int) -> Iterator[int]:
    at = text.find(template)
    while at >= 0:
        if at % width == 0:
            yield at // width
        at = text.find(template, at + (1 if at % width else len(template)))
