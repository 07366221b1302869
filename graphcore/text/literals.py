"""Floats and tensor elements as text, in the shortest form that keeps every bit."""

import math
import struct

import numpy as np

from graphpool.graphcore.ir.dtypes import FLOATS, INTEGERS, DType
from graphpool.graphcore.ir.tensors import Tensor

_PLAIN_NAN = struct.pack("<d", math.nan)


def show_float(number: float) -> str:
    """Formats store most attributes in 32 bits, so `0.1f` stands for `0.10000000149011612`."""
    if math.isnan(number):
        bits = struct.pack("<d", number)
        return "nan" if bits == _PLAIN_NAN else f"nan({int.from_bytes(bits, 'little')})"
    with np.errstate(over="ignore"):
        single = f"{np.float32(number)!s}f"
    exact = repr(number)
    return single if len(single) < len(exact) and read_float(single) == number else exact


def read_float(text: str) -> float:
    if text.endswith("inf") or not text.endswith("f"):
        return float(text)
    with np.errstate(over="ignore"):
        return float(np.float32(text[:-1]))


def float_from_bits(bits: int) -> float:
    number: float = struct.unpack("<d", (bits % (1 << 64)).to_bytes(8, "little"))[0]
    return number


def show_elements(tensor: Tensor) -> list[str] | None:
    """The elements in row-major order; None if numbers would not give the same bytes back."""
    dtype = tensor.dtype
    if not has_literals(dtype) or tensor.nbytes != dtype.bytes_for(tensor.size):
        return None
    array = np.frombuffer(tensor.data, dtype.value)
    if dtype in INTEGERS:
        return list(map(str, array.tolist()))
    texts = [str(element).lower() for element in array]
    numbers = [text == "true" if dtype is DType.BOOL else float(text) for text in texts]
    return texts if pack_elements(dtype, numbers) == tensor.data else None


def has_literals(dtype: DType) -> bool:
    """Whether elements can be written as numbers. Those of other types are written as bytes."""
    return dtype in INTEGERS or dtype in FLOATS or dtype is DType.BOOL


def pack_elements(dtype: DType, numbers: list[float]) -> bytes:
    """Raises `OverflowError` for an integer that does not fit."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(numbers, dtype.value).tobytes()
