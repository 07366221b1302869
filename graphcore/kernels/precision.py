"""Float results that do not depend on the CPU.

IEEE 754 fixes every bit of `+ - * /` and `sqrt`, but for the sign and payload of a NaN, so NaNs
are made uniform and sums are taken in one fixed order. It does not fix `exp` and its kin, whose
last bit varies with the SIMD path. Those are computed in float64 and rounded once to a narrower
type, which hides that bit unless the result lies within it of a tie (about 2 in a billion do).
"""

from collections.abc import Callable

import numpy as np

from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.tensors import Array

NARROW_FLOATS = frozenset({DType.FLOAT16, DType.FLOAT32})
BLOCK = 1 << 16
"""Elements widened at a time, so that a large weight is never held in float64."""


def rounded(fresh: Array, dtype: DType) -> Array:
    """A result as `dtype`, with uniform NaNs. It may be changed in place."""
    result = np.asarray(fresh, dtype.value)
    if result.dtype.kind == "f" and result.size and np.isnan(result.max()):
        result[np.isnan(result)] = np.nan
    return result


def in_float64(function: Callable[..., Array], dtype: DType, *arrays: Array) -> Array:
    """Apply an elementwise function in float64, block by block, and round once."""
    result = np.empty(np.broadcast_shapes(*(array.shape for array in arrays)), dtype.value)
    views = [np.broadcast_to(array, result.shape) for array in arrays]
    for start in range(0, result.size, BLOCK):
        block = slice(start, start + BLOCK)
        result.reshape(-1)[block] = function(*(view.flat[block].astype(float) for view in views))
    return rounded(result, dtype)


def folded(combine: np.ufunc, terms: Array) -> Array:
    """Combine along the last axis, which is not empty, as a balanced tree of a fixed form."""
    while (count := terms.shape[-1]) > 1:
        half = count // 2
        pairs = combine(terms[..., :half], terms[..., half : 2 * half])
        if count % 2:
            pairs[..., -1] = combine(pairs[..., -1], terms[..., -1])
        terms = pairs
    return terms[..., 0]


def extreme(values: Array) -> Array:
    """Floats whose squares, or sums of those, may overflow in a runtime though not in float64."""
    limit = float(np.finfo(np.promote_types(values.dtype, np.float32)).max)
    doubtful: Array = ~(np.square(values.astype(float)) < limit / max(values.size, 1))
    return doubtful
