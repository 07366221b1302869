"""The output descs of GE's ops, where they follow plainly from the inputs.

A rule gives None where they do not, and the user then sets them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from graphpool.graphcore.builder.operators import Operator
from graphpool.graphcore.builder.values import as_format
from graphpool.graphcore.errors import GraphError
from graphpool.graphcore.formats.ge.dtypes import FROM_RUNTIME
from graphpool.graphcore.ir.descs import UNKNOWN_DIM, UNKNOWN_RANK, TensorDesc
from graphpool.graphcore.ir.dtypes import INTEGERS, DType
from graphpool.graphcore.ir.layouts import Format

INT32_SCALAR = TensorDesc((), DType.INT32)

_LETTERED = {"NCHW", "NHWC", "HWCN", "CHWN", "NCDHW", "NDHWC", "DHWCN", "DHWNC"}
_UNBLOCKED = {Format.ND, *(Format[name] for name in _LETTERED)}
_BLOCK = 16


def operands(operator: Operator) -> list[TensorDesc]:
    """One output for each linked input."""
    return [operator.operand_desc(port.index) for port in operator.input_ports if port.source]


def first(operator: Operator) -> TensorDesc:
    return operator.operand_desc(0)


def broadcast(operator: Operator) -> TensorDesc | None:
    """Elementwise, on inputs of one dtype."""
    descs = operands(operator)
    if not descs:
        return None
    _require_one_dtype(descs)
    shape = _broadcast([desc.shape for desc in descs])
    return next((desc for desc in descs if desc.shape == shape), TensorDesc(shape, descs[0].dtype))


def comparison(operator: Operator) -> TensorDesc | None:
    desc = broadcast(operator)
    return desc and replace(desc, dtype=DType.BOOL)


def assigned(operator: Operator) -> TensorDesc:
    target, value = descs = operands(operator)
    _require_one_dtype(descs)
    are_known = min((0, *target.shape, *value.shape)) == 0
    if operator.attrs.get("validate_shape") and are_known and target.shape != value.shape:
        raise GraphError(f"it assigns a {list(value.shape)} to a {list(target.shape)}")
    return target


def cast(operator: Operator) -> TensorDesc:
    return replace(first(operator), dtype=_dtype(operator, "dst_type"))


def switched(operator: Operator) -> list[TensorDesc]:
    return [first(operator)] * 2


def merged(operator: Operator) -> list[TensorDesc] | None:
    known = (port for port in operator.input_ports if port.copied is not None)
    return next(([operator.operand_desc(port.index), INT32_SCALAR] for port in known), None)


def stated(operator: Operator) -> TensorDesc:
    """Of a `FileConstant`."""
    return TensorDesc(tuple(operator.attrs["shape"]), operator.attrs["dtype"])


def placed(operator: Operator) -> TensorDesc:
    """Of a `ConstPlaceHolder`."""
    attrs = operator.attrs
    stored = TensorDesc(tuple(attrs["storage_shape"]), attrs["dtype"], attrs["storage_format"])
    origin_shape, origin_format = tuple(attrs["origin_shape"]), attrs["origin_format"]
    return replace(stored, origin_shape=origin_shape, origin_format=origin_format)


def size(operator: Operator) -> TensorDesc:
    return TensorDesc((), _dtype(operator, "dtype"))


def shape_of(operator: Operator) -> TensorDesc:
    shape = first(operator).shape
    rank = UNKNOWN_DIM if shape == UNKNOWN_RANK else len(shape)
    return TensorDesc((rank,), _dtype(operator, "dtype"))


def lengths(operator: Operator) -> TensorDesc:
    return replace(first(operator), dtype=DType.INT32)


def filled(operator: Operator) -> TensorDesc | None:
    dims = _integers(operator, "dims")
    return None if dims is None else TensorDesc(dims, operator.operand_desc("value").dtype)


def drawn(operator: Operator) -> TensorDesc | None:
    shape = _integers(operator, "shape")
    return None if shape is None else TensorDesc(shape, operator.attrs["dtype"])


def product(operator: Operator) -> TensorDesc | None:
    """Of a `MatMul` or a `BatchMatMul`."""
    descs = operands(operator)[:2]
    _require_one_dtype(descs)
    if not all(map(_is_plain, descs)):
        return None
    shapes = []
    for desc, name in zip(descs, ("x1", "x2"), strict=True):
        if len(desc.shape) < 2:
            raise GraphError(f"{name} is {list(desc.shape)}, which is no matrix")
        *batch, rows, columns = desc.shape
        flipped = operator.attrs.get(f"transpose_{name}") or operator.attrs.get(f"adj_{name}")
        shapes.append((*batch, columns, rows) if flipped else desc.shape)
    left, right = shapes
    if left[-1] != right[-2] and min(left[-1], right[-2]) >= 0:
        raise GraphError(f"it cannot multiply {list(left)} by {list(right)}")
    return TensorDesc((*_broadcast([left[:-2], right[:-2]]), left[-2], right[-1]), descs[0].dtype)


def transposed(operator: Operator) -> TensorDesc | None:
    return _permuted(first(operator), _integers(operator, "perm"))


def permuted(operator: Operator) -> TensorDesc | None:
    """A `Permute`'s order may be short, and the other axes follow it."""
    desc, order = first(operator), operator.attrs["order"]
    return _permuted(
        desc, (*order, *(axis for axis in range(len(desc.shape)) if axis not in order))
    )


def reshaped(operator: Operator) -> TensorDesc | None:
    desc, shape = first(operator), _integers(operator, "shape")
    is_whole = (operator.attrs["axis"], operator.attrs["num_axes"]) == (0, -1)
    if shape is None or not is_whole or 0 in shape:
        return None
    if min(desc.shape, default=0) >= 0:
        count, given = math.prod(desc.shape), abs(math.prod(shape))
        fitted = tuple(count // given if dim == UNKNOWN_DIM else dim for dim in shape)
        if math.prod(fitted) != count or shape.count(UNKNOWN_DIM) > 1 or min((0, *fitted)) < 0:
            raise GraphError(f"{count} elements do not fit the shape {list(shape)}")
        shape = fitted
    return TensorDesc(shape, desc.dtype)


def reduced(operator: Operator) -> TensorDesc | None:
    desc, axes = first(operator), _integers(operator, "axes")
    if not axes or not _is_plain(desc):  # GE's releases differ on what no axes mean.
        return None
    gone = {_axis(axis, desc) for axis in axes}
    if operator.attrs["keep_dims"]:
        shape = [1 if axis in gone else dim for axis, dim in enumerate(desc.shape)]
    else:
        shape = [dim for axis, dim in enumerate(desc.shape) if axis not in gone]
    return TensorDesc(tuple(shape), desc.dtype)


def joined(operator: Operator) -> TensorDesc | None:
    descs, given = operands(operator)[:-1], _integers(operator, "concat_dim")
    if not descs or not given or not all(map(_is_plain, descs)):
        return None
    _require_one_dtype(descs)
    axis, shape = _axis(given[0], descs[0]), []
    for position, dims in enumerate(zip_longest(*(desc.shape for desc in descs))):
        known = {dim for dim in dims if dim != UNKNOWN_DIM}
        if None in known or (position != axis and len(known) > 1):
            raise GraphError(f"it cannot join {[list(desc.shape) for desc in descs]} on {axis}")
        shape.append(max(dims) if position != axis else -1 if -1 in dims else sum(dims))
    return replace(descs[0], shape=tuple(shape), origin_shape=None)


def converted(operator: Operator) -> TensorDesc | None:
    """Of a `TransData`: between plain layouts, into `NC1HWC0` or `FRACTAL_NZ`, and back."""
    desc, old, new = first(operator), operator.attrs["src_format"], operator.attrs["dst_format"]
    result = TensorDesc(desc.shape, desc.dtype, as_format(new), origin_format=as_format(new))
    if as_format(old) not in _UNBLOCKED:
        if desc.origin_shape is None or desc.origin_format != result.format:
            return None
        return replace(result, shape=desc.origin_shape)
    if min(desc.shape, default=-1) < 0:
        return None
    dims = dict(zip(old, desc.shape, strict=True)) if len(old) == len(desc.shape) else {}
    if old in _LETTERED and new in _LETTERED and dims.keys() == set(new):
        return replace(result, shape=tuple(dims[letter] for letter in new))
    lanes = 2 * _BLOCK if desc.dtype.bits == 8 else _BLOCK
    if new == "NC1HWC0" and dims.keys() == set("NCHW"):
        shape = [dims["N"], math.ceil(dims["C"] / lanes), dims["H"], dims["W"], lanes]
    elif new == "FRACTAL_NZ":
        *batch, rows, columns = (1, *desc.shape) if len(desc.shape) == 1 else desc.shape
        shape = [*batch, math.ceil(columns / lanes), math.ceil(rows / _BLOCK), _BLOCK, lanes]
    else:
        return None
    return replace(
        result, shape=tuple(shape), origin_shape=desc.shape, origin_format=as_format(old)
    )


def _is_plain(desc: TensorDesc) -> bool:
    return desc.format in _UNBLOCKED and desc.shape != UNKNOWN_RANK


def _permuted(desc: TensorDesc, order: Sequence[int] | None) -> TensorDesc | None:
    if order is None or desc.shape == UNKNOWN_RANK:
        return None
    axes = [_axis(axis, desc) for axis in order]
    if sorted(axes) != list(range(len(desc.shape))):
        raise GraphError(f"{list(order)} is not an order of the axes of {list(desc.shape)}")
    return TensorDesc(tuple(desc.shape[axis] for axis in axes), desc.dtype)


def _axis(axis: int, desc: TensorDesc) -> int:
    if not -len(desc.shape) <= axis < len(desc.shape):
        raise GraphError(f"the shape {list(desc.shape)} has no axis {axis}")
    return axis % len(desc.shape)


def _broadcast(shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    if UNKNOWN_RANK in shapes:
        return UNKNOWN_RANK
    result = []
    for dims in zip_longest(*map(reversed, shapes), fillvalue=1):
        sizes = set(dims) - {1, UNKNOWN_DIM}
        if len(sizes) > 1:
            raise GraphError(f"the shapes {list(map(list, shapes))} do not broadcast")
        result.append(sizes.pop() if sizes else min(dims))
    return tuple(reversed(result))


def _require_one_dtype(descs: list[TensorDesc]) -> None:
    dtypes = list(dict.fromkeys(desc.dtype for desc in descs))
    if len(dtypes) > 1:
        raise GraphError(f"its inputs are {' and '.join(dtypes)}: add a Cast")


def _dtype(operator: Operator, attribute: str) -> DType:
    number = operator.attrs[attribute]
    if number not in FROM_RUNTIME:
        raise GraphError(f"{attribute} is {number}, which is not one of GE's dtype numbers")
    return FROM_RUNTIME[number]


def _integers(operator: Operator, name: str) -> tuple[int, ...] | None:
    source = operator.input_ports.find(name).source
    if source is None or source.operator.op_type.name not in ("Const", "Constant"):
        return None
    value = source.operator.attrs["value"]
    if value.size and value.dtype not in INTEGERS:
        raise GraphError(f"{name} must be integers, not {value.dtype}")
    return tuple(value.array().reshape(-1).tolist())
