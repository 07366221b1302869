"""The free ranges of one memory: a cursor, and the holes below it in pages of a hundred or so.

The index says how long each page's longest hole is, so finding the lowest hole that fits loads
one page however fragmented the memory is.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, groupby, islice
from typing import TypeAlias

from graphpool.proto.variables import Memory
from graphpool.scheduler.variables.records import FreeIndex
from graphpool.scheduler.variables.rows import Rows

PAGE_HOLES = 128

Page: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]
"""The offsets of its holes, ascending, and their lengths."""


class FreeList:
    """Serves one step, which either takes or releases, and then calls `index` once."""

    def __init__(self, memory: Memory, index: FreeIndex, pages: Rows[tuple[Memory, int], Page]):
        self.cursor, self.held = index.cursor, index.held
        self._memory, self._pages = memory, pages
        self._starts, self._longest = index.starts, list(index.longest)
        self._edited: dict[int, tuple[list[int], list[int]]] = {}
        self._released: list[tuple[int, int]] = []
        # Taking only shrinks holes, so a search never needs to look where an earlier one failed.
        self._first_page: dict[int, int] = {}
        self._ceiling = max(index.longest, default=0)
        self._read_ahead = 4

    def take(self, step: int) -> int:
        """The offset of the lowest free range of this length. The caller checks the limit."""
        self.held += step
        if step <= self._ceiling:
            page = next(_at_least(step, self._longest, self._first_page.get(step, 0)), None)
            if page is not None:
                return self._take_from(page, step)
            self._ceiling = step - 1
        offset = self.cursor
        self.cursor = offset + step
        return offset

    def release(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Frees each (offset, length)."""
        self.held -= sum(length for _, length in ranges)
        self._released += ranges
        # The holes on either side of a range are in the page that it falls in, or in the next.
        following = {bisect_right(self._starts, offset) for offset, _ in ranges}
        near = {page for after in following for page in (after - 1, after)}
        pages = [page for page in sorted(near) if 0 <= page < len(self._starts)]
        self._fetch(pages)
        for page in pages:
            self._edit(page)

    def index(self) -> FreeIndex:
        """Writes the edited pages back."""
        starts, longest = list(self._starts), self._longest
        pages: list[Page] = []
        for page in sorted(self._edited, reverse=True):
            offsets, lengths = self._edited[page]
            if longest[page]:
                pages.append((tuple(compress(offsets, lengths)), tuple(filter(None, lengths))))
            self._pages[self._memory, starts[page]] = None
            del starts[page], longest[page]
        # Only a release makes holes meet or a page overflow.
        if self._released:
            holes = [hole for page in pages for hole in zip(*page, strict=True)]
            holes = _joined(sorted(holes + self._released))
            if sum(holes[-1]) == self.cursor:
                self.cursor = holes.pop()[0]
            pages = list(_paged(holes, starts))
        for written in pages:
            start = written[0][0]
            self._pages[self._memory, start] = written
            page = bisect_left(starts, start)
            starts.insert(page, start)
            longest.insert(page, max(written[1]))
        return FreeIndex(self.cursor, self.held, tuple(starts), tuple(longest))

    def _take_from(self, page: int, step: int) -> int:
        self._first_page[step] = page
        if (self._memory, self._starts[page]) not in self._pages:
            # Each miss reads further ahead, so a large reservation needs few round trips.
            self._fetch(islice(_at_least(step, self._longest, page), self._read_ahead))
            self._read_ahead *= 8
        offsets, lengths = self._edit(page)
        hole = next(_at_least(step, lengths, 0))
        offset, length = offsets[hole], lengths[hole]
        offsets[hole], lengths[hole] = offset + step, length - step
        if length == self._longest[page] and length not in lengths:
            self._longest[page] = max(lengths)
        return offset

    def _fetch(self, pages: Iterable[int]) -> None:
        self._pages.fetch([(self._memory, self._starts[page]) for page in pages])

    def _edit(self, page: int) -> tuple[list[int], list[int]]:
        if page not in self._edited:
            stored = self._pages[self._memory, self._starts[page]]
            assert stored is not None, "the index names a page that is not there"
            self._edited[page] = list(stored[0]), list(stored[1])
        return self._edited[page]


def _at_least(least: int, values: list[int], start: int) -> Iterator[int]:
    """The positions, from `start`, of the values that are at least `least`."""
    return compress(count(start), map(least.__le__, islice(values, start, None)))


def _joined(holes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    start = end = -1
    for offset, length in holes:
        if offset == end:
            joined[-1] = start, offset + length - start
        else:
            start = offset
            joined.append((offset, length))
        end = offset + length
    return joined


def _paged(holes: list[tuple[int, int]], others: Sequence[int]) -> Iterator[Page]:
    """Even pages, none of which reaches across a page that starts at one of `others`."""
    for _, group in groupby(holes, lambda hole: bisect_left(others, hole[0])):
        offsets, lengths = zip(*group, strict=True)
        pages = -(-len(offsets) // PAGE_HOLES)
        each = -(-len(offsets) // pages)
        for first in range(0, len(offsets), each):
            yield offsets[first : first + each], lengths[first : first + each]
