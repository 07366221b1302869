"""A program as msgpack. Equal programs give equal bytes, and 1, 1.0 and True stay apart.
A GPU's index is left out, since ranks differ in it: a decoded program is on the current GPU.

Decoding evaluates nothing: a target is looked up among the allowed ones, and all else is a literal.
The same checks run in both directions, so what a submitter sends, a worker accepts.
"""

import keyword
import re
from functools import cache
from typing import Any

import torch

from graphpool.frontends.torch import allowed
from graphpool.frontends.torch.private import attention
from graphpool.frontends.torch.program import (
    Body,
    Formula,
    Input,
    Mode,
    Op,
    Program,
    Result,
    Symbol,
    TensorType,
    UnsupportedError,
)
from graphpool.graphcore.limits import MAX_NESTING, nested_too_deeply
from graphpool.proto.framing import damaged, pack, seal, unpack, unseal

KIND, VERSION = "torch program", 1

_SAFE_TEXT = re.compile(r"[\w ,.:>-]{0,200}", re.ASCII)
"""A mode, a device or an einsum equation. It cannot end a literal or a comment in any language."""
_ONE_GPU = re.compile(r"cuda:\d+")
_TENSOR_CLASS = re.compile(r"torch\.(cuda\.)?[A-Z]\w+Tensor", re.ASCII)
_KEYWORD = re.compile(r"[A-Za-z_]\w{0,63}", re.ASCII)
_REFERENCES: dict[str, type[Symbol | Input | Result]] = {
    "symbol": Symbol,
    "input": Input,
    "result": Result,
}
_TAGS = {kind: tag for tag, kind in _REFERENCES.items()}


def encode(program: Program) -> bytes:
    """Raises `UnsupportedError` for whatever may not travel."""
    inputs = [
        _encode((item.dtype, item.device, item.shape, item.strides, item.requires_grad))
        for item in program.inputs
    ]
    return seal(KIND, VERSION, pack((program.symbols, inputs, _encode(program.body))))


def decode(blob: bytes) -> Program:
    """Raises `BlobError`."""
    fields = unpack(KIND, unseal(KIND, VERSION, blob)[1])
    try:
        symbols, inputs, body = fields
        types = tuple(TensorType(*_decode(item, 0)) for item in inputs)
        program = Program(tuple(map(bool, symbols)), types, _decode(body, 0))
        if not isinstance(program.body, Body) or program.body.input_count != len(types):
            raise ValueError("its inputs are not those of its body")
    except (UnsupportedError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise damaged(KIND, str(error)) from error
    return program


def _encode(value: Any) -> Any:
    """Every array starts with a tag."""
    match value:
        case None | bool() | float():
            return value
        case int() if type(value) is int and -(1 << 63) <= value < 1 << 64:
            return value
        case str() if type(value) is str:
            return "cuda" if _ONE_GPU.fullmatch(value) else _checked_text(value)
        case Symbol(number) | Input(number) | Result(number):
            return _TAGS[type(value)], number
        case tuple() | list() if not hasattr(value, "_fields"):
            return "tuple" if isinstance(value, tuple) else "list", *map(_encode, value)
        case slice():
            return "slice", *map(_encode, (value.start, value.stop, value.step))
        case complex():
            return "complex", value.real, value.imag
        case torch.device():
            return "device", value.type
        case torch.dtype() | torch.layout() | torch.memory_format():
            return "constant", str(value)
        case _ if value is Ellipsis:
            return "constant", "..."
        case Formula(function, operands):
            return "formula", allowed.name_of(function), *map(_encode, operands)
        case Body(meta=meta) if meta:
            raise UnsupportedError("a selective checkpoint's policy is a Python function")
        case Body():
            return "body", value.input_count, _encode(value.outputs), *map(_encode_op, value.ops)
    raise UnsupportedError(f"an argument is a {type(value).__name__}")


def _encode_op(op: Op) -> Any:
    if (name := allowed.name_of(op.target)) is None:
        raise UnsupportedError(f"workers may not call {allowed.describe(op.target)}")
    _check_op(op)
    mode = op.mode and (op.mode.grad, op.mode.autocasts)
    args, kwargs = _without_gpu_numbers(op)
    return name, _encode(args), {k: _encode(v) for k, v in kwargs.items()}, _encode(mode)


def _without_gpu_numbers(op: Op) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """As in `device=rank` and `x.to(rank)`."""
    args, kwargs = op.args, op.kwargs
    if type(kwargs.get("device")) is int:
        kwargs = kwargs | {"device": "cuda"}
    if op.target in ("to", "cuda") and len(args) > 1 and type(args[1]) is int:
        args = args[0], "cuda", *args[2:]
    return args, kwargs


def _decode(item: Any, depth: int) -> Any:
    if depth > MAX_NESTING:
        raise ValueError(nested_too_deeply("arguments"))

    def all_of(items: Any) -> list[Any]:
        return [_decode(inner, depth + 1) for inner in items]

    match item:
        case None | bool() | int() | float():
            return item
        case str():
            return _checked_text(item)
        case (str(tag), int(number)) if tag in _REFERENCES and number >= 0:
            return _REFERENCES[tag](number)
        case ("tuple", *items):
            return tuple(all_of(items))
        case ("list", *items):
            return all_of(items)
        case ("slice", *bounds):
            return slice(*all_of(bounds))
        case ("complex", float(real), float(imaginary)):
            return complex(real, imaginary)
        case ("device", "cpu" | "cuda" as kind):
            return torch.device(kind)
        case ("constant", str(name)):
            return _constants()[name]
        case ("formula", str(name), *operands) if _target(name) in allowed.SCALAR_FUNCTIONS:
            return Formula(_target(name), tuple(all_of(operands)))
        case ("body", int(count), outputs, *ops) if 0 <= count <= 1 << 20:
            decoded = tuple(_decode_op(op, depth + 1) for op in ops)
            return Body(count, decoded, _decode(outputs, depth + 1))
    raise ValueError("it has an argument of no known kind")


def _decode_op(item: Any, depth: int) -> Op:
    name, args, kwargs, mode = item
    op = Op(
        _target(str(name)),
        tuple(_decode(args, depth)),
        {key: _decode(value, depth) for key, value in dict(kwargs).items()},
        None if mode is None else Mode(*_decode(mode, depth)),
    )
    _check_op(op)
    return op


def _target(name: str) -> Any:
    if (target := allowed.target_named(name)) is None:
        raise ValueError(f"it calls {name[:80]!r}, which is not allowed")
    return target


def _check_op(op: Op) -> None:
    """FX writes these into Python source as they are."""
    if not all(_KEYWORD.fullmatch(name) and not keyword.iskeyword(name) for name in op.kwargs):
        raise UnsupportedError("the name of a keyword argument is not a plain word")
    if op.target is getattr and not (len(op.args) == 2 and op.args[1] in allowed.TENSOR_ATTRIBUTES):
        raise UnsupportedError("workers may not read that attribute of a tensor")
    if op.target is attention.KERNEL_NAMED and not (op.args and op.args[0] in attention.NAMES):
        raise UnsupportedError("no attention kernel has that name")
    names = (item for item in (*op.args, *op.kwargs.values()) if isinstance(item, str))
    if op.target == "type" and not all(map(_TENSOR_CLASS.fullmatch, names)):
        raise UnsupportedError("`type` is given a name that is not one of a dense tensor class")
    has_receiver = op.args and isinstance(op.args[0], Input | Result)
    if (isinstance(op.target, str) or op.target is getattr) and not has_receiver:
        raise UnsupportedError("a method is called on a literal")


def _checked_text(text: str) -> str:
    if not _SAFE_TEXT.fullmatch(text):
        raise UnsupportedError("a string argument is not plain words")
    return text


@cache
def _constants() -> dict[str, Any]:
    kinds = torch.dtype, torch.layout, torch.memory_format
    found = {str(item): item for item in vars(torch).values() if isinstance(item, kinds)}
    return found | {"...": Ellipsis}
