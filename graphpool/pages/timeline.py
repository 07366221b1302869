"""The tasks of each worker, against time."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from graphpool.pages.charts import Box, Chart, Tone
from graphpool.pages.wording import duration


class Span(NamedTuple):
    worker: str
    started: float
    ended: float
    name: str
    is_unit: bool
    model: str = ""


def timeline_chart(spans: Iterable[Span]) -> Chart | None:
    """A worker that ran several tasks at once has a lane for each."""
    ordered = sorted(spans, key=lambda span: (span.started, span.ended))
    if not ordered:
        return None
    workers: defaultdict[str, list[list[Span]]] = defaultdict(list)
    for span in ordered:
        lanes = workers[span.worker]
        free = next((lane for lane in lanes if lane[-1].ended <= span.started), None)
        if free is None:
            lanes.append([span])
        else:
            free.append(span)

    origin, row = ordered[0].started, 0
    boxes, labels = [], []
    for worker, lanes in workers.items():
        labels.append((row + 0.5, worker))
        for lane in lanes:
            boxes += [_box(span, origin, row) for span in lane]
            row += 1
    end = max(span.ended for span in ordered) - origin
    return Chart(boxes, end, row, "seconds", labels, rows=row)


def _box(span: Span, origin: float, row: int) -> Box:
    start, seconds = span.started - origin, span.ended - span.started
    name = f"{span.model}: {span.name}" if span.model else span.name
    detail = f"{duration(seconds)} on {span.worker}, from {duration(start)}"
    tone: Tone = "accent" if span.is_unit else "plain"
    return Box(start, row + 0.1, seconds, 0.8, tone, name, detail)
