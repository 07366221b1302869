"""The ranges that stand in for weights' bytes."""

import numpy as np
import pytest

from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.standard import onnx_op
from graphpool.graphcore.ir.tensors import Recipe, Weight
from graphpool.graphcore.weight_facts import UNBOUNDED, Range, WeightFacts, range_of_bytes


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.FLOAT32, DType.FLOAT64])
@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_a_range_holds_every_element_within_a_factor_of_two(dtype, shift):
    values = (np.random.default_rng(0).standard_normal(99) + shift).astype(dtype.value)
    low, high = range_of_bytes(dtype, values.tobytes())
    least, most = float(values.min()), float(values.max())
    assert least - abs(least) <= low <= least < most <= high <= most + abs(most)
    for special in (np.nan, -np.nan, np.inf, -np.inf):
        values[50] = special
        assert range_of_bytes(dtype, values.tobytes()) == UNBOUNDED


@pytest.mark.parametrize(
    ("op", "other", "finite"),
    [
        ("Mul", Range(-128, 128), True),
        ("Mul", Range(-512, 1), False),
        ("Div", Range(1, 2), True),
        ("Div", Range(0, 2), False),
        ("Add", UNBOUNDED, False),
        ("Pow", Range(1, 2), False),
    ],
)
def test_a_recipe_is_finite_only_if_its_operands_ranges_show_it(op, other, finite):
    operands = tuple(Weight(DType.FLOAT16, (4,), slot) for slot in range(2))
    result = Weight(DType.FLOAT16, (4,), Recipe(onnx_op(op, 17, 2), operands))
    assert WeightFacts([b"a", b"b"], [Range(-256, 256), other]).is_finite(result) == finite
