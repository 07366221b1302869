"""A fact is what holds of a value on every run that does not fail."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from graphpool.graphcore.interning import Interned
from graphpool.graphcore.ir.dtypes import INTEGERS, DType
from graphpool.graphcore.ir.tensors import Constant, Tensor
from graphpool.graphcore.shapes.dims import Dim, Expr, is_positive, substitute, symbols_of

Container: TypeAlias = Literal["tensor", "sequence", "optional", "other"]
Shape: TypeAlias = tuple[Dim | None, ...]

MAX_ELEMENTS = 64
"""The most elements that `symbolic` holds, and the most that `items` does."""


@dataclass(frozen=True, eq=False)
class Fact(metaclass=Interned):
    """Whatever is None is unknown. Two known dims that are equal are the same size at run time."""

    dtype: DType | None = None
    shape: Shape | None = None
    value: Tensor | None = None
    """The contents, when they are the same on every run."""
    symbolic: tuple[Dim | None, ...] | None = None
    """The elements of a small integer or bool tensor that has no `value`, in row-major order."""
    container: Container = "tensor"
    """For anything but a tensor, the fields above are None. `other` is a map, or not known."""
    element: Fact | None = None
    """What holds of every item of a sequence, or of the content of an optional."""
    items: tuple[Fact, ...] | None = None
    """The items of a sequence whose length is known."""

    @classmethod
    def of(cls, constant: Constant) -> Fact:
        value = constant if isinstance(constant, Tensor) else None
        return cls(constant.dtype, constant.shape, value)

    @classmethod
    def of_elements(
        cls, dtype: DType, shape: tuple[int, ...], elements: Sequence[Dim | None]
    ) -> Fact:
        """The one form for an integer or bool tensor: a `value` if every element is a number."""
        known = tuple(item if _fits(item, dtype) else None for item in elements)
        numbers = [item for item in known if isinstance(item, int)]
        if len(numbers) == len(known):
            return cls(dtype, shape, Tensor(dtype, shape, np.array(numbers, dtype.value).tobytes()))
        return cls(dtype, shape, symbolic=known if known.count(None) < len(known) else None)

    @property
    def elements(self) -> tuple[Dim | None, ...] | None:
        """The elements of a small integer or bool tensor, from `value` or `symbolic`."""
        value = self.value
        if value is None:
            return self.symbolic
        if value.size > MAX_ELEMENTS or not (value.dtype in INTEGERS or value.dtype is DType.BOOL):
            return None
        return tuple(map(int, np.frombuffer(value.data, value.dtype.value).tolist()))

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every dim is a number."""
        if self.shape is None:
            return None
        numbers = tuple(dim for dim in self.shape if isinstance(dim, int))
        return numbers if len(numbers) == len(self.shape) else None


UNKNOWN = Fact(container="other")


def _fits(element: Dim | None, dtype: DType) -> bool:
    if not isinstance(element, int):
        return True
    if dtype is DType.BOOL:
        return element in (0, 1)
    limits = np.iinfo(dtype.value)
    return limits.min <= element <= limits.max


def has_elements(shape: Shape | None) -> bool:
    """True only if it is proven."""
    return shape is not None and all(map(is_positive, shape))


def symbols_in(fact: Fact) -> tuple[int, ...]:
    """Each symbol once, in order of first appearance."""
    return tuple(dict.fromkeys(number for dim in _exprs(fact) for number in symbols_of(dim)))


def _exprs(fact: Fact) -> Iterator[Expr]:
    for dims in (fact.shape, fact.symbolic):
        yield from (dim for dim in dims or () if isinstance(dim, Expr))
    for inner in (fact.element, *(fact.items or ())):
        if inner is not None:
            yield from _exprs(inner)


def substitute_in(fact: Fact, mapping: Mapping[int, Dim]) -> Fact:
    """Replace the symbols in `mapping`, all at once."""
    return map_exprs(fact, lambda expr: substitute(expr, mapping))


def map_exprs(fact: Fact, change: Callable[[Expr], Dim | None]) -> Fact:
    """Apply `change` to each symbolic dim and element, in the items of containers too."""
    if next(_exprs(fact), None) is None:
        return fact
    if fact.container != "tensor":
        element = fact.element and map_exprs(fact.element, change)
        items = fact.items and tuple(map_exprs(item, change) for item in fact.items)
        return replace(fact, element=element, items=items)

    def changed(dims: Shape | None) -> Shape | None:
        return dims and tuple(change(dim) if isinstance(dim, Expr) else dim for dim in dims)

    shape, elements = fact.static_shape, changed(fact.symbolic)
    if elements is not None and shape is not None and fact.dtype is not None:
        return Fact.of_elements(fact.dtype, shape, elements)
    return Fact(fact.dtype, changed(fact.shape))


def join(left: Fact, right: Fact) -> Fact:
    """What holds of a value of which either fact holds."""
    if left is right:
        return left
    if left.container != right.container:
        return UNKNOWN
    if left.container != "tensor":
        element = left.element and right.element and join(left.element, right.element)
        if () in (left.items, right.items):  # Anything holds of the items of an empty sequence.
            element = right.element if left.items == () else left.element
        items = None
        if left.items is not None and right.items is not None:
            same_length = len(left.items) == len(right.items)
            items = tuple(map(join, left.items, right.items)) if same_length else None
        return Fact(container=left.container, element=element, items=items)
    joined = Fact(
        left.dtype if left.dtype is right.dtype else None, _agreed(left.shape, right.shape)
    )
    shape, elements = joined.static_shape, _agreed(left.elements, right.elements)
    if elements is None or shape is None or joined.dtype is None:
        return joined
    return Fact.of_elements(joined.dtype, shape, elements)


def _agreed(left: Shape | None, right: Shape | None) -> Shape | None:
    if left is None or right is None or len(left) != len(right):
        return None
    return tuple(a if a == b else None for a, b in zip(left, right, strict=True))
