"""The ranks of a job must broadcast the same things in the same order."""

from itertools import zip_longest

from graphpool.graphcore.errors import ReservationError
from graphpool.proto.variables import BroadcastRecord, SessionOptions
from graphpool.scheduler.variables.records import GraphRecord
from graphpool.scheduler.variables.session import Session


def agreed_record(
    session: Session, options: SessionOptions, broadcasts: tuple[BroadcastRecord, ...]
) -> GraphRecord:
    """The first compile of a graph fixes its list. Later ones may only move the buffers."""
    known = session.graphs[options.graph]
    if known is None:
        session.header = session.header._replace(graphs=session.header.graphs + 1)
        return GraphRecord(session.header.graphs - 1, options.rank, broadcasts)
    if options.replace:
        return GraphRecord(known.order, options.rank, broadcasts)
    pairs = zip_longest(map(_agreed, known.broadcasts), map(_agreed, broadcasts))
    for position, (theirs, ours) in enumerate(pairs):
        if theirs != ours:
            first = "an earlier compile" if known.rank is None else f"rank {known.rank}"
            this = "this compile" if options.rank is None else f"rank {options.rank}"
            raise ReservationError(
                f"graph {options.graph!r} in session {session.name!r}: {this} disagrees with "
                f"{first} at broadcast {position}: {first} has {_describe(theirs)}, and {this} "
                f"has {_describe(ours)}. The collective would hang or corrupt weights: give every "
                "rank the same graph, or pass --replace if the graph was meant to change"
            )
    return known


def _agreed(record: BroadcastRecord) -> tuple[str, str, int, int]:
    return record.var_name, record.broadcast_name, record.idx, record.input_size


def _describe(agreed: tuple[str, str, int, int] | None) -> str:
    if agreed is None:
        return "no more broadcasts"
    variable, broadcast, index, size = agreed
    return f"{variable!r} ({size} bytes) at input {index} of {broadcast!r}"
