"""`graphpool.torch.compile`: a second face of a model, whose repeated blocks run compiled.

Dynamo keeps its traces by code object, and guards each on all that it read of the module. So blocks
that call through one function share a trace exactly when they would have been traced alike.
"""

import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from itertools import count
from typing import Any

import torch
from torch import nn

from graphpool.frontends.torch import versions
from graphpool.frontends.torch.blocks import find_blocks
from graphpool.frontends.torch.zeros import has_negative_zero

_numbers = count()
_REMEMBERED_CALLS = 10_000
"""Of a model, for backward passes that are still to come."""


class _Calls(dict[nn.Module, Callable[..., Any]]):
    """For one compiled model, the function that each of its blocks is passed to."""

    def __init__(self, recipe: object = None) -> None:
        self.recipe = recipe
        """What it was made from."""
        self.ran_a_block = False
        self._nodes: list[range] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        from graphpool.frontends.torch.private import dynamo

        if _thread.calls is self:
            yield
            return
        outer, _thread.calls, first = _thread.calls, self, dynamo.next_autograd_node()
        try:
            with dynamo.sharing_traces(len(self)):
                yield
        finally:
            _thread.calls = outer
            if nodes := range(first, dynamo.next_autograd_node()):
                self._nodes.append(nodes)
                del self._nodes[:-_REMEMBERED_CALLS]

    def made(self, node: int) -> bool:
        """Whether the autograd node of that number comes from a call of this model."""
        return any(node in nodes for nodes in reversed(self._nodes))


class _Thread(threading.local):
    calls: _Calls | None = None


_thread = _Thread()


class _Dispatch:
    """What calling a block does. Unless a compiled model calls it, that is what it always did."""

    def __init__(self, block: nn.Module) -> None:
        from graphpool.frontends.torch.private import dynamo

        self.owners: list[_Calls] = []
        self._eager = partial(dynamo.call_module, block)
        self._running_node = dynamo.running_autograd_node
        self._block = block

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._eager(*args, **kwargs)
        calls = _thread.calls
        # A checkpoint computes the block again, and must do that as it did the first time.
        if calls is None and (node := self._running_node()) is not None:
            for owner in self.owners:
                if owner.made(node):
                    with owner.in_use():
                        return self(*args, **kwargs)
        if calls is None or self._block not in calls:
            return self._eager(*args, **kwargs)
        calls.ran_a_block = True
        if has_negative_zero((args, kwargs), 2):
            return self._eager(*args, **kwargs)
        return calls[self._block](self._block, *args, **kwargs)


def compile_model(model: Any, keywords: dict[str, Any]) -> Any:
    # Importing it hooks into Dynamo, which a program that only attaches a model has not asked for.
    from graphpool.frontends.torch.backend import backend

    compile_ = partial(torch.compile, backend=backend, **keywords)
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        return compile_(model)
    calls = _block_calls(model, keywords) if versions.is_supported() else _Calls()
    original: Any = type(model)
    wholes = {"__call__": model, "forward": types.MethodType(original.forward, model)}
    methods = {
        name: _compiled_method(getattr(original, name), model, calls, compile_(whole))
        for name, whole in wholes.items()
    }

    # It shares the model's attributes, and so its parameters, its mode and its `state_dict`.
    methods["__reduce_ex__"] = lambda *_: (compile_model, (model, keywords))
    names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
    compiled = object.__new__(type(original)(original.__name__, (original,), methods | names))
    object.__setattr__(compiled, "__dict__", vars(model))
    return compiled


def _block_calls(model: nn.Module, keywords: dict[str, Any]) -> _Calls:
    """A model that is compiled again in the same way gets the same one, and so keeps its traces."""
    from graphpool.frontends.torch.backend import block_backend
    from graphpool.frontends.torch.private import dynamo

    @cache
    def function_for(_kind: object) -> Any:
        # Kinds that shared a code object would make Dynamo take their sizes for dynamic ones.
        code = dynamo.call_module.__code__.replace(co_name=f"call_block_{next(_numbers)}")
        function = types.FunctionType(code, dynamo.call_module.__globals__)
        return torch.compile(function, backend=block_backend, **keywords)

    kinds: dict[nn.Module, object] = {}
    dispatches = []
    for block, kind in find_blocks(model).items():
        if dynamo.get_call(block) is None:
            dynamo.set_call(block, _Dispatch(block))
        if isinstance(dispatch := dynamo.get_call(block), _Dispatch):  # Or the user compiled it.
            dispatches.append(dispatch)
            is_apart = any(has_negative_zero(vars(part), 3) for part in block.modules())
            kinds[block] = block if is_apart else kind
    recipe = kinds, keywords
    for earlier in dispatches[0].owners if dispatches else ():
        if earlier.recipe == recipe:
            return earlier
    calls = _Calls(recipe)
    calls.update((block, function_for(kind)) for block, kind in kinds.items())
    for dispatch in dispatches:
        dispatch.owners.append(calls)
    return calls


def _compiled_method(
    method: Callable[..., Any], model: nn.Module, calls: _Calls, whole: Callable[..., Any]
) -> Callable[..., Any]:
    """It runs the blocks compiled or, if the model calls none, `whole`."""

    @wraps(method)
    def compiled(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return method(self, *args, **kwargs)
        if calls:
            with calls.in_use():
                result = method(self, *args, **kwargs)
            if not calls.ran_a_block:  # The model uses their `forward`, or only their weights.
                calls.clear()
            return result
        if vars(self) is not vars(model):  # Another of this class, as a slice of a Sequential is.
            return method(self, *args, **kwargs)
        return whole(*args, **kwargs)

    return compiled
