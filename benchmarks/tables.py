"""The results as tables, which are valid Markdown."""

from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from benchmarks.contest import COLD, DEFAULT, RAISED, UNSPLIT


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


def runtime_table(name: str, rows: dict[str, Any]) -> Table:
    figures = "Nodes", "As run", "Session ms (quartiles)", "Latency ms (quartiles)", "/ original"
    table = _table(f"{name} in onnxruntime", "Model", *figures, last="Its fusions that are lost")
    for label, row in rows.items():
        if row["problem"]:
            table.add_row(label, *[""] * len(figures), Text(row["problem"]))
        elif "latency_ms" in row:
            times = (row[key] for key in ("session_ms", "latency_ms"))
            table.add_row(
                label,
                f"{row['nodes']:,}",
                f"{row['nodes_run']:,}",
                *(f"{t['median']:.2f} ({t['lower']:.2f}-{t['upper']:.2f})" for t in times),
                f"{row['latency_ratio']:.2f}",
                ", ".join(f"{count} {op}" for op, count in row["lost_fusions"].items()),
            )
    return table


def node_table(results: dict[str, Any]) -> Table:
    figures = "Before", "Best peer", DEFAULT, UNSPLIT, RAISED
    table = _table("Nodes", "Model", *figures, last=f"{DEFAULT} / best peer")
    for name, result in results.items():
        ours = [result["results"][row]["nodes"] for row in (DEFAULT, UNSPLIT, RAISED)]
        peer = result["best_peer"]
        counts = ("" if count is None else f"{count:,}" for count in (result["nodes"], peer, *ours))
        table.add_row(name, *counts, f"{ours[0] / peer:.2f}" if ours[0] and peer else "")
    return table


def target_table(targets: list[dict[str, Any]]) -> Table:
    table = _table("Targets", "Target", "Measured", "At most", last="Verdict")
    for target in targets:
        measured = "" if target["measured"] is None else f"{target['measured']:.2f}"
        table.add_row(target["name"], measured, f"{target['at_most']:g}", target["verdict"])
    return table
