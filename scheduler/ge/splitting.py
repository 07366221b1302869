"""Cutting each graph of a GE model into regions, of which equal ones are one unit.

A pass in a unit takes every input and result for a variable that may be written at any time. What
else it would have to know of a node, such as its control edges, keeps that node out of the units.
"""

from itertools import pairwise

import numpy as np

from graphpool.graphcore.ir.flat import FlatModel
from graphpool.graphcore.ir.flatten import flatten
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.lowering.marks import is_lowered
from graphpool.graphcore.passes.ge.buffers import effects_of
from graphpool.scheduler.cuts import find_cuts
from graphpool.scheduler.ge.bare import BareModel
from graphpool.scheduler.split import Split, split_into


def split(model: FlatModel) -> Split:
    descs = {desc for graph in model.graphs for desc in graph.descs}
    if is_lowered(descs):  # No pass may touch it, and a unit could not tell.
        return Split([], [])
    named: set[str] = set()
    for effects in map(effects_of, descs):
        named.update(effects.names, (name for _, name in effects.references))
    root = BareModel(model).root
    return split_into(flatten(root), [_regions(graph, named) for graph in root.with_subgraphs()])


def _regions(graph: Graph, named: set[str]) -> list[list[int]]:
    """A region need not be convex, since merging edits the source graph in place."""
    run = {
        node: number
        for number, node in enumerate(graph.nodes())
        if _may_travel(node) and node.name not in named
    }
    places = {node: place for place, node in enumerate(run)}
    edges = [
        (places[producer], place)
        for node, place in places.items()
        for producer in node.in_data_nodes()
        if producer in places
    ]
    cuts = find_cuts([node.kind for node in run], np.array(edges, np.int64).reshape(-1, 2))
    numbers = list(run.values())
    return [numbers[start:end] for start, end in pairwise([0, *cuts, len(run)]) if start < end]


def _may_travel(node: Node) -> bool:
    marked = node.pinned or node.is_host or node.send_events or node.recv_events
    return not (marked or node.desc.traits.structural or node.subgraphs or node.has_control_edges)
