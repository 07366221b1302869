"""Building a unit for a GPU, and moving it to another of the same model.

Inductor writes a GPU's index into its wrappers and its cache entries, but not into the binaries.
"""

import ast
import dataclasses
import io
import pickle
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from graphpool.frontends.torch.private.trimming import graphs_of, set_source

_BEFORE_AN_INDEX = (
    r"\btorch\.cuda\.(?:_DeviceGuard\(|set_device\(|default_generators\[)"
    r"|\bget_raw_stream\(|\btype='cuda', index=|\bcuda:"
)
_MAY_BE_AN_INDEX = r"(?i)(?:cuda|device|guard|stream|generators)\w*['\"]?\s*[(\[:=,]\s*(?:index=)?"


def unpickle_on(saved: bytes, built_on: int, gpu: int) -> Any:
    """AOTAutograd's result, as if it had been compiled for `gpu`."""
    result = _Unpickler(saved, gpu).load()
    if result.runtime_metadata.graphsafe_rng_state_index is not None:
        result.runtime_metadata.graphsafe_rng_state_index = gpu
    for graph in graphs_of(result):
        _move_graph(graph, built_on, gpu)
    return result


def moved_source(source: str, old: int, new: int) -> str:
    """Raises `ValueError` if it may name the GPU in a way that is not known here."""
    if old == new:
        return source
    source = re.sub(rf"({_BEFORE_AN_INDEX}){old}\b", rf"\g<1>{new}", source)
    code = re.sub(r"(?m)^\s*(#|tl\.device_assert).*", "", source)
    if left := re.search(rf"{_MAY_BE_AN_INDEX}{old}\b", code):
        raise ValueError(f"its code names the GPU that built it, in {left[0]!r}")
    return source


def gpus_used(result: Any) -> set[int]:
    return {index for graph in graphs_of(result) for index in graph.device_idxs}


def bundling_all_kernels() -> AbstractContextManager[Any]:
    """A newer Inductor saves only the fastest binary of a kernel. Loading needs them all, unless
    `keep_tuned_kernels` has found that one."""
    from torch._inductor.triton_bundler import TritonBundler

    return patch.object(TritonBundler, "put_winner", create=True)


def aligning_saved_tensors() -> AbstractContextManager[Any]:
    """A backward pass takes what was saved to be aligned, if the example was. A unit's examples all
    are, but its real inputs may be slices, so it must check those as the forward pass does."""
    from torch._inductor import compile_fx

    to_check = compile_fx.get_input_idxs_to_check
    return patch.object(compile_fx, "get_input_idxs_to_check", lambda xs, _static: to_check(xs, ()))


def keep_tuned_kernels(result: Any) -> None:
    """Leaves each kernel only the configuration that won here. Otherwise every rank would time them
    all again, and ranks that chose differently would round differently."""
    from torch._inductor.runtime.runtime_utils import triton_config_to_hashable as key_of
    from torch._inductor.runtime.triton_heuristics import check_autotune_cache

    for kernel in (entry.kernel for graph in graphs_of(result) for entry in _kernels(graph)):
        built = {key_of(compiled.config): compiled for compiled in kernel.compile_results}
        configs = [compiled.config for compiled in kernel.compile_results]
        best, *others = check_autotune_cache(configs, kernel.filename, kernel.inductor_meta)[0]
        if not others and key_of(best) in built:
            kernel.compile_results = [built[key_of(best)]]
            kernel.inductor_meta["dynamic_scale_rblock"] = False


class _Unpickler(pickle.Unpickler):
    """Puts each device and each constant on one GPU."""

    def __init__(self, saved: bytes, gpu: int) -> None:
        super().__init__(io.BytesIO(saved))
        self._gpu = gpu

    def find_class(self, module: str, name: str) -> Any:
        ours = {
            ("torch", "device"): self._device,
            ("torch.storage", "_load_from_bytes"): self._storage,
        }
        return ours.get((module, name)) or super().find_class(module, name)

    def _device(self, kind: str, *index: int) -> torch.device:
        return torch.device(kind, *([self._gpu] if kind == "cuda" and index else index))

    def _storage(self, data: bytes) -> Any:
        def place(storage: Any, location: str) -> Any:
            return storage.cuda(self._gpu) if location.startswith("cuda") else storage

        return torch.load(io.BytesIO(data), map_location=place, weights_only=False)


def _kernels(graph: Any) -> list[Any]:
    return list(graph._triton_bundle.static_autotuners) if graph._triton_bundle else []


def _move_graph(graph: Any, old: int, new: int) -> None:
    from torch._inductor.async_compile import CompiledTritonKernels

    # A built kernel is found by its source, which is a string in the wrapper.
    nodes = ast.walk(ast.parse(graph.source_code))
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    key = CompiledTritonKernels.key
    keys = {key(text): key(moved_source(text, old, new)) for text in texts}

    set_source(graph, moved_source(graph.source_code, old, new))
    graph.device_idxs = type(graph.device_idxs)(new for _ in graph.device_idxs)
    if bundle := graph._triton_bundle:
        graph._triton_bundle = dataclasses.replace(
            bundle,
            kernel_artifacts=[dataclasses.replace(a, device=new) for a in bundle.kernel_artifacts],
            static_autotuners=[
                dataclasses.replace(entry, cache_key=keys[entry.cache_key])
                for entry in bundle.static_autotuners
            ],
        )
    for entry in _kernels(graph):
        _move_kernel(entry.kernel, new)


def _move_kernel(kernel: Any, gpu: int) -> None:
    from torch._inductor.codecache import get_path

    kernel.device_props = kernel.device_props._replace(index=gpu)
    for meta in (kernel.triton_meta, *(each.compile_meta for each in kernel.compile_results)):
        meta["device"] = gpu
    # Tuning saves its result beside this file, which was in the builder's scratch folder.
    kernel.filename = get_path(Path(kernel.filename).stem, "py")[2]
    kernel.save_cache_hook = None
