"""The submitter's first step: read the model, and strip it down to the job that travels."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

from graphpool.api.options import CompileOptions, check_options, job_options, names_in, ticket_for
from graphpool.graphcore.code_version import code_version
from graphpool.graphcore.collector import collector_paused
from graphpool.graphcore.formats.registry import read_source
from graphpool.graphcore.formats.source import Source
from graphpool.graphcore.plugins import plugins_in
from graphpool.proto.compiling import Job
from graphpool.proto.graph_codec import encode_model
from graphpool.scheduler.home import Ticket


@dataclass(frozen=True)
class Submission:
    source: Source
    job: bytes
    ticket: Ticket
    started: float
    read_seconds: float


@collector_paused()
def prepare_submission(model: Any, options: CompileOptions) -> Submission:
    started = perf_counter()
    check_options(options)
    choices = job_options(options)
    keep = names_in(options.get("keep", ()))
    source = read_source(
        model,
        dims=options.get("dims"),
        shapes=options.get("shapes"),
        keep=keep,
        weights_dir=options.get("weights_dir"),
    )
    job = Job(
        code=code_version(),
        plugins=plugins_in(choices.passes),
        format=source.format,
        options=choices,
        graph=encode_model(source.model),
        weight_digests=tuple(source.weights.digests),
        weight_ranges=tuple(source.weights.ranges),
        weight_sizes=tuple(source.weights.sizes),
    )
    graph = source.graph_name or ("main" if source.path is None else source.path.stem)
    ticket = ticket_for(options, graph)
    return Submission(source, job.encode(), ticket, started, perf_counter() - started)
