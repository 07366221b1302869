"""Checking that passes left a valid graph."""

from graphpool.graphcore.errors import GraphError
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.verify import verify


class Audit:
    """Remembers what held of a graph before the passes ran, since it must hold afterwards too."""

    def __init__(self, root: Graph) -> None:
        self._root = root
        self._linked = [
            anchor for node in root.all_nodes() for anchor in node.inputs if anchor.peer
        ]
        self._interface = [node for node in root if node.desc.traits.data or node.desc.traits.sink]
        try:
            verify(root, ordered=True)
        except GraphError:
            self._was_ordered = False
        else:
            self._was_ordered = True

    def check(self) -> None:
        verify(self._root, ordered=self._was_ordered)
        for anchor in self._linked:
            node = anchor.node
            if anchor.peer is None and not node.erased and anchor in node.inputs:
                raise GraphError(f"{node}: its input {anchor.index} is no longer linked")
        for node in self._interface:
            if node.erased:
                raise GraphError(f"{node} is an input or output of the graph, and was removed")
