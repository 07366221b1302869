"""The order in which a model's nodes run, as numbered steps."""

from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.traversal import ordering_predecessors

_DEPTH_CHANGES = {"enter": 1, "exit": -1}


class Schedule:
    """All-nodes order, except that a node stored after one that needs it is moved up."""

    def __init__(self, root: Graph) -> None:
        self.nodes: list[Node] = []
        stack = running_order(root)[::-1]
        while stack:
            node = stack.pop()
            self.nodes.append(node)
            for body in reversed(node.subgraphs):
                if body is not None:
                    stack += running_order(body)[::-1]
        self.start = {node: step for step, node in enumerate(self.nodes)}
        self.end: dict[Node, int] = {}
        """The step after a node and all of its subgraphs."""
        self.graph_end: dict[Graph, int] = {}
        for node in reversed(self.nodes):
            inner = [self.graph_end[body] for body in node.subgraphs if body in self.graph_end]
            self.end[node] = max([self.start[node] + 1, *inner])
            self.graph_end.setdefault(node.graph, self.end[node])

    def repeated_ranges(self) -> list[tuple[int, int]]:
        """The disjoint ranges of steps that a back edge makes run again, in order."""
        ranges: list[tuple[int, int]] = []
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
    order: dict[Node, None] = {}
    entered = set()
    stack = graph.nodes()[::-1]
    while stack:
        node = stack[-1]
        if node in entered:
            order[stack.pop()] = None
            continue
        entered.add(node)
        stack += [other for other in reversed(ordering_predecessors(node)) if other not in entered]
    return list(order)
