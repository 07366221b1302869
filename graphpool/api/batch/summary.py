"""What a batch did, model by model: `summary.json`."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from graphpool.graphcore.documents import parse_within, read_within
from graphpool.graphcore.errors import InputError, PoolError
from graphpool.graphcore.limits import MAX_DOCUMENT_BYTES

FILE_NAME = "summary.json"
SUMMARY_FORMAT = 1


@dataclass
class ModelSummary:
    """One record of `summary.json`. A model that failed has an `error`, and none of the rest."""

    model: str
    output: str | None
    status: Literal["ok", "failed"]
    error: str | None = None
    report: dict[str, Any] | None = None
    name: str = ""
    """The output's path within the output folder."""
    arena_bytes: int | None = None
    variable_bytes: int | None = None
    """Of variables and constants. A block that twins share counts once."""
    inputs: list[tuple[str, str]] | None = None
    """The name and the type of each."""
    outputs: list[tuple[str, str]] | None = None
    warnings: list[str] = field(default_factory=list)
    exit_status: int = 0
    """What `graphpool compile` would have ended with."""

    @property
    def nodes(self) -> int | None:
        nodes = (self.report or {}).get("nodes_after")
        return nodes if isinstance(nodes, int) else None


class Regression(NamedTuple):
    """One way in which a model is worse than in the baseline."""

    name: str
    what: str
    baseline: str
    now: str
    change: str


@dataclass
class Comparison:
    """What the gate found."""

    baseline: str
    compared: int
    regressions: list[Regression]
    added: list[str]
    """The models that have no figures in the baseline, and so cannot have got worse."""
    removed: list[str]


@dataclass
class BatchResult:
    """The models are in the order in which they were given."""

    models: list[ModelSummary]
    seconds: float
    gate: Comparison | None = None

    @property
    def failed(self) -> list[ModelSummary]:
        return [model for model in self.models if model.status == "failed"]

    @property
    def regressions(self) -> list[Regression]:
        return self.gate.regressions if self.gate else []

    @property
    def ok(self) -> bool:
        """Whether every model compiled, and none got worse."""
        return not self.failed and not self.regressions

    @property
    def exit_status(self) -> int:
        """A pool's or a deadline's status if nothing else went wrong, since a retry may pass."""
        statuses = {model.exit_status for model in self.failed}
        if statuses == {PoolError.exit_status} and not self.regressions:
            return PoolError.exit_status
        return int(not self.ok)

    @property
    def units(self) -> dict[str, int]:
        """The `units` of all the reports, added up."""
        counts = [model.report["units"] for model in self.models if model.report]
        kinds = ("total", "distinct", "compiled", "cached")
        return {kind: sum(count[kind] for count in counts) for kind in kinds}

    @property
    def summary(self) -> dict[str, Any]:
        """As `summary.json` has it."""
        gate = self.gate and {
            **vars(self.gate),
            "regressions": [regression._asdict() for regression in self.regressions],
        }
        return {
            "format": SUMMARY_FORMAT,
            "models": list(map(asdict, self.models)),
            "units": self.units,
            "seconds": round(self.seconds, 6),
            "gate": gate,
        }

    def verdict(self) -> str:
        """Such as `12 models: 11 ok, 1 failed, 2 worse than the baseline`."""
        total, failed = len(self.models), len(self.failed)
        parts = [f"{total - failed} ok", *([f"{failed} failed"] if failed else [])]
        if self.gate is not None:
            worse = len({regression.name for regression in self.regressions})
            parts.append(f"{worse or 'none'} worse than the baseline")
        return f"{total} model{'s' * (total != 1)}: {', '.join(parts)}"


def plan_bytes(plan: Mapping[str, Any]) -> dict[str, Any]:
    blocks: dict[tuple[str, int], int] = {}
    for variable in plan["variables"]:
        place = variable["memory"], variable["address"]
        blocks[place] = max(blocks.get(place, 0), variable["size"])
    arena = plan.get("arena") or {}
    return {"arena_bytes": arena.get("size"), "variable_bytes": sum(blocks.values())}


def read_summary(path: Path) -> list[ModelSummary]:
    """The records of a `summary.json`, or of the one in a folder."""
    advice = f"a baseline is the {FILE_NAME} of an earlier batch"
    try:
        file = path / FILE_NAME if path.is_dir() else path
        document = parse_within(
            json.loads, read_within(file, MAX_DOCUMENT_BYTES, "a baseline"), path
        )
    except OSError as error:
        raise InputError(f"cannot read the baseline {path}: {error.strerror}; {advice}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}); {advice}") from error
    if not isinstance(document, dict) or not {"format", "models"} <= document.keys():
        raise InputError(f"{path} lists no models; {advice}")
    if document["format"] != SUMMARY_FORMAT:
        raise InputError(
            f"{path} has format version {document['format']!r}, and this graphpool reads version "
            f"{SUMMARY_FORMAT}: upgrade graphpool, or make the baseline again"
        )
    try:
        return TypeAdapter(list[ModelSummary]).validate_python(document["models"])
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, ("models", *first["loc"])))
        raise InputError(f"{path}: {where} is invalid ({first['msg']}); {advice}") from error
