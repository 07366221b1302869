"""What the auditor knows of a model of any format: who writes and who reads what, in order."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto


class Reuse(Enum):
    """Why a value may have the bytes of another."""

    VIEW = auto()
    """The same bytes under another shape."""
    PASSED = auto()
    """The same tensor, on the other side of a subgraph's border."""
    IN_PLACE = auto()
    """Written over the other, which nothing may need afterwards."""
    DECLARED = auto()
    """Written over the other because the model says so, whoever still reads it."""


@dataclass(eq=False)
class Stored:
    """What a value in variable memory holds."""

    name: str
    is_variable: bool
    dtype: str
    shape: tuple[int, ...]
    content: str
    """Equal for those that may have one address. Empty goes with any."""


@dataclass(eq=False)
class Value:
    graph: str
    name: str
    need: int | None = None
    """The bytes that it takes, if the model tells."""
    stored: Stored | None = None
    may_reuse: dict[Value, Reuse] = field(default_factory=dict)
    is_constant: bool = False
    is_reference: bool = False
    """It names a variable to live at, which may be another model's."""
    is_lasting: bool = False
    """It keeps its contents from run to run."""
    is_fixed: bool = False
    """A switch reads it, from a slot in the fixed region."""
    stated: list[int] = field(default_factory=list)
    """The offsets at which the model itself writes and reads it."""

    def __str__(self) -> str:
        return f"{self.name!r} of graph {self.graph!r}"


@dataclass(eq=False)
class Op:
    name: str
    reads: list[Value]
    writes: list[Value]
    bodies: list[Body] = field(default_factory=list)
    scratch: list[tuple[int, int]] = field(default_factory=list)
    """The offset and the size of each workspace."""
    is_contiguous: bool = False
    """Its outputs are one buffer."""


@dataclass(eq=False)
class Body:
    inputs: list[Value] = field(default_factory=list)
    stored: list[Value] = field(default_factory=list)
    """Those in variable memory that no op writes."""
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    carried: list[tuple[Value, Value]] = field(default_factory=list)
    """Each result that is copied to an input for the next trip, and that input."""
    cycles: list[tuple[Op, Op]] = field(default_factory=list)
    """The first and the last op of each stretch that a back edge runs again."""


@dataclass
class Outline:
    root: Body
    alignment: int
    stated_size: int | None = None
    """The size of the arena, if the model gives one."""
