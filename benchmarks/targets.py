"""The figures that graphpool holds itself to."""

from statistics import geometric_mean
from typing import Any

from benchmarks.contest import COLD, DEFAULT, RAISED, UNSPLIT

LARGE = "llama126_ts"
SMALL = "llama32_ts"
NOISE = 1.05
"""A latency up to this multiple of the original's counts as the same."""


def judge(models: dict[str, Any]) -> list[dict[str, Any]]:
    """Each target with its verdict. Only runs with a right result count."""

    def figure(model: str, tool: str, name: str, statistic: str = "median") -> float | None:
        entry = models.get(model, {}).get("tools", {}).get(tool)
        return entry[name][statistic] if entry and not entry["problem"] else None

    def per_node(model: str) -> float | None:
        return _ratio(figure(model, COLD, "wall_seconds"), models.get(model, {}).get("nodes"))

    ours, theirs = (figure(LARGE, tool, "wall_seconds") for tool in (COLD, "onnxsim"))
    failed = LARGE in models and ours is None
    targets = [
        ("wall time, as a multiple of onnxsim's", _ratio(ours, theirs), 1.0),
        ("peak memory in MB, worst run", figure(LARGE, COLD, "peak_megabytes", "max"), 400.0),
        (
            f"time per node, as a multiple of {SMALL}'s",
            _ratio(per_node(LARGE), per_node(SMALL)),
            1.2,
        ),
    ]
    return [
        {
            "name": f"Cold {LARGE}: {name}",
            "measured": value,
            "at_most": limit,
            "verdict": "missed" if failed else _verdict(value, limit),
        }
        for name, value, limit in targets
    ]


def judge_results(models: dict[str, Any]) -> list[dict[str, Any]]:
    """The targets for what graphpool writes, over the models that were run."""

    def figure(model: Any, row: str, name: str) -> Any:
        entry = model["results"][row]
        return None if entry["problem"] else entry[name]

    def nodes(model: Any, row: str = DEFAULT) -> float | None:
        count: float | None = figure(model, row, "nodes")
        return count

    every = models.values()
    to_peers = [_ratio(nodes(model), model["best_peer"]) for model in every if model["best_peer"]]
    to_unsplit = [_ratio(nodes(model), nodes(model, UNSPLIT)) for model in every]
    targets: list[tuple[str, list[Any], Any, float]] = [
        ("Nodes, as a multiple of the best peer's: worst model", to_peers, max, 1.0),
        ("Nodes, as a multiple of the best peer's: geometric mean", to_peers, geometric_mean, 0.85),
        (f"Nodes, as a multiple of those with {UNSPLIT}: worst model", to_unsplit, max, 1.01),
    ]
    for row, label in ((DEFAULT, "Latency"), (RAISED, f"Latency with {RAISED}")):
        ratios = [figure(model, row, "latency_ratio") for model in every]
        targets.append(
            (f"{label}, as a multiple of the original's: worst model", ratios, max, NOISE)
        )
    judged = []
    for name, ratios, combine, limit in targets:
        value = combine(ratios) if ratios and None not in ratios else None
        verdict = "missed" if None in ratios else _verdict(value, limit)
        judged.append({"name": name, "measured": value, "at_most": limit, "verdict": verdict})
    return judged


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or bottom is None else top / bottom


def _verdict(value: float | None, limit: float) -> str:
    if value is None:
        return "not measured"
    return "met" if value <= limit else "missed"
