"""The three stages of a compile, as pure functions from bytes to bytes.

Both homes run exactly these, so they give the same answer. Every blob is framed, and is named by
its `content_key`. Importing this module loads the pass code, which a submitter has no need of.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from graphpool.graphcore.code_version import code_version
from graphpool.graphcore.collector import collector_paused
from graphpool.graphcore.errors import InputError
from graphpool.graphcore.formats.onnx.finish import finish
from graphpool.graphcore.formats.onnx.planning import plan_memory
from graphpool.graphcore.ir.flat import FlatModel
from graphpool.graphcore.ir.flatten import flatten, unflatten
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import NO_ORIGIN
from graphpool.graphcore.ir.standard import GUARDS
from graphpool.graphcore.ir.verify import verify_model
from graphpool.graphcore.passes.base import Pass
from graphpool.graphcore.passes.manager import PassError, PassStatistics, run_passes
from graphpool.graphcore.passes.pipeline import choose_passes, pipeline_text
from graphpool.graphcore.plugins import plugins_in, require_plugins
from graphpool.proto.compiling import (
    Compiled,
    Job,
    Layout,
    PassFailure,
    PassFigures,
    Placement,
    Unit,
    UnitResult,
)
from graphpool.proto.framing import content_key
from graphpool.proto.graph_codec import decode_model, encode_model
from graphpool.scheduler import ge
from graphpool.scheduler.merge import Stamp, merge
from graphpool.scheduler.requests import initializer_requests
from graphpool.scheduler.searching import RunSearches, planned, run_here
from graphpool.scheduler.split import split
from graphpool.scheduler.summaries import map_units, summarise_unit


class Prepared(NamedTuple):
    layout: bytes
    """Where each unit stands in the model; `link` needs it."""
    units: dict[str, bytes]
    """The distinct units by key, largest first. There may be none."""


class Linked(NamedTuple):
    result: bytes
    """The compiled model, without addresses. It depends on no session, so it can be cached."""
    requests: bytes
    """An encoded `Requests`: what each submission of this job asks of the VarManager."""


@collector_paused()
def prepare(job: bytes) -> Prepared:
    """Verify the job's model, infer its shapes and split it."""
    request = Job.decode(job)
    model = decode_model(request.graph)
    verify_model(model)
    passes = _passes_for(request)
    if not passes or not request.options.split:
        return Prepared(Layout(units=(), graphs=()).encode(), {})
    if request.format == "tensorflow":
        from graphpool.scheduler import tf

        # Its units are merged by editing, so a plug-in, which may add nodes, runs at link.
        units, graphs = ([], []) if request.plugins else tf.split(model)
    else:
        units, graphs = ge.split(model) if request.format == "ge" else split(model)
    shared = Unit(
        code=code_version(), plugins=request.plugins, pipeline=pipeline_text(passes), graph=b""
    )
    blobs = [shared.model_copy(update={"graph": encode_model(unit)}).encode() for unit in units]
    keys = tuple(map(content_key, blobs))
    layout = Layout(units=keys, graphs=tuple(map(tuple, graphs)))
    largest_first = sorted(zip(keys, blobs, strict=True), key=lambda item: -len(item[1]))
    return Prepared(layout.encode(), dict(largest_first))


@collector_paused()
def compile_unit(unit: bytes) -> bytes:
    """Run the unit's pipeline on it."""
    task = Unit.decode(unit)
    require_plugins(task.plugins)
    model = decode_model(task.graph)
    _label(model)
    graph = unflatten(model)
    try:
        statistics = run_passes(graph, choose_passes(task.pipeline))
    except PassError as error:
        failure = PassFailure(name=error.pass_name, node=error.origin, cause=error.cause)
        return UnitResult(graph=task.graph, passes={}, failure=failure).encode()
    fallback = encode_model(model) if GUARDS in graph.attrs else None
    compiled = flatten(graph)
    return UnitResult(
        graph=encode_model(compiled),
        passes=_figures(statistics),
        fallback=fallback,
        summary=summarise_unit(task, model, compiled, statistics),
    ).encode()


@collector_paused()
def link(
    job: bytes, layout: bytes, results: Mapping[str, bytes], run: RunSearches = run_here
) -> Linked:
    """Merge the results, keyed as the units were, clean up across the cuts and plan memory.

    At `-O2` it hands `run` up to two rounds of searches.
    """
    request, plan = Job.decode(job), Layout.decode(layout)
    model = decode_model(request.graph)
    compiled = [UnitResult.decode(results[key]) for key in plan.units]
    _raise_first_failure(model, plan, compiled)
    search = run if request.options.level == 2 else None
    passes = _passes_for(request)
    if request.format == "ge":
        units = [decode_model(result.graph).root for result in compiled]
        root, statistics, wanted, memory = ge.link(request, model, plan, units, passes, search)
    elif request.format == "tensorflow":
        from graphpool.scheduler import tf

        units = [decode_model(result.graph).root for result in compiled]
        root, statistics, wanted, memory = tf.link(request, model, plan, units, passes, search)
    else:
        root, statistics = _link_onnx(request, model, plan, compiled, passes)
        wanted = initializer_requests(root, request)
        shapes, values = request.options.max_shapes, request.options.max_values
        memory = planned(root, partial(plan_memory, root, shapes, max_values=values), search)

    places = Counter(place.unit for _, place in _placements(plan))
    for unit, result in enumerate(compiled):
        for name, figures in result.passes.items():
            statistics[name].rewrites += figures.rewrites * places[unit]
            statistics[name].seconds += figures.seconds
    requests = wanted.model_copy(update={"arena": memory.demand}).encode()
    linked = Compiled(
        graph=encode_model(flatten(root)),
        requests=requests,
        memory=memory,
        units=places.total(),
        distinct_units=len(plan.units),
        unit_map=map_units(model, plan, compiled),
        passes=_figures(statistics),
    )
    return Linked(linked.encode(), requests)


def _link_onnx(
    request: Job, model: FlatModel, plan: Layout, compiled: list[UnitResult], passes: list[Pass]
) -> tuple[Graph, dict[str, PassStatistics]]:
    if plan.graphs:
        root, seams = merge(model, plan.graphs, list(map(_stamp_of, compiled)), request.weights)
    else:
        root = unflatten(model)
        seams = root.all_nodes()
    statistics = run_passes(root, passes, start=seams, weights=request.weights)
    finish(root)
    return root, statistics


def _passes_for(job: Job) -> list[Pass]:
    require_plugins(job.plugins)
    # Its version would be in no key, so the result would depend on which worker made it.
    for name in sorted(plugins_in(job.options.passes).keys() - job.plugins.keys()):
        raise InputError(f"the submitter has no pass {name!r}: install that plug-in there too")
    chosen = choose_passes(job.options.passes, job.options.skip)
    return chosen if job.options.level else []


def _label(unit: FlatModel) -> None:
    """Name nodes and values by their numbers: names follow rewrites, and so map the result back."""
    graph = unit.root
    graph.origins = [*range(len(graph.descs) - 1), NO_ORIGIN]  # The last is the unit's own sink.
    graph.names = list(map(str, graph.origins))
    graph.value_names = list(map(str, range(len(graph.value_names))))


def _stamp_of(result: UnitResult) -> Stamp:
    fallback = None if result.fallback is None else decode_model(result.fallback).root
    return Stamp(decode_model(result.graph).root, fallback)


def _figures(statistics: dict[str, PassStatistics]) -> dict[str, PassFigures]:
    return {name: PassFigures(**vars(item)) for name, item in statistics.items()}


def _placements(plan: Layout) -> Iterable[tuple[int, Placement]]:
    for graph, steps in enumerate(plan.graphs):
        yield from ((graph, step) for step in steps if isinstance(step, Placement))


def _raise_first_failure(model: FlatModel, plan: Layout, compiled: list[UnitResult]) -> None:
    for number, place in _placements(plan):
        if failure := compiled[place.unit].failure:
            graph = model.graphs[number]
            where = f"graph {graph.name!r}"
            if 0 <= failure.node < len(place.nodes):
                where = graph.describe(place.nodes[failure.node])
            cause = f"{failure.cause}; --dump-units writes the unit for `graphpool replay`"
            raise PassError(failure.name, f"{where}, in unit {place.unit}", cause)
