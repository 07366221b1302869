"""The results as tables, which are valid Markdown."""

from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from benchmarks.contest import COLD


def _table(title: str, first: str, *figures: str, last: str) -> Table:
    columns = [Column(header, justify="right") for header in figures]
    return Table(first, *columns, last, title=title, title_justify="left", box=box.MARKDOWN)


def model_table(name: str, result: dict[str, Any]) -> Table:
    figures = "Runs", "Wall s (range)", "/ cold", "CPU s", "Peak MB", "Nodes", "/ cold"
    table = _table(f"{name}: {result['nodes']:,} nodes", "Tool", *figures, last="Result")
    cold = result["tools"][COLD]
    for tool, entry in result["tools"].items():
        cells = [""] * len(figures)
        if entry["nodes"] is not None:
            wall, comparable = entry["wall_seconds"], not cold["problem"]
            cells = [
                str(entry["runs"]),
                f"{wall['median']:.2f} ({wall['min']:.2f}-{wall['max']:.2f})",
                f"{wall['median'] / cold['wall_seconds']['median']:.2f}" if comparable else "",
                f"{entry['cpu_seconds']['median']:.2f}",
                f"{entry['peak_megabytes']['median']:.0f}",
                f"{entry['nodes']:,}",
                f"{entry['nodes'] / cold['nodes']:.2f}" if comparable else "",
            ]
        table.add_row(tool, *cells, Text(entry["problem"] or "matches"))
    return table


def target_table(targets: list[dict[str, Any]]) -> Table:
    table = _table("Targets", "Target", "Measured", "At most", last="Verdict")
    for target in targets:
        measured = "" if target["measured"] is None else f"{target['measured']:.2f}"
        table.add_row(target["name"], measured, f"{target['at_most']:g}", target["verdict"])
    return table
