"""The arena: from the lifetimes of a model's ordinary outputs and workspaces to their offsets."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from graphpool.graphcore.ir.anchors import OutAnchor
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.memory.packing import Buffer, extent, fullest_step
from graphpool.graphcore.memory.plan import Demand
from graphpool.graphcore.memory.schedule import Schedule
from graphpool.graphcore.memory.usage import Packer, Usage

ALIGNMENT = 512

_TENSORS_NAMED = 8


class Arena(NamedTuple):
    demand: Demand
    offsets: dict[OutAnchor, int]
    workspaces: dict[Node, tuple[int, ...]]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan_arena(
    schedule: Schedule,
    owners: Mapping[OutAnchor, OutAnchor],
    sizes: Mapping[OutAnchor, int],
    pack: Packer,
) -> Arena:
    """`owners` has each output to place, with the first output that has the same bytes."""
    needs = _needs(schedule, owners, sizes)
    buffers: list[Buffer] = []
    names: list[str] = []
    places: dict[OutAnchor, tuple[int, int]] = {}
    scratch: dict[Node, range] = {}
    for node in schedule.nodes:
        for group in _back_to_back(node, [value for value in node.outputs if value in needs]):
            size = 0
            for value in group:
                places[value] = len(buffers), size
                size += needs[value].size
            lower = min(needs[value].lower for value in group)
            buffers.append(Buffer(lower, max(needs[value].upper for value in group), size))
            names.append(" + ".join(f"{node.name}:{value.index}" for value in group))
        if wanted := node.desc.workspace_sizes:
            scratch[node] = range(len(buffers), len(buffers) + len(wanted))
            steps = schedule.start[node], schedule.end[node]
            buffers += [Buffer(*steps, aligned(max(size, 0))) for size in wanted]
            names += [f"workspace {index} of {node.name}" for index in range(len(wanted))]

    buffers = covering_loops(buffers, schedule.repeated_ranges())
    starts = pack(Usage(buffers, schedule, owners, sizes, ALIGNMENT, owners))
    own = {value: starts[buffer] + within for value, (buffer, within) in places.items()}
    return Arena(
        demand_of(buffers, extent(buffers, starts), schedule.nodes, lambda _: names),
        {value: own[owner] for value, owner in owners.items()},
        {node: tuple(starts[index] for index in indices) for node, indices in scratch.items()},
    )


def demand_of(
    buffers: Sequence[Buffer],
    size: int,
    nodes: Sequence[Node],
    names_at: Callable[[int], Sequence[str]],
) -> Demand:
    """`nodes` has the node of each step. `names_at` says what each buffer holds at a step."""
    step, bound = fullest_step(buffers)
    if not bound:
        return Demand()
    named = zip(names_at(step), buffers, strict=True)
    live = [(name, need) for name, (lower, upper, need) in named if lower <= step < upper and need]
    live.sort(key=lambda item: -item[1])
    largest = tuple(live[:_TENSORS_NAMED])
    return Demand(size, bound, str(nodes[step]), largest, len(live) - len(largest))


def _needs(
    schedule: Schedule, owners: Mapping[OutAnchor, OutAnchor], sizes: Mapping[OutAnchor, int]
) -> dict[OutAnchor, Buffer]:
    """For each owner, the steps and the bytes that it and those who share with it need."""
    declared = {value for graph in schedule.graph_end for value in graph.outputs}
    needs: dict[OutAnchor, Buffer] = {}
    steps = enumerate(node.desc.traits for node in schedule.nodes)
    first_op = next((step for step, traits in steps if not traits.structural), 0)
    for value, owner in owners.items():
        lower, upper = _lifetime(schedule, value, value in declared)
        if value.node.desc.traits.data:  # An input that nothing reads is still written.
            upper = max(upper, first_op + 1)
        size = aligned(sizes.get(value, 0))
        if (other := needs.get(owner)) is not None:
            lower, upper = min(lower, other.lower), max(upper, other.upper)
            size = max(size, other.size)
        needs[owner] = Buffer(lower, upper, size)
    return needs


def _lifetime(schedule: Schedule, value: OutAnchor, is_declared: bool) -> tuple[int, int]:
    node, start, end = value.node, schedule.start, schedule.end
    traits, parent = node.desc.traits, node.graph.parent_node
    readers = [consumer.node for consumer in value.peers]
    if traits.variable or traits.static_memory:  # It has no address, and still keeps its contents.
        return 0, len(schedule.nodes)
    lower, upper = start[node], max([end[node], *map(end.__getitem__, readers)])
    if is_declared or any(reader.desc.traits.sink for reader in readers):
        upper = schedule.graph_end[node.graph]
    if traits.data and parent is not None:
        return start[parent], end[parent]
    # The caller writes every input before the first step.
    return 0 if traits.data else lower, upper


def _back_to_back(node: Node, outputs: list[OutAnchor]) -> list[list[OutAnchor]]:
    """A collective sends its outputs as one buffer."""
    if outputs and (node.desc.traits.broadcast or node.attrs.get("continuous_output") is True):
        return [outputs]
    return [[value] for value in outputs]


def covering_loops(buffers: list[Buffer], ranges: Sequence[tuple[int, int]]) -> list[Buffer]:
    """What is live at one step of a loop that is closed by a back edge is live at all of them."""
    if not ranges:
        return buffers
    lowers, uppers = zip(*ranges, strict=True)
    covering = []
    for lower, upper, size in buffers:
        first, last = bisect_right(uppers, lower), bisect_left(lowers, upper) - 1
        if first <= last:
            lower, upper = min(lower, lowers[first]), max(upper, uppers[last])
        covering.append(Buffer(lower, upper, size))
    return covering
