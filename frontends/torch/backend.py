"""`torch.compile(model, backend="graphpool")`."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import torch

from graphpool.frontends.torch import collector, preloading, versions
from graphpool.frontends.torch.reporting import Report

log = logging.getLogger(__name__)


def backend(
    graph: torch.fx.GraphModule,
    inputs: list[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Whatever goes wrong on our side, the graph is still compiled, by stock Inductor."""
    from graphpool.frontends.torch.private import dynamo
    from graphpool.frontends.torch.program import UnsupportedError

    options = dict(options or {})
    pool = options.pop("pool", None) or os.environ.get("GRAPHPOOL_POOL") or None
    stock = dynamo.stock_inductor(options.pop("mode", mode), options)
    report = Report(graph)
    function: Callable[..., Any] | None = None
    if not versions.is_supported():
        report.leave_whole(versions.why_unsupported(), is_fault=True)
    else:
        from graphpool.frontends.torch.compiling import compile_graph

        try:
            function = compile_graph(graph, inputs, stock, pool, report)
        except UnsupportedError as error:
            report.leave_whole(str(error), is_fault=False)
        except Exception as error:
            if dynamo.is_control_flow(error):
                raise
            log.debug("cannot compile the graph in units", exc_info=True)
            report.leave_whole(f"{type(error).__name__}: {error}".splitlines()[0], is_fault=True)
    preloading.first_graph_done.set()
    if function is None:
        with report.timing("fallback"):
            function = stock(graph, inputs)
    report.finish()
    return function


def block_backend(
    graph: torch.fx.GraphModule, inputs: list[Any], **keywords: Any
) -> Callable[..., Any]:
    """For a trace that blocks share. One that writes to memory that it is given twice is eager."""
    from graphpool.frontends.torch.aliasing import aliasing_check
    from graphpool.frontends.torch.overwriting import inputs_to_copy, with_copies

    copied = inputs_to_copy(graph)
    if (are_aliased := aliasing_check(graph)) is None:
        return with_copies(copied, backend(graph, inputs, **keywords))
    eager: Callable[..., Any] = graph
    if are_aliased(inputs):
        report = Report(graph)
        reason = "the block runs eagerly: it writes to an input that shares memory with another"
        report.leave_whole(reason, is_fault=False)
        report.finish()
        return eager
    compiled = with_copies(copied, backend(graph, inputs, **keywords))
    return lambda *args: (eager if are_aliased(args) else compiled)(*args)


if versions.is_supported():
    from graphpool.frontends.torch.private.dynamo import (
        after_tracing,
        before_tracing,
        bypass_ddp_buckets,
    )

    bypass_ddp_buckets(backend)
    bypass_ddp_buckets(block_backend)
    before_tracing(preloading.start_once)
    after_tracing(collector.resume)
    before_tracing(collector.postpone)
