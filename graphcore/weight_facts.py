"""What a job knows of its weights without their bytes: a digest and a range of each.

These stay out of the units, so that retrained weights find the same units in the cache.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from blake3 import blake3

from graphpool.graphcore.ir.dtypes import FLOATS, DType
from graphpool.graphcore.ir.tensors import Constant, Recipe, Tensor


class Range(NamedTuple):
    """Every element lies within it. An infinite end also stands for NaN."""

    low: float
    high: float


UNBOUNDED = Range(-math.inf, math.inf)


def range_of_bytes(dtype: DType, data: bytes) -> Range:
    """Widened to powers of two, so that it gives no element away."""
    if dtype not in FLOATS or not data:
        return UNBOUNDED
    # Floats order as their bits do, within one sign, and numpy is far quicker on integers.
    views = (np.frombuffer(data, f"<{kind}{dtype.bits // 8}") for kind in "iu")
    extremes = [float(end.view(dtype.value)) for view in views for end in (view.min(), view.max())]
    if not all(map(math.isfinite, extremes)):
        return UNBOUNDED
    return Range(-_power_at_least(-min(extremes)), _power_at_least(max(extremes)))


def _power_at_least(number: float) -> float:
    exponent = math.frexp(number)[1]
    if number > 0:
        return 2.0**exponent if exponent < 1024 else math.inf
    return -(2.0 ** (exponent - 1)) if number else 0.0


class WeightFacts:
    def __init__(self, digests: Sequence[bytes], ranges: Sequence[Range]) -> None:
        self._digests = digests
        self._ranges = ranges

    def digest(self, constant: Constant) -> bytes:
        """Of a constant's bytes or, for a recipe, of its expression and its operands' digests."""
        if isinstance(constant, Tensor):
            return blake3(constant.data).digest()
        if isinstance(constant.source, int):
            return self._digests[constant.source]
        recipe, op = constant.source, constant.source.op
        operands = [
            item and (item.dtype.value, item.shape, self.digest(item)) for item in recipe.operands
        ]
        expression = ascii((op.kind, op.version, dict(op.attrs), recipe.output, operands))
        # A context of its own keeps a recipe from ever passing for stored bytes.
        return blake3(expression.encode(), derive_key_context="graphpool recipe 1").digest()

    def is_finite(self, constant: Constant) -> bool:
        """Whether it is certain to hold no infinity or NaN, and so is each step towards it."""
        return self._range(constant) != UNBOUNDED

    def _range(self, constant: Constant) -> Range:
        if constant.dtype not in FLOATS:
            return UNBOUNDED
        if isinstance(constant, Tensor):
            found = range_of_bytes(constant.dtype, constant.data)
        elif isinstance(constant.source, int):
            found = self._ranges[constant.source]
        else:
            found = self._range_of_recipe(constant.source)
        largest = float(np.finfo(constant.dtype.value).max)
        return found if -largest <= found.low <= found.high <= largest else UNBOUNDED

    def _range_of_recipe(self, recipe: Recipe) -> Range:
        op = recipe.op
        moves_first = op.traits.view or op.type in _MOVES_FIRST_OPERAND
        used = recipe.operands[:1] if moves_first else recipe.operands
        ranges = [self._range(operand) for operand in used if operand is not None]
        if UNBOUNDED in ranges:
            return UNBOUNDED
        if moves_first or op.type == "Concat":
            return _hull([end for found in ranges for end in found])
        if op.type == "Sqrt" and ranges[0].low >= 0:
            return Range(math.sqrt(ranges[0].low), math.sqrt(ranges[0].high))
        if op.type == "Div" and ranges[1].low <= 0 <= ranges[1].high:
            return UNBOUNDED
        if op.type in _ARITHMETIC:
            return _hull([_ARITHMETIC[op.type](*corner) for corner in product(*ranges)])
        return UNBOUNDED


def _hull(numbers: list[float]) -> Range:
    return Range(min(numbers), max(numbers))


_MOVES_FIRST_OPERAND = {"Cast", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose"}
_ARITHMETIC: dict[str, Callable[..., float]] = {
    "Add": lambda left, right: left + right,
    "Sub": lambda left, right: left - right,
    "Mul": lambda left, right: left * right,
    "Div": lambda left, right: left / right,
    "Neg": lambda operand: -operand,
}
