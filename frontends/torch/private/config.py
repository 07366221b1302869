"""The options of Inductor and AOTAutograd, and other private state that reaches their code."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._functorch import config as autograd_config
from torch._inductor import config as inductor_config
from torch.utils._config_module import _UNSET_SENTINEL

_CONFIGS = {"inductor": inductor_config, "autograd": autograd_config}

_AHEAD_OF_TIME = {
    "inductor.fx_graph_cache": True,
    "inductor.fx_graph_remote_cache": False,
    "inductor.bundle_triton_into_fx_graph_cache": True,
    "inductor.triton.autotune_at_compile_time": True,
    "inductor.triton.cudagraphs": False,
    # AOTAutograd makes a result that can be saved only on the way into its cache.
    "autograd.enable_autograd_cache": True,
    "autograd.enable_remote_autograd_cache": False,
    "autograd.bundled_autograd_cache": True,
    "autograd.bypass_autograd_cache_key": True,
    "autograd.force_non_lazy_backward_lowering": True,
    # Stock PyTorch learns of `retain_graph` at the first backward pass, and compiles only then.
    "autograd.donated_buffer": False,
}
FIXED_OPTIONS = frozenset(_AHEAD_OF_TIME)
_MEMORY_BUDGET = "_region_activation_memory_budget"


def options() -> dict[str, Any]:
    """By names such as `inductor.cpp.threads`."""
    return {
        f"{owner}.{name}": value
        for owner, config in _CONFIGS.items()
        for name, value in config.get_config_copy().items()
    }


def initial_option(name: str) -> Any:
    """Its value before the program set any: PyTorch's default, or an environment variable's."""
    owner, _, name = name.partition(".")
    entry = _CONFIGS[owner]._config[name]
    values = entry.env_value_force, entry.env_value_default, entry.default
    return next(value for value in values if value is not _UNSET_SENTINEL)


@contextmanager
def with_options(values: Mapping[str, Any]) -> Iterator[None]:
    parts: dict[str, dict[str, Any]] = {owner: {} for owner in _CONFIGS}
    for name, value in values.items():
        owner, _, name = name.partition(".")
        parts[owner][name] = value
    with _patched(inductor_config, parts["inductor"]), _patched(autograd_config, parts["autograd"]):
        yield


def with_memory_budget_of(graph: torch.fx.GraphModule) -> AbstractContextManager[None]:
    """`region_activation_memory_budget` marks nodes, which do not travel. It holds for a whole
    graph, so it is the same as the option."""
    marks = (node.meta.get("custom") or {} for node in graph.graph.nodes)
    budgets = [mark[_MEMORY_BUDGET] for mark in marks if _MEMORY_BUDGET in mark]
    return with_options({"autograd.activation_memory_budget": min(budgets)} if budgets else {})


def compiles_saved_tensor_hooks() -> bool:
    """Whether the present hooks are FX graphs. AOTAutograd puts those into the code."""
    from torch._functorch._aot_autograd import utils

    return bool(utils.saved_tensors_hooks_are_inlineable(utils.top_saved_tensors_hooks()))


def attention_priority() -> str:
    """The order in which attention's kernels are tried, as `sdpa_kernel` sets it."""
    return " ".join(map(str, torch._C._get_sdp_priority_order()))


def set_attention_priority(order: str) -> None:
    torch._C._set_sdp_priority_order(list(map(int, order.split())))


def prefers_channels_last(patches: Mapping[str, Any]) -> bool:
    """For convolutions on a CPU. On a GPU it depends on their sizes."""
    is_free = patches.get("layout_optimization", inductor_config.layout_optimization)
    return bool(is_free and torch.backends.mkldnn.enabled and torch.backends.mkldnn.is_available())


@contextmanager
def ahead_of_time() -> Iterator[None]:
    caching = _patched(torch.compiler.config, {"force_disable_caches": False})
    with caching, with_options(_AHEAD_OF_TIME):
        yield


@contextmanager
def _patched(module: Any, values: Mapping[str, Any]) -> Iterator[None]:
    """Unlike `config.patch`, this also overrides an environment variable that forces a value."""
    with ExitStack() as stack:
        for entry in (module._config[name] for name in values):
            if entry.env_value_force is not _UNSET_SENTINEL:
                stack.enter_context(patch.object(entry, "env_value_force", _UNSET_SENTINEL))
        stack.enter_context(module.patch(dict(values)))
        yield
