"""What a machine must have in common with another to load its binaries, and what it can build."""

import platform
import subprocess
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import torch

from graphpool.frontends.torch.host import COMPILER, cpp_runtime, word
from graphpool.frontends.torch.private import cpp, inductor
from graphpool.frontends.torch.settings import other_options_digest
from graphpool.proto.framing import digest


def requirements(gpu: int | None) -> list[str]:
    return [*_platform(), COMPILER, *([] if gpu is None else gpu_words(gpu))]


@cache
def capabilities() -> frozenset[str]:
    gpus = (one for index in range(torch.cuda.device_count()) for one in gpu_words(index))
    return frozenset([*_platform(), *([COMPILER] if compiler_takes([]) else []), *gpus])


def gpu_model(index: int) -> str:
    """Kernels are tuned to the number of multiprocessors, which MIG divides."""
    gpu = torch.cuda.get_device_properties(index)
    return word("cuda", f"sm_{gpu.major}{gpu.minor}", gpu.name, gpu.multi_processor_count)


def use_gpu(model: str, preferred: int) -> int:
    """Makes one of that model the current device, and returns its index."""
    found = [index for index in range(torch.cuda.device_count()) if gpu_model(index) == model]
    torch.cuda.set_device(index := preferred if preferred in found else found[0])
    return index


def compiler_takes(flags: list[str]) -> bool:
    command = [cpp.compiler(), *flags, "-fsyntax-only", "-x", "c++", "-"]
    with suppress(OSError):
        return subprocess.run(command, input=b"", capture_output=True, check=False).returncode == 0
    return False


@cache
def _platform() -> list[str]:
    return [
        word("torch", torch.__version__, inductor.source_version()),
        word("python", sysconfig.get_config_var("SOABI")),
        word("cpu", platform.machine(), torch.backends.cpu.get_cpu_capability(), _cpu_features()),
        word("libc", *platform.libc_ver()),
        word("libstdc++", cpp_runtime()),
        word("inductor.options", other_options_digest()),
    ]


def gpu_words(index: int) -> list[str]:
    words = [gpu_model(index)]
    with suppress(PackageNotFoundError):
        words.append(word("triton", version("triton")))
    return words


def _cpu_features() -> str:
    """Kernels are built with `-march=native`."""
    features = sorted(name for name, has in torch.cpu.get_capabilities().items() if has is True)
    return digest(" ".join(features).encode())[:8]
