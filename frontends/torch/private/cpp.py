"""Inductor's C++ kernels: collecting, building and loading them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias
from unittest.mock import patch

from torch._inductor import config as inductor_config

Kernel: TypeAlias = Callable[..., None]
GetKernel: TypeAlias = Callable[[Sequence[str], str], Kernel]
"""From the C++ types of a kernel's arguments, and its source."""


def compiler() -> str:
    return str(inductor_config.cpp.cxx[-1])


def scratch_folder() -> Path:
    """One from which libraries may be loaded."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return Path(cache_dir())


@contextmanager
def vectors_checked_by(accepts: Callable[[list[str]], bool]) -> Iterator[None]:
    """`accepts` says whether the compiler knows some flags for vector instructions. Inductor's own
    check builds a library for each set of them, and starts a Python to load it."""
    from torch._inductor.cpu_vec_isa import VecISA

    with patch.object(
        VecISA, "check_build", lambda isa, _: accepts(isa.build_arch_flags().split())
    ):
        yield


def with_bindings(types: Sequence[str], source: str) -> str:
    """A kernel as the source of a Python module, whose name and only function are `kernel`."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache as Bindings

    with patch.object(Bindings, "load_async") as build:
        Bindings.load_pybinding_async(types, source)
    return str(build.call_args.args[0])


def build_library(source: str, threads: Executor) -> Callable[[], Path]:
    """Starts the compiler on a module like that. The result waits for it."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache as Bindings

    module = Bindings.load_async(source, submit_fn=threads.submit)
    return lambda: Path(module().__file__)


def load_kernel(library: Path, package: str, module: str) -> Kernel:
    """`package` must be another for each library."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache as Bindings

    with patch.object(Bindings, "entry_function", module):
        kernel: Kernel = Bindings._load_library_inner(str(library), package).kernel
    return kernel


@contextmanager
def kernels_from(get: GetKernel) -> Iterator[None]:
    from torch._inductor.async_compile import AsyncCompile

    with patch.object(AsyncCompile, "cpp_pybinding", staticmethod(get)):
        yield
