"""Dynamo: what it leaves in a graph, and how it calls a backend."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache, wraps
from typing import Any

import torch
import torch._dynamo
from torch._subclasses.fake_tensor import FakeTensor

SET_GRAD_ENABLED = torch._C._set_grad_enabled
ENTER_AUTOCAST = torch.amp.autocast_mode._enter_autocast
EXIT_AUTOCAST = torch.amp.autocast_mode._exit_autocast
LOG_API_USAGE = torch._C._log_api_usage_once

CHECKPOINT_POLICY = "_checkpoint_context_fn"
"""In the `meta` of a checkpointed subgraph, if it is selective."""


def example(node: torch.fx.Node) -> Any:
    """The node's fake value, as it is at the end of the graph."""
    return node.meta.get("example_value")


def has_data_dependent_size(node: torch.fx.Node) -> bool:
    return bool(node.meta.get("unbacked_bindings"))


def is_plain(tensor: torch.Tensor) -> bool:
    """Not a subclass such as DTensor, nor a functorch wrapper."""
    return type(tensor) is FakeTensor


def is_dense(value: object) -> bool:
    """A plain tensor that is not sparse, and so has a storage."""
    return isinstance(value, torch.Tensor) and is_plain(value) and value.layout == torch.strided


def storage_of(tensor: torch.Tensor) -> int:
    """The same for tensors that share memory."""
    return int(tensor.untyped_storage()._cdata)


def was_written(tensor: torch.Tensor) -> bool:
    """Whether the graph writes to this fake tensor, or to another view of its base.

    It misses ops that leave the version as it is, such as most of `torch._foreach_*`.
    """
    return bool(tensor._version)


def is_module_state(node: torch.fx.Node) -> bool:
    """Whether an input is a module's parameter or buffer."""
    return "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())


def stock_inductor(mode: str | None, options: Mapping[str, Any]) -> Any:
    """The default backend. It checks its arguments, and has the resulting options as `config`."""
    return torch._TorchCompileInductorWrapper(mode, dict(options), None)


def is_control_flow(error: BaseException) -> bool:
    """Dynamo uses some exceptions to trace a frame again, or to skip it."""
    return isinstance(error, torch._dynamo.exc.RestartAnalysis | torch._dynamo.exc.SkipFrame)


@cache
def bypass_ddp_buckets(backend: Callable[..., Any]) -> None:
    """DDP cuts a graph by bucket size before a backend sees it, so that gradients can be reduced
    during the backward pass. Units allow that too, and cuts of DDP's would not follow layers."""
    from torch._dynamo.backends.distributed import DDPOptimizer

    split = DDPOptimizer.compile_fn

    @wraps(split)
    def compile_fn(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        wrapper = self.backend_compile_fn
        inner = getattr(wrapper, "_torchdynamo_orig_backend", wrapper)
        if getattr(inner, "compiler_fn", None) is backend:
            return wrapper(graph, inputs)
        return split(self, graph, inputs, **options)

    DDPOptimizer.compile_fn = compile_fn


def before_tracing(callback: Callable[[], None]) -> None:
    """For any backend's frames, until `torch.compiler.reset`."""
    torch._dynamo.on_compile_start(lambda _: callback())


def after_tracing(callback: Callable[[], None]) -> None:
    """Also after a trace that fails."""
    torch._dynamo.on_compile_end(lambda _: callback())


def sharing_traces(instances: int) -> AbstractContextManager[Any]:
    """Settings under which `instances` modules may share Dynamo's traces of one function."""
    config = torch._dynamo.config
    patch: AbstractContextManager[Any] = config.patch(
        # By default, a module with a hook would be given the trace of one without.
        skip_nnmodule_hook_guards=False,
        # Or a checkpoint that sets any Python variable, as transformers' do, would run eagerly.
        skip_fwd_side_effects_in_bwd_under_checkpoint=True,
        recompile_limit=config.recompile_limit * instances,
        accumulated_recompile_limit=config.accumulated_recompile_limit * instances,
    )
    return patch


def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """The module's hooks and `forward`, whatever `set_call` has set."""
    return module._call_impl(*args, **kwargs)


def get_call(module: torch.nn.Module) -> Any:
    return module._compiled_call_impl


def set_call(module: torch.nn.Module, call: Callable[..., Any]) -> None:
    """What calling the module does. A copy or a pickle of the module leaves it out."""
    module._compiled_call_impl = call


def next_autograd_node() -> int:
    """Each thread numbers the nodes that it makes, in order."""
    return int(torch.autograd._get_sequence_nr())


def running_autograd_node() -> int | None:
    """Its number, during a backward pass."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())
