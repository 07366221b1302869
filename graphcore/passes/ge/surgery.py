"""The edits that GE's passes share. Each keeps the order that control edges ask for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from graphpool.graphcore.ir.anchors import OutAnchor
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.passes.ge.buffers import Buffers, effects_of
from graphpool.graphcore.passes.queries import is_unused
from graphpool.graphcore.passes.rewriter import Rewriter

_MAX_MOVED_EDGES = 256
"""A node that joins m predecessors to n successors is cheaper than m * n edges."""


class Surgery:
    """For the length of one sweep."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self.is_unit = rewriter.weights is None

    @cached_property
    def buffers(self) -> Buffers:
        return Buffers(self._rewriter.root.all_nodes(), is_unit=self.is_unit)

    @cached_property
    def named(self) -> set[str]:
        """The names by which some node refers to another."""
        effects = [effects_of(desc) for desc in {n.desc for n in self._rewriter.root.all_nodes()}]
        return {name for item in effects for name in (*item.names, *dict(item.references).values())}

    def is_held(self, node: Node) -> bool:
        """Whether something besides its results needs this very node."""
        effects = effects_of(node.desc)
        return bool(
            node.pinned
            or node.send_events
            or node.recv_events
            or effects.in_place
            or effects.references
            or node.name in self.named
        )

    def merge(self, twin: Node, first: Node) -> None:
        """Put `first` in the place of a node with the same operands and control inputs."""
        for old, new in zip(twin.outputs, first.outputs, strict=True):
            self._redirect(old, new)
        for successor in twin.out_control_nodes():
            successor.add_control_input(first)
        self._rewriter.erase(twin)

    def can_bypass(self, chain: Sequence[Node]) -> bool:
        """Whether the readers of the last of `chain` can do the waiting that its nodes do."""
        waits = sum(len(node.in_control_nodes()) for node in chain)
        return _can_wait(waits, chain[-1].out_data_nodes())

    def bypass(self, chain: Sequence[Node], source: OutAnchor) -> None:
        """Make the readers of the last of `chain` read `source`, and drop what is left unused."""
        last = chain[-1]
        waits = [other for node in chain for other in node.in_control_nodes()]
        for reader in last.out_data_nodes():
            for other in waits:
                reader.add_control_input(other)
        self._redirect(last.outputs[0], source)
        self._rewriter.changed(last)
        self.drop_if_dead(last)

    def drop_if_dead(self, node: Node) -> None:
        """Remove a node that nothing needs, and then each producer that only it needed."""
        pending = [node]
        while pending:
            node = pending.pop()
            if node.erased or not is_unused(node) or not self._is_removable(node):
                continue
            successors = node.out_control_nodes()
            if successors:
                # A constant or an input is there from the start, so nothing need wait for it.
                waits = [other for other in node.in_nodes() if not _is_given(other)]
                # A control edge from a Switch could not say which side it is on.
                steered = any(other.desc.traits.dataflow for other in (node, *node.in_data_nodes()))
                if steered or not _can_wait(len(waits), successors):
                    continue
                for successor in successors:
                    for other in waits:
                        successor.add_control_input(other)
            pending += node.in_data_nodes()
            self._rewriter.erase(node)

    def _is_removable(self, node: Node) -> bool:
        inner = [item for body in filter(None, node.subgraphs) for item in body.all_nodes()]
        return self._only_computes(node) and all(
            self._only_computes(item)
            or (not self.is_held(item) and (item.desc.traits.data or item.desc.traits.sink))
            for item in inner
        )

    def _only_computes(self, node: Node) -> bool:
        traits = node.desc.traits
        if node.subgraphs or traits.control:
            known = bool(traits.control and node.subgraphs and all(node.subgraphs))
        elif traits.dataflow == "merge":  # The Merge of a loop is part of its frame.
            known = not any(other.desc.traits.back_edge for other in node.in_data_nodes())
        else:
            known = traits.removable or traits.dataflow == "switch"
        return known and not self.is_held(node)

    def _redirect(self, old: OutAnchor, new: OutAnchor) -> None:
        self.buffers.join(old, new)
        is_const = new.node.type == "Const"
        for anchor in old.peers:
            reader, index = anchor.node, anchor.index
            flags = reader.desc.is_input_const
            if index < len(flags) and is_const != (old.node.type == "Const"):
                flags = (*flags[:index], is_const, *flags[index + 1 :])
                reader.desc = replace(reader.desc, is_input_const=flags)
        old.replace_uses(new)


def _is_given(node: Node) -> bool:
    return node.desc.traits.structural and not node.in_nodes()


def _can_wait(count: int, waiters: list[Node]) -> bool:
    # A dead control input does not stop a Merge, as it stops any other node.
    return not count or (
        count * len(waiters) <= _MAX_MOVED_EDGES
        and not any(node.desc.traits.dataflow == "merge" for node in waiters)
    )
