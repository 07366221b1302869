"""What can be said of this machine without importing PyTorch."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

COMPILER = "compiler=c++"


def cpp_runtime() -> str:
    """The one that this process has loaded, which is what a kernel will be linked with."""
    with suppress(OSError):
        if found := re.search(rb"libstdc\+\+\.so\.([\d.]+)", Path("/proc/self/maps").read_bytes()):
            return found[1].decode()
    return "system"


def usable_cpus() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def word(name: str, *parts: object) -> str:
    """A requirement, or a capability."""
    return f"{name}={re.sub(r'[^!-~]', '_', '/'.join(map(str, parts)))}"
