"""Timing several commands in turns, and checking the models that they wrote."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.processes import RunError, Usage
from benchmarks.tools import run_module


@dataclass
class Entry:
    """One command in a race, and how it did."""

    run: Callable[[], Usage]
    outputs: Mapping[Path, Path] = field(default_factory=dict)
    """What it writes for each model. The model's feeds lie beside the model."""
    budget: float = float("inf")
    """Once its runs add up to this many seconds, it is not run again."""
    runs: list[Usage] = field(default_factory=list)
    nodes: int | None = None
    problem: str | None = None

    def summary(self) -> dict[str, Any]:
        spreads = {
            name: {"median": statistics.median(values), "min": min(values), "max": max(values)}
            for name, values in zip(Usage._fields, zip(*self.runs, strict=True), strict=False)
        }
        return {"runs": len(self.runs), **spreads, "nodes": self.nodes, "problem": self.problem}


def race(entries: Mapping[str, Entry], repeats: int) -> dict[str, Any]:
    """Take turns, so that a change in the machine's load falls on all alike."""
    for _ in range(repeats):
        for entry in entries.values():
            if entry.problem or sum(run.wall_seconds for run in entry.runs) >= entry.budget:
                continue
            for output in entry.outputs.values():
                output.unlink(missing_ok=True)
            try:
                entry.runs.append(entry.run())
            except RunError as error:
                entry.problem = str(error)
    before = _check([entry for entry in entries.values() if not entry.problem])
    first = next(iter(entries.values()))
    return {
        "nodes": sum(before.get(model, 0) for model in first.outputs),
        "tools": {label: entry.summary() for label, entry in entries.items()},
    }


def _check(entries: list[Entry]) -> dict[Path, int]:
    """Note each entry's nodes and first problem. Returns the nodes of each original."""
    by_model = defaultdict(list)
    for entry in entries:
        for model in entry.outputs:
            by_model[model].append(entry)
    before = {}
    for model, writers in by_model.items():
        outputs = (entry.outputs[model] for entry in writers)
        original, *records = json.loads(run_module("benchmarks.check", model, *outputs))
        before[model] = original["nodes"]
        for entry, record in zip(writers, records, strict=True):
            entry.nodes = (entry.nodes or 0) + (record["nodes"] or 0)
            entry.problem = entry.problem or record["problem"]
    return before
