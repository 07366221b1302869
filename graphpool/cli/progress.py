"""The progress bar, which is shown only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from graphpool.cli.common import printable
from graphpool.scheduler.home import OnProgress, Progress

_ACTIVITIES = {
    "queued": "waiting for a worker",
    "prepare": "splitting",
    "compile": "compiling units",
    "link": "linking",
    "reserve": "reserving addresses",
}


@contextmanager
def progress_bar(label: str) -> Iterator[OnProgress | None]:
    if not sys.stderr.isatty():
        yield None
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.fields[label]}", style="bold", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        task = display.add_task("reading", total=None, label=printable(label))

        def show(progress: Progress) -> None:
            activity = _ACTIVITIES[progress.stage]
            if progress.stage == "compile":
                activity += f" {progress.done}/{progress.total}"
            # One step is held back for the link and the export.
            total = progress.total + 1 if progress.total else None
            done = progress.done if progress.total else None
            display.update(task, description=activity, total=total, completed=done, refresh=True)

        yield show
