"""The text form of a graph. `from_text(to_text(graph))` is strictly equal to `graph`."""

from graphpool.graphcore.text.parser import from_text
from graphpool.graphcore.text.printer import to_text

__all__ = ["from_text", "to_text"]
