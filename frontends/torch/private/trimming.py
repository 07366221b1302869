"""Leaving out of a saved unit what a rank should not be sent, or has no need to import."""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import torch

_LIGHTER_IMPORTS = {
    "from torch._inductor.select_algorithm import extern_kernels": "import torch as extern_kernels",
    "from torch._inductor.codegen.memory_planning import _align as align": (
        "from torch._inductor.utils import _align as align"
    ),
}
_MAY_NEED_THE_COMPILER = re.compile(
    r"\btorch\.ops\.(?!aten\.|inductor\._alloc_from_pool\b)\w+\."  # It defines some of those ops.
    r"|\b(?:inductor_ops|_quantized)\."
    r"|(?<!from )(?<!import )\btorch\._inductor\."
)


def graphs_of(result: Any) -> Iterator[Any]:
    """The forward graph of AOTAutograd's result, and the backward one if there is one."""
    for loadable in filter(None, (result.compiled_fw, result.compiled_bw)):
        yield loadable.result


def set_source(graph: Any, source: str) -> None:
    from torch._inductor.codecache import code_hash

    graph.source_code, graph.cache_key = source, code_hash(source)


def trim(result: Any) -> None:
    for graph in graphs_of(result):
        # This script for bug reports quotes environment variables, which may hold a password.
        graph.runnable_graph_str = ""
        graph.fx_kwargs.pop("get_decomp_fn", None)  # Unpickling it imports the compiler.
        set_source(graph, without_compiler_imports(graph.source_code))


def without_compiler_imports(source: str) -> str:
    """Generated code imports all of Inductor, mostly to reach functions such as `torch.mm`. That
    would be a third of a warm start."""
    from torch._inductor.select_algorithm import extern_kernels

    code = re.sub(r"(?m)^\s*#.*", "", source)  # Comments name the ops that a GPU's kernel fuses.
    called = set(re.findall(r"\bextern_kernels\.(\w+)", code))
    are_public = all(vars(extern_kernels).get(name, ()) is vars(torch).get(name) for name in called)
    if not are_public or _MAY_NEED_THE_COMPILER.search(code):
        return source
    return "\n".join(_LIGHTER_IMPORTS.get(line, line) for line in source.split("\n"))


def loading_without_compiler() -> AbstractContextManager[Any]:
    """PyTorch's loader also imports all of Inductor, to look for a hook of its own tests. What else
    is skipped here is mostly logging, so that loader is used whenever the logs are on."""
    from torch._inductor.codecache import FxGraphCache, output_code_log
    from torch._inductor.triton_bundler import TritonBundler
    from torch._logging._internal import trace_log

    def load(graph: Any, info: Any, constants: Any) -> tuple[Any, Any]:
        if graph._triton_bundle:
            TritonBundler.read_and_emit(graph._triton_bundle)
        graph.after_deserialization(constants)
        return graph, info

    is_tracing = trace_log.handlers and trace_log.isEnabledFor(logging.DEBUG)
    if is_tracing or output_code_log.isEnabledFor(logging.DEBUG):
        return nullcontext()
    return patch.object(FxGraphCache, "cache_hit_post_compile", staticmethod(load))
