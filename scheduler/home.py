"""What a submitter hands to a home, embedded or pool, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from graphpool.proto.variables import Grant, SessionOptions

Priority: TypeAlias = Literal["high", "normal", "low"]


@dataclass(frozen=True)
class Ticket:
    """What belongs to one submission rather than to the job: none of it changes the graph."""

    session: SessionOptions = field(default_factory=SessionOptions)
    use_cache: bool = True
    priority: Priority = "normal"
    timeout: float | None = None
    """Seconds from submission to the deadline."""


class Progress(NamedTuple):
    """How far a job has come. `done` and `total` count distinct units."""

    stage: Literal["queued", "prepare", "compile", "link", "reserve"]
    done: int = 0
    total: int = 0


OnProgress: TypeAlias = Callable[[Progress], None]


@dataclass(frozen=True)
class Outcome:
    """A finished submission."""

    job: str
    result: bytes
    """`Linked.result`."""
    grant: Grant
    compiled: int
    """The distinct units that were compiled for this submission; the others count as cached."""
    workers: tuple[str, ...] = ()
    """`host:pid` of each worker, or local process, that ran a task for this submission."""
    bytes_sent: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    """Wall time by stage."""
