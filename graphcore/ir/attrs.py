"""Attributes: an immutable mapping whose values are compared by type and bits."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphpool.graphcore.interning import intern

_SCALARS = frozenset({bool, int, float, str, bytes})


@dataclass(frozen=True, slots=True)
class EmptyList:
    """An empty list that remembers its item type, which file formats store.

    It reads as an empty sequence. A plain `()` is an empty list of ints.
    """

    item: str

    def __len__(self) -> int:
        return 0

    def __iter__(self) -> Iterator[Any]:
        return iter(())


@dataclass(frozen=True, slots=True)
class Withheld:
    """An attribute that stays with the submitter: learnt data, or of no use to any pass."""

    slot: int


class Attrs(Mapping[str, Any]):
    """Attributes, sorted by name. Interned, so `1`, `1.0` and `True`, or `0.0` and `-0.0`, differ.

    A value is a bool, int, float, str, bytes, `DType`, `Tensor`, `Weight`, `TensorDesc`, `Fact`,
    `Attrs`, `Withheld` or `EmptyList`, or a tuple of values. Lists become tuples, and numpy
    scalars and members of integer enums become plain numbers.
    """

    __slots__ = ("__weakref__", "_items")
    _items: dict[str, Any]

    def __new__(
        cls, items: Mapping[str, Any] | Iterable[tuple[str, Any]] = (), /, **named: Any
    ) -> Attrs:
        merged = dict(items, **named)
        candidate = super().__new__(cls)
        candidate._items = {name: _frozen(merged[name]) for name in sorted(merged)}
        key = tuple([(name, _strict_key(value)) for name, value in candidate._items.items()])
        return intern((cls, key), candidate)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"Attrs({self._items!r})"

    def __or__(self, changes: Mapping[str, Any]) -> Attrs:
        """A copy with `changes` added or overwritten."""
        return Attrs({**self._items, **changes})

    def get(self, name: str, default: Any = None) -> Any:
        return self._items.get(name, default)

    def without(self, *names: str) -> Attrs:
        """A copy that lacks `names`."""
        return Attrs(item for item in self._items.items() if item[0] not in names)


def _frozen(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, np.generic):
        return value.item()
    return int(value) if isinstance(value, int) else value


def _strict_key(value: Any) -> tuple[type, object]:
    kind = type(value)
    if kind is tuple:
        return kind, tuple(map(_strict_key, value))
    return kind, struct.pack("<d", value) if isinstance(value, float) else value


NO_ATTRS = Attrs()
