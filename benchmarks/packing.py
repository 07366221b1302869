"""How tightly `graphpool.pack` packs MiniMalloc's hard cases, and two large generated ones.

Run `python -m benchmarks.packing`. It exits 1 if the geometric mean is over its target.
"""

import csv
import sys
import time
from pathlib import Path
from random import Random
from statistics import geometric_mean

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table

import graphpool
from benchmarks.tools import PROJECT
from graphpool.graphcore.memory.greedy import pack_greedily
from graphpool.graphcore.memory.packing import Buffer, extent, live_peak

CASES = PROJECT.parent / "shared" / "corpus" / "buffers"
CAPACITY = 1_048_576
TARGET = 1.15


def read_case(path: Path) -> list[Buffer]:
    with path.open(newline="") as file:
        return [Buffer(*(int(row[key]) for key in Buffer._fields)) for row in csv.DictReader(file)]


def generated(count: int, seed: int = 0) -> list[Buffer]:
    """One is born at each step. Most are short-lived, and sizes span three orders of magnitude."""
    random = Random(seed)
    lives = (random.randint(1, 400 if random.random() < 0.03 else 20) for _ in range(count))
    return [
        Buffer(step, step + life, 64 * int(2 ** (10 * random.random())))
        for step, life in enumerate(lives)
    ]


@click.command(context_settings={"show_default": True})
@click.option("--seconds", default=10.0, type=click.FloatRange(min=0), help="For each case.")
@click.option("--steps", type=click.IntRange(min=0), help="For each case, instead of seconds.")
def main(seconds: float, steps: int | None) -> None:
    """Pack each case, and print its size as a ratio to the live-bytes bound."""
    hard = {path.name[0]: read_case(path) for path in sorted(CASES.glob("*.csv"))}
    if not hard:
        raise click.UsageError("The cases are not in ../shared/corpus/buffers.")
    figures = "Buffers", "Bound", "Greedy / bound", "Packed", "/ bound", "CPU s"
    table = Table("Case", *(Column(name, justify="right") for name in figures), box=box.MARKDOWN)
    ratios, fitting = [], 0
    large = {f"generated {count:,}": generated(count) for count in (10_000, 100_000)}
    for name, buffers in (hard | large).items():
        click.echo(f"Packing {name}", err=True)
        started = time.process_time()
        offsets = graphpool.pack(buffers, seconds if steps is None else None, steps=steps)
        spent = time.process_time() - started
        bound, size = live_peak(buffers), extent(buffers, offsets)
        greedy = extent(buffers, pack_greedily(buffers))
        sizes = f"{bound:,}", f"{greedy / bound:.3f}", f"{size:,}", f"{size / bound:.3f}"
        table.add_row(name, f"{len(buffers):,}", *sizes, f"{spent:.1f}")
        if name in hard:
            ratios.append(size / bound)
            fitting += size <= CAPACITY
    Console(width=120, highlight=False).print(table)
    mean = geometric_mean(ratios)
    print(f"Geometric mean of the hard cases: {mean:.3f} (target: at most {TARGET})")
    print(f"Within {CAPACITY:,}: {fitting} of {len(hard)}")
    sys.exit(int(mean > TARGET))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.packing")
