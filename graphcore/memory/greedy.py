"""Packing in near-linear time: a few greedy ways, of which the smallest is kept."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush

from graphpool.graphcore.memory.packing import Buffer, extent, first_fit, live_peak

_VISITS = 1_500_000
"""How many neighbours the rounds of one packing may look at, beyond a number per buffer."""
_VISITS_PER_BUFFER = 64
_ROUNDS = 24
_GOOD_ENOUGH = 1.01


def pack_greedily(buffers: Sequence[Buffer]) -> list[int]:
    """Every offset is a sum of sizes, so aligned sizes give aligned offsets."""
    enough = live_peak(buffers) * _GOOD_ENOUGH
    best: list[int] = []
    least = None
    for offsets in greedy_packings(buffers):
        size = extent(buffers, offsets)
        if least is None or size < least:
            best, least = offsets, size
        if least <= enough:
            break
    return best


def greedy_packings(buffers: Sequence[Buffer]) -> Iterator[list[int]]:
    visits = _VISITS + _VISITS_PER_BUFFER * len(buffers)
    neighbours = _neighbours(buffers, visits)
    if neighbours is not None:
        cost = sum(map(len, neighbours)) + 16 * len(buffers) + 1
        yield from _by_priority(buffers, neighbours, max(1, min(_ROUNDS, visits // cost)))
    yield first_fit(buffers)


def _neighbours(buffers: Sequence[Buffer], most: int) -> list[list[int]] | None:
    """For each buffer, those that are live with it. None if that makes more than `most`."""
    neighbours: list[list[int]] = [[] for _ in buffers]
    live: dict[int, None] = {}
    ends: list[tuple[int, int]] = []
    for index in sorted(range(len(buffers)), key=lambda index: buffers[index].lower):
        lower, upper, size = buffers[index]
        if not size or lower >= upper:
            continue
        while ends and ends[0][0] <= lower:
            del live[heappop(ends)[1]]
        most -= 2 * len(live)
        if most < 0:
            return None
        neighbours[index] += live
        for other in live:
            neighbours[other].append(index)
        live[index] = None
        heappush(ends, (upper, index))
    return neighbours


def _by_priority(
    buffers: Sequence[Buffer], neighbours: Sequence[Sequence[int]], rounds: int
) -> Iterator[list[int]]:
    """Largest first, each at the lowest offset that is free. What sticks out then moves up."""
    bound = live_peak(buffers)
    sizes = [buffer.size for buffer in buffers]
    priorities = list(sizes)
    order = sorted(range(len(buffers)), key=lambda i: buffers[i].lower - buffers[i].upper)
    for _ in range(rounds):
        order.sort(key=priorities.__getitem__, reverse=True)
        places = [(0, 0)] * len(buffers)
        for index in order:
            offset, size = 0, sizes[index]
            for start, end in sorted(map(places.__getitem__, neighbours[index])):
                if start >= offset + size:
                    break
                if end > offset:
                    offset = end
            places[index] = offset, offset + size
            if offset + size > bound:
                priorities[index] *= 2
        yield [start for start, _ in places]
