"""The figures that graphpool holds itself to."""

from typing import Any

from benchmarks.contest import COLD

LARGE = "llama126_ts"
SMALL = "llama32_ts"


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


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or bottom is None else top / bottom


def _verdict(value: float | None, limit: float) -> str:
    if value is None:
        return "not measured"
    return "met" if value <= limit else "missed"
