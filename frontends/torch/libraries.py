"""A unit's C++ kernels, built into a few libraries, and loaded from those with no compiler.

Inductor builds one library for each kernel. Nearly all of that time goes on reading the same
headers, so here many kernels share a source file, each in a namespace of its own.
"""

import re
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from graphpool.frontends.torch.messages import Build
from graphpool.frontends.torch.private import cpp
from graphpool.proto.framing import digest, pack
from graphpool.scheduler.builds.local_store import Built

_KERNELS_PER_LIBRARY = 12
_FOR_THE_TOP = re.compile(r"^\s*#\s*(?:include\b|define PY_SSIZE_T_CLEAN).*$", re.MULTILINE)


class Kernels:
    """Collects the kernels of a compile, which never runs them."""

    def __init__(self) -> None:
        self._sources: dict[str, str] = {}

    def add(self, types: Sequence[str], source: str) -> cpp.Kernel:
        self._sources[_name(types, source)] = cpp.with_bindings(types, source)
        return _not_built

    def build(self, folder: Path, guards: str, gpu: int | None) -> Build:
        names = list(self._sources)
        count = -(-len(names) // _KERNELS_PER_LIBRARY)
        groups = [names[number::count] for number in range(count)]
        libraries = tuple(f"kernels{number}.so" for number in range(count))
        with ThreadPoolExecutor() as threads:
            builds = [cpp.build_library(self._joined(group), threads) for group in groups]
            for library, wait in zip(libraries, builds, strict=True):
                shutil.copyfile(wait(), folder / library)
        kernels = {
            name: (number, _module(position))
            for number, group in enumerate(groups)
            for position, name in enumerate(group)
        }
        return Build(guards=guards, libraries=libraries, kernels=kernels, gpu=gpu)

    def _joined(self, names: list[str]) -> str:
        top: dict[str, None] = {}
        parts = []
        for position, name in enumerate(names):
            source = self._sources[name]
            top |= dict.fromkeys(line.strip() for line in _FOR_THE_TOP.findall(source))
            parts += [
                f"#define kernel kernel_{position}",
                f"#define PyInit_kernel PyInit_{_module(position)}",
                f"namespace module_{position} {{{_FOR_THE_TOP.sub('', source)}}}",
                "#undef kernel",
                "#undef PyInit_kernel",
            ]
        return "\n".join([*top, *parts, ""])


def load_kernels(built: Built, build: Build) -> cpp.GetKernel:
    digests = {file.name: file.digest for file in built.artifact.files}
    # A copy on this host's own disk: a library that is deleted from NFS crashes those who use it.
    with tempfile.TemporaryDirectory(dir=cpp.scratch_folder()) as scratch:
        paths = [Path(scratch, f"{digests[library]}.so") for library in build.libraries]
        for library, path in zip(build.libraries, paths, strict=True):
            shutil.copyfile(built.folder / library, path)
        kernels = {
            name: cpp.load_kernel(paths[number], f"graphpool_{paths[number].stem}", module)
            for name, (number, module) in build.kernels.items()
        }
    return lambda types, source: kernels[_name(types, source)]


def _module(position: int) -> str:
    """Inductor checks a library by loading its module `kernel`."""
    return f"kernel{position or ''}"


def _name(types: Sequence[str], source: str) -> str:
    return digest(pack((list(types), source)))


def _not_built(*_: object) -> None:
    raise RuntimeError("Inductor ran a kernel while it compiled")
