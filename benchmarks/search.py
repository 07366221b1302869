"""What `-O2` saves on the arena, for the ONNX corpus and the TensorFlow training graphs.

Run `python -m benchmarks.search`. Every `-O2` plan goes through `verify --plan`. It exits 1 if one
fails that, or is larger than at `-O1`.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

import graphpool
from benchmarks.tools import PROJECT

CORPUS = PROJECT.parent / "shared" / "corpus"
_TWINS = ("_edited", "_retrained")


def corpus_cases() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each model, with options that plan it for the sizes of its first feed."""
    for name, facts in json.loads((CORPUS / "onnx" / "manifest.json").read_text()).items():
        if not name.endswith(_TWINS):
            yield CORPUS / "onnx" / f"{name}.onnx", {"max_dims": facts["dims"]}
    for name, facts in json.loads((CORPUS / "tf" / "manifest.json").read_text()).items():
        keep = [facts[role] for role in ("init", "train", "loss") if facts[role]]
        with np.load(CORPUS / "tf" / f"{name}.feed.npz") as feed:
            shapes = {key.partition(":")[0]: feed[key].shape for key in feed}
        yield next((CORPUS / "tf").glob(f"{name}.pb*")), {"keep": keep, "shapes": shapes}


def _compile(model: Path, **options: Any) -> tuple[graphpool.Result, float]:
    started = time.process_time()
    result = graphpool.compile(model, cache=False, **options)
    return result, time.process_time() - started


def _verdict(model: Path, result: graphpool.Result, folder: Path) -> str:
    output, feed = folder / model.name, model.with_suffix(".feed0.npz")
    result.save(output)
    try:
        graphpool.verify(model, output, plan=result.plan, feeds=[feed] if feed.exists() else [])
    except graphpool.VerificationError as error:
        click.echo(error, err=True)
        return "FAILED"
    return "executed" if feed.exists() else "audited"


@click.command()
@click.option("--model", "names", multiple=True, help="A corpus model by name. Repeatable.")
def main(names: tuple[str, ...]) -> None:
    """Compile each model at -O1 and at -O2, in this process, and compare the arenas."""
    if not CORPUS.exists():
        raise click.UsageError("The corpus is not in ../shared/corpus.")
    cases = {model.stem: (model, options) for model, options in corpus_cases()}
    for name in set(names) - cases.keys():
        raise click.UsageError(f"There is no model {name!r}. Choose from: {', '.join(cases)}.")
    figures = [f"{what} {level}" for what in ("Peak", "Arena") for level in ("-O1", "-O2", "saved")]
    columns = (Column(name, justify="right") for name in (*figures, "CPU s -O1", "CPU s -O2"))
    table, has_failed = Table("Model", *columns, "Plan", box=box.MARKDOWN), False
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAPHPOOL_HOME"] = folder
        os.environ.pop("GRAPHPOOL_POOL", None)
        for name in names or cases:
            click.echo(f"Compiling {name}", err=True)
            model, options = cases[name]
            plain, plain_seconds = _compile(model, opt_level=1, **options)
            searched, seconds = _compile(model, opt_level=2, **options)
            cells = []
            for key in ("lower_bound", "size"):
                before, after = plain.plan["arena"][key], searched.plan["arena"][key]
                cells += f"{before:,}", f"{after:,}", f"{1 - after / before:.1%}"
            verdict = _verdict(model, searched, Path(folder))
            table.add_row(name, *cells, f"{plain_seconds:.1f}", f"{seconds:.1f}", verdict)
            has_failed |= after > before or verdict == "FAILED"
    Console(width=200, highlight=False).print(table)
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.search")
