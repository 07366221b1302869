"""Symbolic sizes, fake tensors and the guards on them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo.source import LocalSource
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, guard_scalar


def expression(size: torch.SymInt) -> Any:
    """As sympy has it."""
    return size.node.expr


def hint(size: int | torch.SymInt) -> int:
    """Its value in the call that is being compiled."""
    return size if isinstance(size, int) else int(size.node.hint)


def is_at_least_two(symbol: torch.SymInt) -> bool:
    """Dynamo compiles apart for sizes of 0 and 1, but not for a plain integer argument."""
    return bool(symbol.node.shape_env.var_to_range[symbol.node.expr].lower >= 2)


def specialise(scalar: Any) -> bool | int | float:
    """Its present value. Dynamo compiles again for any other."""
    value: bool | int | float = guard_scalar(scalar)
    return float(scalar.node.hint) if isinstance(scalar, torch.SymFloat) else value  # Keeps -0.0.


def fake_mode() -> Any:
    """That of the compile in progress."""
    return TracingContext.get().fake_mode


@contextmanager
def new_compile() -> Iterator[None]:
    """Stands in for Dynamo, in a process where it is not running."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    vmap_depth = torch._C._functorch.get_dynamic_layer_stack_depth()
    try:
        with tracing(TracingContext(mode)):
            yield
    finally:  # A unit that fails inside `torch.vmap` must not leave the next one there.
        torch._C._functorch.pop_dynamic_layer_stack_and_undo_to_depth(vmap_depth)


def new_symbol(number: int, value: int, at_least_two: bool) -> torch.SymInt:
    shapes, source = fake_mode().shape_env, LocalSource(f"size{number}")
    create = shapes.create_symbol if at_least_two else shapes.create_unspecified_symbol
    symbol = create(value, source, dynamic_dim=DimDynamic.DYNAMIC)
    return shapes.create_symintnode(symbol, hint=value, source=source)


def guards_on(symbols: Sequence[torch.SymInt]) -> str:
    """All that this compile has assumed of them, as a Python expression."""
    return fake_mode().shape_env.produce_guards_expression(symbols) or "True"


def adopt_guards(guards: str, symbols: Sequence[torch.SymInt]) -> bool:
    """If they hold now, Dynamo checks them before each later call. Otherwise nothing changes."""
    shapes = fake_mode().shape_env
    if not shapes.evaluate_guards_expression(guards, list(map(hint, symbols))):
        return False
    return bool(shapes.evaluate_guards_expression(guards, symbols))
