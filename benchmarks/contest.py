"""Run graphpool and its peers on a model, in turns, and check what each wrote."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.processes import RunError, Usage, measure

PROJECT = Path(__file__).resolve().parents[1]
COLD = "graphpool cold"
CACHED = "graphpool cached"
_WARM_UP_LIMIT = 120

ORIGINAL = "original"
CONTROL = "original again"
DEFAULT = "graphpool"
UNSPLIT = "--no-split"
RAISED = "--opset 23"
_VARIANTS = {
    DEFAULT: [],
    UNSPLIT: ["--no-split"],
    RAISED: ["--opset=23"],
    f"{RAISED}, loose attention": ["--opset=23", "--passes=default,attention(loose=true)"],
}


@dataclass
class Entry:
    """How one tool did on one model."""

    runs: list[Usage] = field(default_factory=list)
    nodes: int | None = None
    problem: str | None = None

    def summary(self) -> dict[str, Any]:
        spreads = {
            name: {"median": statistics.median(values), "min": min(values), "max": max(values)}
            for name, values in zip(Usage._fields, zip(*self.runs, strict=True), strict=False)
        }
        return {"runs": len(self.runs), **spreads, "nodes": self.nodes, "problem": self.problem}


@dataclass
class Contest:
    peer_script: Path
    peers: Sequence[str]
    repeats: int
    limit: float
    scratch: Path

    @property
    def tools(self) -> list[str]:
        return [COLD, CACHED, *self.peers]

    def warm_up(self) -> None:
        """Run each tool once, so that none is timed compiling its bytecode or reading its files."""
        model = self.scratch / "warm-up.onnx"
        _run_module("examples.transformer", model, "--layers=4")
        for tool in self.tools:
            try:
                self._run(tool, model, _WARM_UP_LIMIT)
            except RunError as error:
                raise RunError(f"{tool} fails on the example model: {error}") from error

    def on(self, model: Path) -> dict[str, Any]:
        """Take turns, so that a change in the machine's load falls on all tools alike."""
        entries = {tool: Entry() for tool in self.tools}
        for _ in range(self.repeats):
            for tool, entry in entries.items():
                spent = sum(run.wall_seconds for run in entry.runs)
                if entry.problem or (tool in self.peers and spent >= self.limit):
                    continue
                try:
                    entry.runs.append(self._run(tool, model, self.limit))
                except RunError as error:
                    entry.problem = str(error)

        finished = [tool for tool, entry in entries.items() if not entry.problem]
        printed = _run_module("benchmarks.check", model, *map(self._output, finished))
        original, *records = json.loads(printed)
        for tool, record in zip(finished, records, strict=True):
            entries[tool].nodes, entries[tool].problem = record["nodes"], record["problem"]
        tools = {tool: entry.summary() for tool, entry in entries.items()}
        return {"nodes": original["nodes"], "tools": tools}

    def results_for(self, model: Path) -> dict[str, Any]:
        """The nodes that graphpool leaves under several options, and how each result then runs."""
        paths = {ORIGINAL: model}
        rows: dict[str, Any] = {}
        for name, options in _VARIANTS.items():
            try:
                self._run(name, model, self.limit, options)
                paths[name] = self._output(name)
            except RunError as error:
                rows[name] = {"nodes": None, "problem": str(error)}
        records = json.loads(_run_module("benchmarks.check", *paths.values()))
        rows = dict(zip(paths, records, strict=True)) | rows
        timed = {n: path for n, path in paths.items() if n != UNSPLIT and not rows[n]["problem"]}
        timed[CONTROL], rows[CONTROL] = model, dict(rows[ORIGINAL])
        printed = _run_module("benchmarks.runtime", str(self.repeats), *timed.values())
        for name, figures in zip(timed, json.loads(printed), strict=True):
            rows[name] |= figures
        return rows

    def _output(self, tool: str) -> Path:
        return self.scratch / f"{tool}.onnx"

    def _run(self, tool: str, model: Path, limit: float, options: Sequence[str] = ()) -> Usage:
        home, output = self.scratch / "home", self._output(tool)
        output.unlink(missing_ok=True)
        if tool == COLD:
            shutil.rmtree(home, ignore_errors=True)
        command: list[str | Path]
        if tool in self.peers:
            command = [sys.executable, self.peer_script, tool, model, output]
        else:
            command = [Path(sys.executable).with_name("graphpool"), "compile", model, "-o", output]
            command += options
        environment = {
            name: value
            for name, value in os.environ.items()
            if name != "PYTHONDONTWRITEBYTECODE" and not name.startswith("GRAPHPOOL_")
        }
        # One fresh bytecode cache for all, however each was installed.
        environment["PYTHONPYCACHEPREFIX"] = str(self.scratch / "bytecode")
        environment["GRAPHPOOL_HOME"] = str(home)
        return measure(command, environment, limit)


def _run_module(module: str, *arguments: str | Path) -> bytes:
    return subprocess.check_output([sys.executable, "-m", module, *arguments], cwd=PROJECT)
