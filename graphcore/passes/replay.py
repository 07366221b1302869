"""Running passes on text IR: for a dumped unit, and for a pass's tests."""

from collections.abc import Sequence

from graphpool.graphcore.ir.verify import verify
from graphpool.graphcore.passes.base import Pass
from graphpool.graphcore.passes.manager import run_passes
from graphpool.graphcore.text import from_text, to_text


def replay(text: str, passes: Sequence[Pass]) -> str:
    """The text of the graph after `passes`. It is verified after every edit."""
    graph = from_text(text)
    verify(graph)
    run_passes(graph, passes, check=True)
    return to_text(graph)
