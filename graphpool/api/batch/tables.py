"""The tables that the terminal and the Markdown page both show."""

from graphpool.api.batch.summary import BatchResult, ModelSummary

MODEL_COLUMNS = (
    *("model", "status", "nodes before", "nodes after"),
    *("arena bytes", "variable bytes", "units compiled", "cached"),
)
REGRESSION_COLUMNS = ("model", "what got worse", "baseline", "now", "change")

Row = tuple[str | int | None, ...]


def model_rows(result: BatchResult) -> list[Row]:
    worse = {regression.name for regression in result.regressions}
    return [
        (model.name, "worse" if model.name in worse else model.status, *_figures(model))
        for model in result.models
    ]


def gate_notes(result: BatchResult) -> list[tuple[str, list[str]]]:
    """The models that the gate could not compare."""
    if result.gate is None:
        return []
    notes = {"not in the baseline": result.gate.added, "only in the baseline": result.gate.removed}
    return [(note, names) for note, names in notes.items() if names]


def _figures(model: ModelSummary) -> Row:
    if model.report is None:
        return (None,) * (len(MODEL_COLUMNS) - 2)
    units = model.report["units"]
    sizes = model.report["nodes_before"], model.nodes, model.arena_bytes, model.variable_bytes
    return (*sizes, units["compiled"], units["cached"])
