"""The packer: lifetimes and sizes in, offsets out. It knows nothing of graphs."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

_PAGE = 128


class Buffer(NamedTuple):
    """`size` bytes that are live from step `lower` up to, and not including, step `upper`."""

    lower: int
    upper: int
    size: int


def first_fit(buffers: Sequence[Buffer]) -> list[int]:
    """Give each buffer, as it is born, the lowest offset that is free. Larger ones go first.

    Every offset is a sum of sizes, so aligned sizes give aligned offsets.
    """
    offsets = [0] * len(buffers)
    holes = _Holes(sum(buffer.size for buffer in buffers))
    live: list[tuple[int, int, int]] = []
    for index in sorted(range(len(buffers)), key=lambda i: (buffers[i].lower, -buffers[i].size)):
        lower, upper, size = buffers[index]
        while live and live[0][0] <= lower:
            holes.give_back(*heappop(live)[1:])
        if size and lower < upper:
            offsets[index] = holes.take(size)
            heappush(live, (upper, offsets[index], size))
    return offsets


def live_peak(buffers: Sequence[Buffer]) -> int:
    """The most bytes that are live at any step. No packing is smaller."""
    return fullest_step(buffers)[1]


def fullest_step(buffers: Sequence[Buffer]) -> tuple[int, int]:
    """The first step at which the most bytes are live, and how many."""
    changes: defaultdict[int, int] = defaultdict(int)
    for lower, upper, size in buffers:
        changes[lower] += size
        changes[upper] -= size
    steps = sorted(changes)
    totals = zip(steps, accumulate(map(changes.__getitem__, steps)), strict=True)
    return max(totals, key=itemgetter(1), default=(0, 0))


def extent(buffers: Sequence[Buffer], offsets: Sequence[int]) -> int:
    """The bytes that a packing takes."""
    ends = (offset + buffer.size for buffer, offset in zip(buffers, offsets, strict=True))
    return max(ends, default=0)


class _Holes:
    """The free ranges in order of offset, in pages. A search skips each page that has no room."""

    def __init__(self, total: int) -> None:
        # One byte to spare keeps the last hole from ever closing.
        self._starts = [[0]]
        self._lengths = [[total + 1]]
        self._longest = [total + 1]

    def take(self, size: int) -> int:
        page = next(page for page, longest in enumerate(self._longest) if longest >= size)
        starts, lengths = self._starts[page], self._lengths[page]
        hole = next(hole for hole, length in enumerate(lengths) if length >= size)
        offset = starts[hole]
        starts[hole] += size
        lengths[hole] -= size
        if not lengths[hole]:
            del starts[hole], lengths[hole]
        self._settle(page)
        return offset

    def give_back(self, offset: int, size: int) -> None:
        page = bisect_right(self._starts, offset, key=lambda starts: starts[-1])
        starts, lengths = self._starts[page], self._lengths[page]
        hole = bisect_left(starts, offset)
        if starts[hole] == offset + size:
            starts[hole] = offset
            lengths[hole] += size
        else:
            starts.insert(hole, offset)
            lengths.insert(hole, size)
        # The hole below is in this page, or is the last of the page before.
        lower = page if hole else page - 1
        if lower >= 0 and self._starts[lower][hole - 1] + self._lengths[lower][hole - 1] == offset:
            self._lengths[lower][hole - 1] += lengths[hole]
            self._longest[lower] = max(self._longest[lower], self._lengths[lower][hole - 1])
            del starts[hole], lengths[hole]
        self._settle(page)

    def _settle(self, page: int) -> None:
        """Drop an empty page or halve a full one, and note the longest holes."""
        starts, lengths = self._starts[page], self._lengths[page]
        if not starts:
            del self._starts[page], self._lengths[page], self._longest[page]
            return
        if len(starts) == 2 * _PAGE:
            self._starts.insert(page + 1, starts[_PAGE:])
            self._lengths.insert(page + 1, lengths[_PAGE:])
            self._longest.insert(page + 1, max(lengths[_PAGE:]))
            del starts[_PAGE:], lengths[_PAGE:]
        self._longest[page] = max(lengths)
