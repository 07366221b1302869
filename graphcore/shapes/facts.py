"""A fact is what holds of a value on every run that does not fail."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from graphpool.graphcore.interning import Interned
from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.tensors import Constant, Tensor
from graphpool.graphcore.shapes.dims import Dim

Container: TypeAlias = Literal["tensor", "sequence", "optional", "other"]
Shape: TypeAlias = tuple[Dim | None, ...]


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
