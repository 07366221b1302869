"""The nodes that graphpool leaves under several options, and how each result then runs."""

import json
from pathlib import Path
from typing import Any

from benchmarks.processes import RunError
from benchmarks.tools import Tools, run_module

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


def results_for(tools: Tools, model: Path, repeats: int) -> dict[str, Any]:
    paths = {ORIGINAL: model}
    rows: dict[str, Any] = {}
    for name, options in _VARIANTS.items():
        output = tools.scratch / f"{name}.onnx"
        try:
            tools.graphpool("compile", model, "-o", output, *options)
            paths[name] = output
        except RunError as error:
            rows[name] = {"nodes": None, "problem": str(error)}
    records = json.loads(run_module("benchmarks.check", *paths.values()))
    rows = dict(zip(paths, records, strict=True)) | rows
    timed = {n: path for n, path in paths.items() if n != UNSPLIT and not rows[n]["problem"]}
    timed[CONTROL], rows[CONTROL] = model, dict(rows[ORIGINAL])
    printed = run_module("benchmarks.runtime", str(repeats), *timed.values())
    for name, figures in zip(timed, json.loads(printed), strict=True):
        rows[name] |= figures
    return rows
