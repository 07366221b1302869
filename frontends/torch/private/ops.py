"""Where PyTorch keeps its operators."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import torch._functorch.autograd_function
import torch._functorch.predispatch
import torch._higher_order_ops.wrap

NATIVE_MODULES = {
    "torch": torch._C._VariableFunctions,
    "nn": torch._C._nn,
    "fft": torch._C._fft,
    "linalg": torch._C._linalg,
    "special": torch._C._special,
}
"""The Python bindings of ATen's operators."""

WITH_SUBGRAPHS = {
    "checkpoint": torch._higher_order_ops.wrap.tag_activation_checkpoint,
    "autograd_function": torch._functorch.autograd_function.autograd_function_apply,
}

EXPORTED_FUNCTIONS = {
    **{f"sym_{name}": getattr(torch, f"sym_{name}") for name in ("not", "ite", "sum", "sqrt")},
    **{
        f"higher_order.{name}": getattr(torch.ops.higher_order, name)
        for name in (
            *("cond", "while_loop", "map_impl", "scan", "associative_scan"),
            *("wrap_with_set_grad_enabled", "wrap_with_autocast"),
        )
    },
    **{
        f"vmap.{name}": getattr(torch._functorch.predispatch, name)
        for name in (
            *("lazy_load_decompositions", "_vmap_increment_nesting", "_vmap_decrement_nesting"),
            *("_add_batch_dim", "_remove_batch_dim"),
        )
    },
}
"""What `torch.export` leaves in a graph, besides operators and arithmetic."""


@contextmanager
def leaving_vmaps() -> Iterator[None]:
    """An exported graph that fails inside a `torch.vmap` would leave this thread inside it."""
    depth = torch._C._functorch.get_dynamic_layer_stack_depth()
    try:
        yield
    finally:
        torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)


@cache
def exported_names() -> frozenset[str]:
    """`namespace.name.overload` of each of PyTorch's own operators that an export may have."""
    import torch.ao.quantization.fx._decomposed

    names = torch._C._dispatch_get_all_op_names()
    own = "aten::", "prims::", "quantized_decomposed::"
    return frozenset(name.replace("::", ".") for name in names if name.startswith(own))


def aten_names() -> frozenset[str]:
    """`name.overload` of each operator that has kernels. `torch.ops.aten` has others too, which are
    TorchScript's, and can print or save."""
    names = torch._C._dispatch_get_all_op_names()
    return frozenset(name.removeprefix("aten::") for name in names if name.startswith("aten::"))


def operator_name(target: Any) -> str | None:
    """`namespace.name`, with `.overload` if it has one, for whatever is under `torch.ops`."""
    is_operator = isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return str(target) if is_operator else None


@cache
def is_pointwise(name: str) -> bool:
    """Whether ATen's operator of that name works on each element alone, and draws no numbers."""
    if not isinstance(packet := getattr(torch.ops.aten, name, None), torch._ops.OpOverloadPacket):
        return False
    tags = {tag for overload in packet.overloads() for tag in getattr(packet, overload).tags}
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def written_parameters(target: Any) -> frozenset[int | str]:
    """By position and by name, those that an operator's schema declares mutable."""
    name = getattr(target, "__name__", "")
    if any(getattr(module, name, None) is target for module in NATIVE_MODULES.values()):
        target = getattr(torch.ops.aten, name, None)
    return _written_parameters(target) if operator_name(target) else frozenset()


@cache
def _written_parameters(operator: Any) -> frozenset[int | str]:
    if isinstance(operator, torch._ops.OpOverloadPacket):
        overloads = (getattr(operator, name) for name in operator.overloads())
        return frozenset[int | str]().union(*map(_written_parameters, overloads))
    if not torch._C._dispatch_has_kernel(operator.name()):  # TorchScript's, which sorts a list.
        return frozenset()
    found: set[int | str] = set()
    for position, parameter in enumerate(operator._schema.arguments):
        if parameter.alias_info is not None and parameter.alias_info.is_write:
            found |= {parameter.name} if parameter.kwarg_only else {parameter.name, position}
    return frozenset(found)


def may_write(target: Any) -> bool:
    """Whether the schema of an operator under `torch.ops` lets it write to an argument."""
    if isinstance(target, torch._ops.OpOverloadPacket):
        return any(may_write(getattr(target, name)) for name in target.overloads())
    if isinstance(target, torch._ops.OpOverload):
        return bool(target._schema.is_mutable)
    return isinstance(target, torch._ops.HigherOrderOperator)
