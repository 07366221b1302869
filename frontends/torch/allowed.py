"""The targets that a unit may call, and their names in it.

A worker traces a unit by calling them on fake tensors. So nothing may be here that touches a file,
runs a callback, imports a name or puts a message into generated code.
"""

import inspect
import math
import operator
from functools import cache
from typing import Any

import torch
from torch.fx import Node

from graphpool.frontends.torch.private import attention, dynamo, ops, vmap

SCALAR_FUNCTIONS = frozenset(
    [
        *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv),
        *(operator.mod, operator.pow, operator.neg, math.floor, math.ceil, math.trunc),
        *(torch.sym_max, torch.sym_min, torch.sym_float, torch.sym_int, torch.sym_sqrt),
    ]
)
TENSOR_ATTRIBUTES = frozenset(["T", "mT", "H", "mH", "real", "imag", "data"])
"""What `getattr` may ask for."""

_OPERATORS = """
    abs and_ eq ge getitem gt iadd iand ifloordiv ilshift imod imul invert ior ipow irshift isub
    itruediv ixor le lshift lt matmul ne not_ or_ pos rshift setitem xor
"""
_WITHOUT_AN_OPERATOR = """
    tensor as_tensor bfloat16 bool byte char cpu cuda double float half int long short new_tensor
    cfloat cdouble type new asarray numel nelement dim ndimension
    __getitem__ __setitem__ __invert__ __neg__ __abs__ __pow__ __rpow__ __rsub__ __rtruediv__
    __add__ __radd__ __sub__ __mul__ __rmul__ __truediv__ __floordiv__ __mod__ __matmul__
    __eq__ __ne__ __lt__ __le__ __gt__ __ge__
"""
_UNSAFE = "from_file", "_print", "_test", "_foobar", "_cufft"
_REFUSED = (
    *(*_UNSAFE, "_assert", "_functional_assert"),
    # These depend on an input's offset in its storage, which no key covers.
    *("as_strided", "storage_offset"),
)
"""Prefixes of the names of ATen operators."""
_AFFECT_OTHER_OPS = frozenset(
    [
        *("backward", "_backward", "grad", "requires_grad_", "retain_grad", "register_hook"),
        *("detach_", "set_", "set_data", "resize_", "resize_as_", "record_stream", "as_strided_"),
        *("t_", "transpose_", "squeeze_", "unsqueeze_", "swapaxes_", "swapdims_"),
        *("_make_dual", "_fw_primal", "_unpack_dual"),
    ]
)
"""They change what a tensor is, or work on autograd's graph, so their effect outlasts any cut."""


def name_of(target: Any) -> str | None:
    """None if a unit may not call it."""
    if isinstance(target, str):
        return f"method.{target}" if f"method.{target}" in _targets() else None
    if name := ops.operator_name(target):
        return name if target_named(name) is target else None
    return _names().get(id(target))


def target_named(name: str) -> Any:
    """None if there is none that is allowed."""
    namespace, _, rest = name.partition(".")
    if namespace == "aten" and rest.removesuffix(".default") in _aten():
        return operator.attrgetter(rest)(torch.ops.aten)
    if namespace == "exported":
        return _exported_target(rest)
    return _targets().get(name)


def _exported_target(name: str) -> Any:
    """An exported program is never cut, and its weights start at offset 0, so it may call more.
    Its assertions may too: the codec takes only plain words for a message."""
    if name.removesuffix(".default") in ops.exported_names():
        is_safe = not name.partition(".")[2].startswith(_UNSAFE)
        return operator.attrgetter(name)(torch.ops) if is_safe else None
    return ops.EXPORTED_FUNCTIONS.get(name)


def is_self_contained(node: Node) -> bool:
    """Whether all that the op does shows in its result and in the contents of its operands."""
    parts = describe(node.target).split(".")
    name = parts[1] if ops.operator_name(node.target) else parts[-1]
    return node.op in ("call_function", "call_method") and name not in _AFFECT_OTHER_OPS


def describe(target: Any) -> str:
    return ops.operator_name(target) or str(getattr(target, "__name__", target))


@cache
def _aten() -> frozenset[str]:
    """`name` and `name.overload`."""
    overloads = {name for name in ops.aten_names() if not name.startswith(_REFUSED)}
    names = overloads | {name.partition(".")[0] for name in overloads}
    return frozenset(name for name in names if name.partition(".")[0] not in _AFFECT_OTHER_OPS)


@cache
def _targets() -> dict[str, Any]:
    operators = _aten().union(_WITHOUT_AN_OPERATOR.split())
    found: dict[str, Any] = {f"method.{n}": n for n in dir(torch.Tensor) if n in operators}
    for prefix, module in ops.NATIVE_MODULES.items():
        found |= {f"{prefix}.{n}": getattr(module, n) for n in dir(module) if n in operators}
    for prefix, module in (
        ("functional", torch.nn.functional),
        ("torch.functional", torch.functional),
    ):
        for name, function in vars(module).items():
            # Some are made by a helper of TorchScript's, and only say where they are from.
            is_ours = inspect.isfunction(function) and function.__module__ == module.__name__
            if is_ours and not name.startswith(("_", "assert")):
                found[f"{prefix}.{name}"] = function
    found |= {f"operator.{name}": getattr(operator, name) for name in _OPERATORS.split()}
    found |= {f"scalar.{function.__name__}": function for function in SCALAR_FUNCTIONS}
    found |= {f"subgraphs.{name}": target for name, target in ops.WITH_SUBGRAPHS.items()}
    found |= {f"vmap.{function.__name__}": function for function in vmap.TARGETS}
    return found | {
        "getattr": getattr,
        "attention.kernel_named": attention.KERNEL_NAMED,
        "attention.enable_only": attention.ENABLE_ONLY,
        "set_grad_enabled": dynamo.SET_GRAD_ENABLED,
        "enter_autocast": dynamo.ENTER_AUTOCAST,
        "exit_autocast": dynamo.EXIT_AUTOCAST,
    }


@cache
def _names() -> dict[int, str]:
    """By identity, since a target need not be hashable. Of two names, the same one always wins."""
    return {id(target): name for name, target in sorted(_targets().items())}
