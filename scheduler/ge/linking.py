"""Linking a GE graph: merge, rewrite, lower, number, assign memory."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from graphpool.graphcore.ir.flat import FlatGraph, FlatModel
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.traversal import number_nodes
from graphpool.graphcore.lowering import lower
from graphpool.graphcore.memory.assignment import assign_memory
from graphpool.graphcore.memory.mark_same_address import mark_same_address
from graphpool.graphcore.memory.plan import MemoryPlan
from graphpool.graphcore.passes.base import Pass
from graphpool.graphcore.passes.manager import PassStatistics, run_passes
from graphpool.proto.compiling import Job, Layout, Placement
from graphpool.proto.variables import Requests
from graphpool.scheduler.ge.bare import BareModel
from graphpool.scheduler.ge.merging import merge_into
from graphpool.scheduler.requests import static_requests, take_roads
from graphpool.scheduler.searching import RunSearches, planned


class LinkedGraph(NamedTuple):
    root: Graph
    statistics: dict[str, PassStatistics]
    requests: Requests
    memory: MemoryPlan


def link(
    job: Job,
    model: FlatModel,
    layout: Layout,
    units: Sequence[FlatGraph],
    passes: Sequence[Pass],
    search: RunSearches | None,
) -> LinkedGraph:
    bare = BareModel(model)
    root = bare.root
    for graph, steps in zip(root.with_subgraphs(), layout.graphs, strict=False):
        merge_into(graph, (step for step in steps if isinstance(step, Placement)), units)
    statistics = run_passes(root, passes, weights=job.weights) if passes else {}
    bare.restore()
    roads = take_roads(root)

    lower(root)
    for graph in root.with_subgraphs():
        mark_same_address(graph)
    assignment = planned(root, partial(assign_memory, root, job.weight_sizes), search)
    number_nodes(root)
    return LinkedGraph(root, statistics, static_requests(assignment, roads, job), assignment.plan)
