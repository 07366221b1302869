"""The order in which a model's nodes run, as numbered steps."""

from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.traversal import ordering_predecessors, predecessors_first

_DEPTH_CHANGES = {"enter": 1, "exit": -1}


class Schedule:
    """All-nodes order, except that a node stored after one that needs it is moved up."""

    def __init__(self, root: Graph) -> None:
        self.nodes: list[Node] = []
        stack = [iter(running_order(root))]
        while stack:
            for node in stack[-1]:
                self.nodes.append(node)
                if node.subgraphs:
                    stack += map(iter, map(running_order, filter(None, node.subgraphs[::-1])))
                    break
            else:
                stack.pop()
        self.start = {node: step for step, node in enumerate(self.nodes)}
        self.end: dict[Node, int] = {}
        """The step after a node and all of its subgraphs."""
        self.graph_end: dict[Graph, int] = {}
        for node, step in reversed(self.start.items()):
            end = step + 1
            for body in node.subgraphs:
                end = end if body is None else max(end, self.graph_end.get(body, 0))
            self.end[node] = end
            if node.graph not in self.graph_end:
                self.graph_end[node.graph] = end

    def repeated_ranges(self) -> list[tuple[int, int]]:
        """The disjoint ranges of steps that a back edge makes run again, in order."""
        ranges: list[tuple[int, int]] = []
        if not any(node.desc.traits.back_edge for node in self.nodes):
            return ranges
        # How many loops each node lies in. A node that no back edge reaches runs once.
        depths: dict[Node, int] = {}
        for node in self.nodes:
            depth = max((depths.get(other, 0) for other in ordering_predecessors(node)), default=0)
            sources = [other for other in node.in_data_nodes() if other.desc.traits.back_edge]
            if sources:
                depth = max(depth, 1)
            if not depth:
                continue
            lower = self.start[node]
            upper = max(self.end[other] for other in (node, *sources))
            outer = [self.start[other] for other in node.in_nodes() if depths.get(other)]
            lower = min([lower, *outer, *(self.start[other] for other in sources)])
            while ranges and ranges[-1][1] > lower:
                earlier = ranges.pop()
                lower, upper = min(lower, earlier[0]), max(upper, earlier[1])
            ranges.append((lower, upper))
            depths[node] = depth + _DEPTH_CHANGES.get(node.desc.traits.dataflow, 0)
        return ranges


def running_order(graph: Graph) -> list[Node]:
    """The direct nodes in stored order, with each late predecessor moved up."""
    nodes = graph.nodes()
    return nodes if _is_in_order(nodes) else predecessors_first(nodes, ordering_predecessors)


def _is_in_order(nodes: list[Node]) -> bool:
    done: set[Node] = set()
    for node in nodes:
        for anchor in node.inputs:
            if anchor.peer is not None and anchor.peer.node not in done:
                return False
        if node.has_control_edges and not done.issuperset(node.in_control_nodes()):
            return False
        done.add(node)
    return True
