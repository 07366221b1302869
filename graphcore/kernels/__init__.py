"""Numpy kernels that fold ONNX ops on constants.

A kernel declines whatever runtimes may disagree on, and its result does not depend on the CPU
(`precision.py` says how).
"""

from collections.abc import Sequence

import numpy as np

from graphpool.graphcore.ir.descs import OpDesc
from graphpool.graphcore.ir.tensors import Array, Tensor, Weight
from graphpool.graphcore.kernels import (  # noqa: F401  Importing registers their kernels.
    activations,
    arithmetic,
    casts,
    functions,
    generators,
    indexing,
    layout,
    products,
    reductions,
)
from graphpool.graphcore.kernels.operands import Operand
from graphpool.graphcore.kernels.registry import KERNELS, Compute, prepare

__all__ = ["can_defer", "evaluate", "run"]

# Ours, numpy's for shapes that do not fit, and Python's for a missing or mistyped attribute.
_REFUSALS = (ValueError, TypeError, LookupError, ArithmeticError)


def evaluate(desc: OpDesc, operands: Sequence[Tensor | None]) -> tuple[Tensor, ...] | None:
    """The op's outputs, or None if it has no kernel or no one result for these operands.

    An omitted optional input is None. The caller checks the size of the result beforehand.
    """
    compute = _try_prepare(desc, operands)
    if compute is None:
        return None
    try:
        return tuple(map(Tensor.of, _outputs(compute)))
    except _REFUSALS:
        return None


def can_defer(desc: OpDesc, operands: Sequence[Tensor | Weight | None]) -> bool:
    """Whether `run` will succeed whatever bytes the weights hold. Nothing is computed."""
    return _try_prepare(desc, operands) is not None


def run(desc: OpDesc, operands: Sequence[Array | None]) -> tuple[Array, ...]:
    """The outputs of an op that `can_defer` accepted. They may be views of the operands."""
    wrapped = [None if array is None else Operand.of_array(array) for array in operands]
    with np.errstate(all="ignore"):
        return _outputs(prepare(desc, wrapped))


def _try_prepare(desc: OpDesc, operands: Sequence[Tensor | Weight | None]) -> Compute | None:
    if desc.kind not in KERNELS:
        return None
    try:
        wrapped = [None if operand is None else Operand.of(operand) for operand in operands]
        with np.errstate(all="ignore"):
            return prepare(desc, wrapped)
    except _REFUSALS:
        return None


def _outputs(compute: Compute) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):
        result = compute()
    return tuple(map(np.asarray, result if isinstance(result, list) else [result]))
