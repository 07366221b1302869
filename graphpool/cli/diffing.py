"""`graphpool diff`."""

import sys
from pathlib import Path
from typing import Any

import click

from graphpool.cli.common import json_option, print_json, print_table, printable

_MODEL = click.Path(path_type=Path, readable=False)
_SIZES = ("nodes", "subgraphs", "weights", "weight_bytes", "file_bytes")


@click.command("diff")
@click.argument("a", type=_MODEL)
@click.argument("b", type=_MODEL)
@click.option("--exit-code", is_flag=True, help="Exit with 1 if the models differ.")
@json_option
def diff_command(a: Path, b: Path, exit_code: bool, as_json: bool) -> None:
    """Show what changed between two models: sizes, ops, interface and structure.

    The names of nodes, their stored order and metadata do not count.

    \b
    Examples:
      graphpool diff model.onnx model.opt.onnx
      graphpool diff old/train.pb new/train.pb --exit-code --json
    """
    from graphpool.api.diffing import diff

    found = diff(a, b)
    if as_json:
        print_json(found)
    else:
        _print_diff(found)
    if exit_code and not found["same"]:
        sys.exit(1)


def _print_diff(found: dict[str, Any]) -> None:
    a, b = found["a"], found["b"]
    for letter, side in (("A", a), ("B", b)):
        click.echo(f"{letter}  {printable(side['model'])} ({side['format']})")
    click.echo()
    _print_counts("", [(name.replace("_", " "), a[name], b[name]) for name in _SIZES])
    if found["ops"]:
        _print_counts("op", [(row["op"], row["a"], row["b"]) for row in found["ops"]])
    if found["interface"]:
        columns = ("side", "name", "change", "a", "b")
        rows = [[row[column] for column in columns] for row in found["interface"]]
        print_table(("", "name", "change", "A", "B"), rows)
    else:
        click.echo("inputs and outputs: the same")
    for row in found["opsets"]:
        click.echo(printable("opset of {domain}: {a} in A, {b} in B".format(**row)))
    only_a, only_b = found["weights"]["only_a"], found["weights"]["only_b"]
    weights = f"{only_a} only in A, {only_b} only in B" if only_a or only_b else "the same"
    click.echo(f"weights: {weights}")
    difference = found["first_difference"]
    if difference is None:
        click.echo("structure: the same")
        return
    click.echo(f"first structural difference: {printable(difference['what'])}")
    for letter in "AB":
        if node := difference[letter.lower()]:
            click.echo(printable("  {}  {op} {node!r} in graph {graph!r}".format(letter, **node)))


def _print_counts(subject: str, rows: list[tuple[str, int, int]]) -> None:
    changes = [f"{after - before:+}" if after != before else "" for _, before, after in rows]
    width = max(map(len, ["change", *changes]))
    body = [(*row, change.rjust(width)) for row, change in zip(rows, changes, strict=True)]
    print_table((subject, "A", "B", "change".rjust(width)), body)
    click.echo()
