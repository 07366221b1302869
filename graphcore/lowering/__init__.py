"""Lowering GE's control flow to labels and stream switches."""

from graphpool.graphcore.lowering.driver import lower

__all__ = ["lower"]
