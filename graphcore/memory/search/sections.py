"""Lifetimes on the coarsest clock that keeps who is live with whom."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from graphpool.graphcore.memory.packing import Buffer


def in_sections(buffers: Sequence[Buffer]) -> list[Buffer]:
    """Count time in sections: one for each largest set of buffers that are live together."""
    births = {buffer.lower for buffer in buffers}
    deaths = {buffer.upper for buffer in buffers}
    sections: dict[int, int] = {}
    count, is_open = 0, False
    for step in sorted(births | deaths):
        if is_open and step in deaths:
            count, is_open = count + 1, False
        sections[step] = count
        is_open = is_open or step in births
    return [Buffer(sections[lower], sections[upper], size) for lower, upper, size in buffers]


def loads(buffers: Sequence[Buffer], sections: int) -> list[int]:
    """The live bytes in each section."""
    changes = [0] * (sections + 1)
    for lower, upper, size in buffers:
        changes[lower] += size
        changes[upper] -= size
    return list(accumulate(changes[:-1]))


def independent_parts(buffers: Sequence[Buffer]) -> Iterator[list[int]]:
    """Sets of buffers that are never live with another set, each in order of birth.

    A buffer that takes no room is in none.
    """
    real = (index for index, (lower, upper, size) in enumerate(buffers) if size and lower < upper)
    part: list[int] = []
    end = 0
    for index in sorted(real, key=lambda index: buffers[index].lower):
        lower, upper, _ = buffers[index]
        if part and lower >= end:
            yield part
            part = []
        end = max(end, upper) if part else upper
        part.append(index)
    if part:
        yield part
