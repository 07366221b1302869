"""Handing out unique names."""

from __future__ import annotations

from collections.abc import Iterable


class NamePool:
    """The names in use in one scope. A nested pool also avoids those of the pools around it."""

    def __init__(self, outer: NamePool | None = None) -> None:
        self._outer = outer
        self._taken: set[str] = set()
        self._next_suffix: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._taken or (self._outer is not None and name in self._outer)

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def claim(self, wanted: str, otherwise: str = "") -> str:
        """`wanted` if it is free, else `otherwise`, with a number added if need be."""
        name = wanted
        if not name or name in self:
            name = stem = otherwise or wanted
            while name in self:
                self._next_suffix[stem] = suffix = self._next_suffix.get(stem, 0) + 1
                name = f"{stem}_{suffix}"
        self._taken.add(name)
        return name
