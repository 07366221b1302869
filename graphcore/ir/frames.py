"""Loops that are made of edges. Each is a frame, between `Enter` and `Exit` nodes."""

from collections.abc import Hashable

from graphpool.graphcore.errors import GraphError
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.traversal import ordering_predecessors
from graphpool.graphcore.limits import MAX_NESTING, nested_too_deeply

Frame = tuple[Hashable, ...]
"""The names of the loops around a node, outermost first."""


def frames_of(graph: Graph) -> dict[Node, Frame]:
    """Where each node runs. The stored order must be topological."""
    frames: dict[Node, Frame] = {}
    yielded: dict[Node, Frame] = {}
    for node in graph.nodes():
        outer = (yielded.get(other, ()) for other in ordering_predecessors(node))
        frame = frames[node] = max(outer, key=len, default=())
        if node.desc.traits.dataflow == "enter":
            if len(frame) == MAX_NESTING:
                raise GraphError(f"{node}: {nested_too_deeply('its loops')}")
            frame = (*frame, node.attrs.get("frame_name"))
        yielded[node] = frame[:-1] if node.desc.traits.dataflow == "exit" else frame
    return frames


def gather_loops(graph: Graph) -> None:
    """Store each loop's nodes together, so that a trip is one stretch of the stored order.

    A gradient's construction adds nodes to the forward loop long after that loop's own.
    """
    frames = frames_of(graph)
    if not any(frames.values()):
        return
    order: list[Node] = []
    pending = [(graph.nodes(), 0)]
    while pending:
        nodes, depth = pending.pop()
        if len(nodes) == 1:
            order += nodes
        else:
            pending += [(part, depth + 1) for part in reversed(_parts(nodes, frames, depth))]
    graph.reorder(order)


def _parts(nodes: list[Node], frames: dict[Node, Frame], depth: int) -> list[list[Node]]:
    """The single nodes and the whole inner loops of one frame, each after what it needs."""
    keys = {node: frames[node][depth : depth + 1] or node for node in nodes}
    members: dict[Hashable, list[Node]] = {}
    for node, key in keys.items():
        members.setdefault(key, []).append(node)
    order: dict[Hashable, None] = {}
    entered = set()
    stack = list(reversed(members))
    while stack:
        if (top := stack[-1]) in entered:
            order[stack.pop()] = None
            continue
        entered.add(top)
        needed = [keys.get(other) for node in members[top] for other in ordering_predecessors(node)]
        stack += [other for other in reversed(needed) if other and other not in entered]
    return [members[part] for part in order]
