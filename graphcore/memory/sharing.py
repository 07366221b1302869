"""The outputs that need no bytes of their own: views, in-place results and subgraph inputs.

A subgraph's `Data` is its parent's input. In a loop it is the loop's state, which lives in the
parent's output, unless the body hands it back as it came. A subgraph's results are copied out.
"""

from collections.abc import Mapping, Sequence

from graphpool.graphcore.ir.anchors import OutAnchor
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.scopes import parent_index
from graphpool.graphcore.memory.references import Home, References
from graphpool.graphcore.memory.schedule import Schedule
from graphpool.graphcore.memory.static import StaticTensor

_BODY = 1


class Sharing:
    def __init__(
        self,
        schedule: Schedule,
        statics: Sequence[StaticTensor],
        references: References,
        sizes: Mapping[OutAnchor, int],
    ) -> None:
        self.owners: dict[OutAnchor, Home] = {}
        """For every output, the static tensor or the first output that has those bytes."""
        self.sources: dict[OutAnchor, OutAnchor] = {}
        """For an output that reuses another's bytes, that other."""
        self._statics, self._sizes = statics, sizes
        # A loop's outputs that are what its body was given, and whether the body assigns to them.
        self._handed_back: dict[OutAnchor, bool] = {}
        # A view of one of these would see the write, or pass it on.
        self._written: set[Home | None] = set(references.homes.values())
        for node in reversed(schedule.nodes):
            self._written.update(map(_overwritten_by, node.outputs))
            if node.desc.traits.control == "while":
                self._note_handed_back(node)

        for node in schedule.nodes:
            for output in node.outputs:
                home = references.homes.get(output)
                if home is None:
                    home = self._reused(output)
                    # A variable stays one on the far side of a subgraph's border.
                    crosses = node.desc.traits.data or node.subgraphs
                    if home is not None and crosses and self._is_variable(home):
                        references.place_assigns(output.peers, self.owners[home])
                if isinstance(home, OutAnchor):
                    self.sources[output] = home
                    home = self.owners[home]
                self.owners[output] = output if home is None else home

    def _reused(self, output: OutAnchor) -> OutAnchor | None:
        node, traits = output.node, output.node.desc.traits
        if traits.data:
            source = self._argument(node)
        elif node.subgraphs:
            source = self._invariant(node, output.index)
        elif source := _overwritten_by(output):
            source = source if self._is_variable(source) or self._is_in_arena(source) else None
        elif (traits.view or (traits.forwards and traits.pure)) and not output.index:
            source = node.operand(0)
            if not self._is_in_arena(source) or not self._written.isdisjoint((source, output)):
                return None
        if source not in self.owners or source not in self._sizes or output not in self._sizes:
            return None
        # Only the arena can make a buffer grow to fit.
        fits = self._is_in_arena(source) or self._sizes[output] <= self._sizes[source]
        return source if fits else None

    def _argument(self, data: Node) -> OutAnchor | None:
        parent, index = data.graph.parent_node, parent_index(data.attrs)
        if parent is None or index is None:
            return None
        if parent.desc.traits.control == "while":
            return self._invariant(parent, index) or parent.out_data_anchor(index)
        return parent.operand(index) if parent.desc.traits.control else None

    def _invariant(self, loop: Node, index: int) -> OutAnchor | None:
        """The input whose bytes hold a loop's state on every trip."""
        state, source = loop.out_data_anchor(index), loop.operand(index)
        if state not in self._handed_back:
            return None
        return source if not self._handed_back[state] or self._is_variable(source) else None

    def _note_handed_back(self, loop: Node) -> None:
        body = loop.subgraph(_BODY)
        sink = None if body is None else body.net_output
        if sink is None:
            return
        for result, port in zip(sink.inputs, sink.desc.inputs, strict=True):
            index, value, assigned = parent_index(port.desc.attrs), result.peer, False
            while value is not None:
                if value in self._handed_back:
                    assigned |= self._handed_back[value]
                elif value.node.desc.traits.assign and not value.index:
                    assigned = True
                else:
                    break
                value = value.node.operand(value.index)
            if index is None or value is None or not value.node.desc.traits.data:
                continue
            if parent_index(value.node.attrs) == index:
                self._handed_back[loop.outputs[index]] = assigned

    def _is_variable(self, value: OutAnchor | None) -> bool:
        owner = value and self.owners.get(value)
        return isinstance(owner, int) and self._statics[owner].node.desc.traits.variable

    def _is_in_arena(self, value: OutAnchor | None) -> bool:
        owner = value and self.owners.get(value)
        return isinstance(owner, OutAnchor) and not is_in_weight_blob(owner)


def _overwritten_by(output: OutAnchor) -> OutAnchor | None:
    """The input that an output's desc says it is computed in."""
    extra = output.node.desc.outputs[output.index].desc.extra
    return (
        output.node.operand(extra.get("reuse_input_index", 0)) if extra.get("reuse_input") else None
    )


def is_in_weight_blob(value: OutAnchor) -> bool:
    traits = value.node.desc.traits
    return traits.constant and not traits.static_memory
