"""`--why`: saying why units missed the cache."""

from collections.abc import Mapping
from typing import Any

import click

from graphpool.cli.common import print_table

why_option = click.option(
    "--why", is_flag=True, help="Say why each unit that was compiled had missed the cache."
)


def print_misses(reports: Mapping[str, dict[str, Any]], *, named: bool = False) -> None:
    """`reports` is by model. Units of one model that missed for one reason share a row."""
    from graphpool.api.misses import began_cold

    groups: dict[tuple[str, str, str], list[int]] = {}
    for name, report in reports.items():
        for miss in report["misses"]:
            key = name, ", ".join(miss["causes"]), miss["why"]
            groups.setdefault(key, []).append(miss["unit"])
    click.echo()
    if not groups:
        has_units = any(report["units"]["total"] for report in reports.values())
        click.echo("no unit missed the cache" if has_units else "there were no units to look up")
        return
    first = 0 if named else 1
    rows = [(name, _ranges(units), *reason)[first:] for (name, *reason), units in groups.items()]
    print_table(("model", "units", "cause", "why they missed the cache")[first:], rows)
    if named and began_cold(reports.values()):
        click.echo("the cache was empty when the batch began")


def _ranges(numbers: list[int]) -> str:
    """Such as `0-3,7`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    return ",".join("-".join(map(str, run)) for run in runs)
