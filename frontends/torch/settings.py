"""Whatever decides a unit's code besides its program: PyTorch's global state and its options."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias

import torch

from graphpool.frontends.torch.private import config
from graphpool.frontends.torch.program import UnsupportedError
from graphpool.graphcore.errors import InputError
from graphpool.proto.envelope import Record
from graphpool.proto.framing import digest

Setting: TypeAlias = bool | int | float | str | None

_OF_THE_MACHINE = re.compile(
    r"""inductor\.(
        _save_config_ignore | _cache_config_.* | (trace|aot_inductor|cutlass|rocm|xpu|halide)\..*
        | cpp\.(cxx|vec_isa_ok) | compile_threads | .*worker_.* | .*_dir | .*_path
        | .*(remote|local|autotune)_cache.* | cpp_cache_precompile_headers | debug | log_tlparse
        | (disable|verbose)_progress | quiesce_.*
    ) | autograd\.(_save_config_ignore | .*_dir | .*cache.* | torch_compile_graph_format)""",
    re.VERBOSE,
)
"""Options that name programs and places, or do not reach the code. They stay out of the key, and a
job can never set them."""
_WORD_OPTIONS = re.compile(
    r"inductor\.(max_autotune_\w*(backends|search_space)|memory_pool|\w+\.descriptive_names)"
    r"|autograd\.(backward_pass_autocast|activation_memory_budget_(solver|runtime_estimator))"
)
"""The options with text that a job may set. Others could name a flag for a compiler."""
_WORDS = re.compile(r"[\w, ]*", re.ASCII)
_ONLY_IN_PROCESS = {
    "inductor.freezing": "freezing needs the weights, which stay with the submitter",
    "inductor.cpp_wrapper": "a C++ wrapper would have to be built where it is loaded",
    "inductor.fx_wrapper": "an FX wrapper cannot be saved",
}
_DEVICES = ("cpu", "cuda")
_BACKEND_FLAGS = (
    *("mkldnn.enabled", "mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision"),
    *("cudnn.enabled", "cudnn.deterministic", "cudnn.conv.fp32_precision"),
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
)
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")


class Settings(Record):
    grad: bool
    autocast: dict[str, str]
    """The dtype for each kind of device where it is on."""
    default_dtype: str
    deterministic: tuple[bool, bool, bool]
    """Whether it is on, only warns, and fills new memory."""
    tf32: bool
    threads: int
    flags: dict[str, Setting]
    options: dict[str, Setting]


def current_settings(patches: Mapping[str, Any], uses_cuda: bool) -> Settings:
    """`patches` are the Inductor options of this compile. Raises `UnsupportedError`."""
    options = config.options() | {f"inductor.{name}": value for name, value in patches.items()}
    if uses_cuda and options["inductor.triton.cudagraphs"]:
        raise UnsupportedError("a CUDA graph records the addresses of one layer's weights")
    if config.compiles_saved_tensor_hooks():
        raise UnsupportedError("saved-tensor hooks that are FX graphs would not reach a worker")
    for name, reason in _ONLY_IN_PROCESS.items():
        if options.get(name):
            raise UnsupportedError(reason)
    options = _deciding(options)
    for name, value in options.items():
        if not _may_travel(name, value) and value != config.initial_option(name):
            raise UnsupportedError(f"the option {name.partition('.')[2]} is not sent to workers")
    sent = {name: options[name] for name in sorted(options) if _may_travel(name, options[name])}
    return global_state().model_copy(update={"options": sent})


def global_state() -> Settings:
    """All but the options."""
    return Settings(
        grad=torch.is_grad_enabled(),
        autocast={
            device: _autocast_dtype(device)
            for device in _DEVICES
            if torch.is_autocast_enabled(device)
        },
        default_dtype=str(torch.get_default_dtype()),
        deterministic=(
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
            torch.utils.deterministic.fill_uninitialized_memory,
        ),
        tf32=torch.backends.cuda.matmul.fp32_precision == "tf32",
        threads=torch.get_num_threads(),
        flags={name: get() for name, (get, _) in _flags().items()},
        options={},
    )


def other_options_digest() -> str:
    """Of the options that cannot travel, which environment variables may set. Whoever builds a
    unit must have the same."""
    initial = {name: config.initial_option(name) for name in _deciding(config.options())}
    kept = {
        name: value
        for name, value in sorted(initial.items())
        if isinstance(value, str | list | tuple | dict) and not _may_travel(name, value)
    }
    return digest(repr(kept).encode())[:16]


@contextmanager
def applied(settings: Settings) -> Iterator[None]:
    """For a build process, which keeps the global state until its next unit sets that anew."""
    known = _deciding(config.options())
    for name, value in settings.options.items():
        if name not in known or not _may_travel(name, value):
            raise InputError(f"a unit may not set the option {name[:80]!r}")
    torch.set_default_dtype(_dtype(settings.default_dtype))
    is_on, warn_only, torch.utils.deterministic.fill_uninitialized_memory = settings.deterministic
    torch.use_deterministic_algorithms(is_on, warn_only=warn_only)
    # Autotuning reads these older settings, which raise if they disagree with the newer flags.
    is_medium = settings.flags["mkldnn.matmul.fp32_precision"] == "bf16"
    precision = ("medium" if is_medium else "high") if settings.tf32 else "highest"
    torch.set_float32_matmul_precision(precision)
    torch.backends.cudnn.allow_tf32 = settings.flags["cudnn.conv.fp32_precision"] == "tf32"
    torch.set_num_threads(settings.threads)
    for name, (_, put) in _flags().items():
        put(settings.flags[name])
    with ExitStack() as stack:
        stack.enter_context(config.with_options(settings.options))
        stack.enter_context(torch.set_grad_enabled(settings.grad))
        for device, dtype in settings.autocast.items():
            stack.enter_context(torch.autocast(device, _dtype(dtype)))
        yield


def _deciding(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in options.items()
        if name not in config.FIXED_OPTIONS and not _OF_THE_MACHINE.fullmatch(name)
    }


def _may_travel(name: str, value: Any) -> bool:
    if isinstance(value, str):
        return bool(_WORD_OPTIONS.fullmatch(name) and _WORDS.fullmatch(value))
    return value is None or isinstance(value, bool | int | float)


def _flags() -> dict[str, tuple[Callable[[], Any], Callable[[Any], None]]]:
    flags: dict[str, tuple[Callable[[], Any], Callable[[Any], None]]] = {}
    for name in _BACKEND_FLAGS:
        path, _, flag = name.rpartition(".")
        owner = attrgetter(path)(torch.backends)
        flags[name] = partial(getattr, owner, flag), partial(setattr, owner, flag)
    for kernel in _ATTENTION_KERNELS:
        accessors = attrgetter(f"{kernel}_sdp_enabled", f"enable_{kernel}_sdp")
        flags[f"attention.{kernel}"] = accessors(torch.backends.cuda)
    flags["attention.priority"] = config.attention_priority, config.set_attention_priority
    flags["attention.math_in_low_precision"] = (
        torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed,
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp,
    )
    for device in _DEVICES:  # It matters while autocast is off too: a block may name no dtype.
        flags[f"autocast.{device}.dtype"] = (
            partial(_autocast_dtype, device),
            partial(_set_autocast_dtype, device),
        )
    # Users change this to be rid of what is cached. A build has no use for it.
    flags["cache_key_tag"] = lambda: torch.compiler.config.cache_key_tag, lambda _: None
    return flags


def _autocast_dtype(device: str) -> str:
    return str(torch.get_autocast_dtype(device))


def _set_autocast_dtype(device: str, name: str) -> None:
    torch.set_autocast_dtype(device, _dtype(name))


def _dtype(name: str) -> torch.dtype:
    dtypes = torch.float16, torch.bfloat16, torch.float32, torch.float64
    return {str(dtype): dtype for dtype in dtypes}[name]
