"""Inductor and AOTAutograd: compiling a graph ahead of time, and loading the result."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

from graphpool.frontends.torch.private import config, cpp, gpus, trimming


def import_compiler() -> None:
    """Loads what the first compile of a process otherwise would. It starts no thread, and
    not CUDA either, which no fork of this process could then use."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    with ExitStack() as stack:
        if torch.cuda._is_compiled():
            # Where NVML has no answer, as for a MIG device, PyTorch would ask the driver.
            count = int(bool(os.environ.get("CUDA_VISIBLE_DEVICES")))
            stack.enter_context(patch.object(torch._C, "_cuda_getDeviceCount", lambda: count))
        _import_compiler()


def _import_compiler() -> None:
    from torch._inductor.codegen.common import init_backend_registration
    from torch._inductor.fx_passes import joint_graph, post_grad

    for module in ("torch._inductor.compile_fx", "sympy.physics.units", "setuptools"):
        import_module(module)
    init_backend_registration()
    if not torch.cuda.is_available():  # Or tracing the patterns might start CUDA.
        with patch.object(torch.fx.interpreter, "tqdm"):  # Even a hidden bar has a thread.
            joint_graph.lazy_init(torch.device("cpu"))
            post_grad.lazy_init()


def source_version() -> str:
    return str(torch.version.git_version)[:12]


@contextmanager
def empty_caches() -> Iterator[None]:
    """In memory and on disk. What is written meanwhile is removed."""
    from torch._inductor.utils import fresh_cache

    with fresh_cache():
        yield


def compile_and_save(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], get: cpp.GetKernel
) -> bytes:
    """Forward and backward, with any Triton binaries. C++ kernels are left to `get`."""
    from torch._inductor.compile_fx import compile_fx

    with (
        config.ahead_of_time(),
        cpp.kernels_from(get),
        _saving_final_relus(),
        gpus.bundling_all_kernels(),
        gpus.aligning_saved_tensors(),
    ):
        result = compile_fx(graph, list(inputs)).serialize()
    result.runtime_metadata.bw_donated_idxs = []  # Or the loader's own option would decide.
    if len(used := gpus.gpus_used(result)) > 1:
        raise ValueError("it names a GPU by its index, so it cannot move to another")
    if used:
        gpus.keep_tuned_kernels(result)
    trimming.trim(result)
    return pickle.dumps(result)


def load(
    saved: bytes, get: cpp.GetKernel, built_on: int | None = None, gpu: int | None = None
) -> Callable[..., Sequence[Any]]:
    """This runs code from `saved`. If that is for the GPU `built_on`, it is moved to `gpu`."""
    from torch._functorch._aot_autograd.aot_autograd_result import deserialize_bundled_cache_entry

    from graphpool.frontends.torch.private.runtime import direct_call, is_plain

    if built_on is None or gpu is None:
        result = pickle.loads(saved)
    else:
        result = gpus.unpickle_on(saved, built_on, gpu)
    is_direct = is_plain(result)
    # The general wrappers use modules of the compiler without importing them.
    loader = trimming.loading_without_compiler() if is_direct else nullcontext()
    with config.ahead_of_time(), cpp.kernels_from(get), loader:
        function: Callable[..., Sequence[Any]] = deserialize_bundled_cache_entry(result)
    return direct_call(result) if is_direct else function


def _saving_final_relus() -> AbstractContextManager[Any]:
    """The next layer keeps a unit's result for its own backward pass, so saving it costs nothing.
    Not knowing that, the partitioner would store a mask of the ReLU as well.

    Other results are left alone: eager mode may not save them, so a caller may write to them. So
    are images that are not channels-last, of which the next layer keeps a transposed copy instead.
    """
    from torch._functorch import partitioners
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    size_of = partitioners._size_of

    def cost_of(node: torch.fx.Node) -> Any:
        is_result = any(user.op == "output" for user in node.users)
        if is_result and node.target is torch.ops.aten.relu.default:
            strides = node.meta["val"].stride()
            if len(strides) != 4 or statically_known_true(strides[1] == 1):
                return 1
        return size_of(node)

    return patch.object(partitioners, "_size_of", cost_of)
