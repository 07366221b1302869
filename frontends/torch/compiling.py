"""One graph, from Dynamo's nodes to a function that calls compiled pieces."""

import operator
from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from graphpool.frontends.torch import allowed
from graphpool.frontends.torch.emitting import compile_apart, to_graph
from graphpool.frontends.torch.fetching import Function, fetch
from graphpool.frontends.torch.linking import link
from graphpool.frontends.torch.pieces import Piece, split
from graphpool.frontends.torch.private import config, ops, symbols
from graphpool.frontends.torch.program import UnsupportedError
from graphpool.frontends.torch.reading import read_graph
from graphpool.frontends.torch.reporting import Report
from graphpool.frontends.torch.settings import current_settings


def compile_graph(
    graph: GraphModule, inputs: list[Any], stock: Any, pool: str | None, report: Report
) -> Callable[..., Any]:
    """`stock` compiles what cannot travel. This leaves `graph` as it is, also when it raises."""
    with report.timing("prepare"), config.with_memory_budget_of(graph):
        trace = read_graph(graph, inputs)
        pieces = split(trace, config.prefers_channels_last(stock.config))
        settings = current_settings(stock.config, any(piece.gpu is not None for piece in pieces))
    travelling = [piece for piece in pieces if piece.encoded is not None]
    with report.timing("compile"), report.progress() as on_progress:
        fetched = fetch(travelling, settings, pool, on_progress)
    functions = dict(fetched.functions)
    if local := [piece for piece in pieces if piece not in functions]:
        with report.timing("fallback"), config.with_memory_budget_of(graph):
            functions |= compile_here(local, stock)
    with report.timing("link"):
        function = link(trace, pieces, functions)
    report.add(pieces, fetched, settings)
    return function


def compile_here(pieces: list[Piece], compiler: Callable[..., Function]) -> dict[Piece, Function]:
    functions: dict[Piece, Function] = {}
    compiled: dict[object, tuple[Function, str]] = {}
    for piece in pieces:
        if _has_only_custom_ops(piece):
            functions[piece] = to_graph(piece.program).forward
            continue
        if (same := (piece.encoded or piece, piece.gpu, piece.hints)) not in compiled:
            compiled[same] = compile_apart(piece.program, piece.hints, compiler)
        functions[piece], guards = compiled[same]
        if not symbols.adopt_guards(guards, piece.sizes):
            raise UnsupportedError("a piece's guards do not hold for the sizes that it was given")
    return functions


def _has_only_custom_ops(piece: Piece) -> bool:
    """Inductor would only call them. It also caches by an op's name, whatever its definition."""
    return all(
        (ops.operator_name(op.target) and not allowed.name_of(op.target))
        or op.target in ("detach", operator.getitem)
        for op in piece.program.body.ops
    )
