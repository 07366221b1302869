"""The command behind `make bench`. docs/performance.md describes the method."""

import json
import os
import platform
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from benchmarks.contest import CACHED, COLD, PROJECT, Contest
from benchmarks.processes import RunError
from benchmarks.tables import model_table, node_table, runtime_table, target_table
from benchmarks.targets import judge, judge_results

CORPUS = PROJECT.parent / "shared" / "corpus" / "onnx"
PEERS = {
    "onnxsim": "onnxsim",
    "onnxslim": "onnxslim",
    "onnxoptimizer": "onnxoptimizer",
    "onnxscript": "onnxscript",
    "ort-basic": "onnxruntime",
}
"""Each peer's name in `peers.py`, and the package that it comes in."""
_TWINS = ("_edited", "_retrained")


def _choose(names: tuple[str, ...]) -> list[Path]:
    if not (CORPUS / "peers.py").exists():
        raise click.UsageError(
            "The benchmark needs the model corpus in ../shared/corpus/onnx, beside the checkout, "
            "and it is not there. `make demo` compiles a generated model instead."
        )
    known = sorted(path.stem for path in CORPUS.glob("*.onnx"))
    for name in names:
        if name not in known:
            raise click.UsageError(f"There is no model {name!r}. Choose from: {', '.join(known)}.")
    chosen = dict.fromkeys(names) or [name for name in known if not name.endswith(_TWINS)]
    return [CORPUS / f"{name}.onnx" for name in chosen]


def _best_peer(name: str) -> int | None:
    """The fewest nodes that the corpus records for a right result."""
    entries = json.loads((CORPUS / "peers.json").read_text())["models"].get(name, {})
    return min((entry["nodes"] for entry in entries.values() if entry.get("ok")), default=None)


def _setting(peers: list[str]) -> dict[str, Any]:
    packages = ["graphpool", "onnx", "onnxruntime", *(PEERS[peer] for peer in peers)]
    try:
        versions = {package: metadata.version(package) for package in packages}
    except metadata.PackageNotFoundError as error:
        raise click.UsageError(f"{error.name} is not installed: use `make bench`.") from error
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        **versions,
    }


@click.command(context_settings={"show_default": True})
@click.option("--model", "names", multiple=True, help="A corpus model by name. Repeatable.")
@click.option(
    "--peer", "peers", multiple=True, type=click.Choice(PEERS), help="A peer. Repeatable."
)
@click.option("--repeats", default=5, type=click.IntRange(min=1), help="Runs of each tool.")
@click.option(
    "--time-limit",
    default=90.0,
    type=click.FloatRange(min=0, min_open=True),
    help="Seconds for one run. A peer whose runs add up to this is not run again.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def main(
    names: tuple[str, ...], peers: tuple[str, ...], repeats: int, time_limit: float, as_json: bool
) -> None:
    """Time graphpool beside other optimisers: by default all of them, on every distinct model.

    The exit status is 1 if graphpool failed or wrote a wrong model.
    """
    models, rivals = _choose(names), list(dict.fromkeys(peers or PEERS))
    setting = _setting(rivals)
    output = Console(width=None if sys.stdout.isatty() else 160, quiet=as_json, highlight=False)
    output.print(", ".join(f"{name} {value}" for name, value in setting.items()), end="\n\n")
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        contest = Contest(CORPUS / "peers.py", rivals, repeats, time_limit, Path(scratch))
        try:
            contest.warm_up()
        except RunError as error:
            raise click.ClickException(str(error)) from error
        for model in models:
            click.echo(f"Running {model.stem}", err=True)
            result = results[model.stem] = contest.on(model)
            result |= {"best_peer": _best_peer(model.stem), "results": contest.results_for(model)}
            output.print(model_table(model.stem, result))
            output.print(runtime_table(model.stem, result["results"]))
    targets = [*judge(results), *judge_results(results)]
    output.print(node_table(results))
    output.print(target_table(targets))
    if as_json:
        document = {"format": 1, "setting": setting, "models": results, "targets": targets}
        click.echo(json.dumps(document, indent=2))
    ours = [result["tools"][tool] for result in results.values() for tool in (COLD, CACHED)]
    ours += [row for result in results.values() for row in result["results"].values()]
    sys.exit(int(any(entry["problem"] for entry in ours)))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
