"""Splitting a GE graph so that no unit can do what a serial run would have done otherwise.

Each graph's ordinary nodes are cut into regions, in stored order. Merging equal live nodes gives
the same graph in any order, since the earliest one stays. Removing nodes does not: it decides which
of two equal nodes is left, and so does cancelling one of two overlapping pairs of trans ops. Nodes
that may be removed thus go into a unit only together with all such nodes that they touch.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from graphpool.graphcore.ir.anchors import OutAnchor
from graphpool.graphcore.ir.flat import FlatModel
from graphpool.graphcore.ir.flatten import flatten
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.standard import constant_in
from graphpool.graphcore.memory.schedule import running_order
from graphpool.graphcore.passes.queries import is_removable
from graphpool.graphcore.shapes.facts import UNKNOWN, Fact
from graphpool.scheduler.cuts import find_cuts
from graphpool.scheduler.ge.bare import BareModel
from graphpool.scheduler.split import Regions, Split, split_into


def split(model: FlatModel) -> Split:
    root = BareModel(model).root
    changing = _changing_values(root)
    return split_into(flatten(root), [_regions(graph, changing) for graph in root.with_subgraphs()])


def _regions(graph: Graph, changing: set[OutAnchor]) -> Regions:
    nodes = graph.nodes()
    run = [node for node in nodes if _may_travel(node)]
    cuts = find_cuts([node.kind for node in run], _edges(run))
    bounds = list(pairwise([0, *cuts, len(run)]))
    region_of = {node: start for start, end in bounds for node in run[start:end]}
    # A unit cannot tell that a value may be written between two reads of it.
    unsure = {node for node in run if not changing.isdisjoint((*node.operands(), *node.outputs))}
    for group in _removable_groups(graph):
        if len(set(map(region_of.get, group))) > 1 or not unsure.isdisjoint(group):
            for node in group:
                region_of.pop(node, None)

    numbers = {node: number for number, node in enumerate(nodes)}
    regions = ([numbers[node] for node in run[a:b] if node in region_of] for a, b in bounds)
    return Regions(
        nodes=list(filter(None, regions)),
        pinned={numbers[node] for node in unsure if node.desc.traits.removable},
        facts=[_fact(value) for node in nodes for value in node.outputs],
    )


def _may_travel(node: Node) -> bool:
    """Control edges and marks stay behind, and so must the nodes that have them."""
    marked = node.pinned or node.is_host or node.send_events or node.recv_events
    return not (marked or node.desc.traits.structural or node.subgraphs or node.has_control_edges)


def _edges(run: list[Node]) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
    places = {node: place for place, node in enumerate(run)}
    pairs = [(places[p], places[node]) for node in run for p in node.in_data_nodes() if p in places]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _removable_groups(graph: Graph) -> Iterator[list[Node]]:
    """The connected groups of dead nodes and trans ops."""
    declared = {value.node for value in graph.outputs}
    members: dict[Node, None] = {}
    dead: set[Node] = set()
    for node in reversed(running_order(graph)):
        if is_removable(node) and node not in declared and dead.issuperset(node.out_data_nodes()):
            dead.add(node)
        if node.desc.traits.trans or (node in dead and not node.desc.traits.structural):
            members[node] = None
    while members:
        group = [members.popitem()[0]]
        for node in group:
            for other in node.in_data_nodes() + node.out_data_nodes():
                if other in members:
                    del members[other]
                    group.append(other)
        yield group


def _fact(value: OutAnchor) -> Fact:
    """Only a permutation is of use to a pass. Any other constant would just set units apart."""
    constant = constant_in(value.node.desc)
    steers = any(reader.index and reader.node.desc.traits.trans for reader in value.peers)
    return Fact.of(constant) if constant is not None and steers else UNKNOWN


def _changing_values(root: Graph) -> set[OutAnchor]:
    return set()
