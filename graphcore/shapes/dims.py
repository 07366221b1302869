"""Symbolic dims."""

from typing import TypeAlias

Dim: TypeAlias = int
