"""What a program sets in its own process reaches the build and the key, or nothing is sent."""

from contextlib import contextmanager

import pytest
import torch
from torch._functorch import config as autograd_config
from torch.nn.attention import SDPBackend, sdpa_kernel

from graphpool.frontends.torch import compiling, fetching, machine
from graphpool.frontends.torch.private import config, inductor, symbols
from graphpool.frontends.torch.program import UnsupportedError
from graphpool.frontends.torch.settings import applied, current_settings
from tests.torch.support import batch, fallbacks, pieces_of, with_backend

pytestmark = pytest.mark.torch


@contextmanager
def setting(put, value, usual):
    put(value)
    yield
    put(usual)


def every_kernel_with_math_first():
    names = "MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "OVERRIDEABLE"
    return sdpa_kernel([getattr(SDPBackend, name) for name in names], set_priority=True)


@pytest.mark.parametrize(
    "state",
    [
        lambda: torch.autocast("cpu", torch.float16, enabled=False),
        lambda: setting(torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp, True, False),
        lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
        lambda: setting(torch.use_deterministic_algorithms, True, False),
        lambda: setting(torch.set_num_threads, 2, 1),
        every_kernel_with_math_first,
    ],
)
def test_a_builder_takes_on_the_state_of_the_submitter(state):
    usual = current_settings({}, False)
    with state():
        sent = current_settings({}, False)
    assert sent != usual
    for settings in (sent, usual):
        with applied(settings):
            assert current_settings({}, False) == settings


@pytest.mark.parametrize(
    ("owner", "name", "other"),
    [
        (torch.cpu, "get_capabilities", {"a new instruction set": True}),
        (torch.backends.cpu, "get_cpu_capability", "AVX1024"),
        (machine.sysconfig, "get_config_var", "another ABI"),
        (machine.platform, "libc_ver", ("another libc", "1")),
        (machine, "cpp_runtime", "another runtime"),
        (inductor, "source_version", "another commit"),
    ],
)
def test_another_kind_of_machine_has_other_keys(owner, name, other, monkeypatch):
    (piece,), settings = pieces_of(lambda x: x + 1, batch()), current_settings({}, False)
    monkeypatch.setattr(machine, "_platform", machine._platform.__wrapped__)
    usual = fetching._unit(piece, settings, 0).key
    assert fetching._unit(piece, settings, 0).key == usual
    monkeypatch.setattr(owner, name, lambda *_: other)
    assert fetching._unit(piece, settings, 0).key != usual


def test_pytorch_s_cache_tag_is_in_the_key():
    usual = current_settings({}, False)
    with torch.compiler.config.patch(cache_key_tag="after the upgrade"):
        assert current_settings({}, False) != usual


def test_saved_tensor_hooks_that_aotautograd_would_compile_are_left_to_it():
    graph = torch.fx.symbolic_trace(lambda x: x * 2)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: x):
        current_settings({}, False)
    hooks = torch.autograd.graph.saved_tensors_hooks(graph, graph)
    with hooks, pytest.raises(UnsupportedError, match="saved-tensor hooks"):
        current_settings({}, False)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="it is new in torch 2.13")
def test_a_region_s_memory_budget_is_sent_as_the_option(monkeypatch):
    def frugal(x):
        with torch.autograd.graph.region_activation_memory_budget(0.25):
            return x.sin()

    def fetch(_pieces, settings, *_):
        raise UnsupportedError(settings.options["autograd.activation_memory_budget"])

    monkeypatch.setattr(compiling, "fetch", fetch)
    monkeypatch.setattr(torch._TorchCompileInductorWrapper, "__call__", lambda _, graph, __: graph)
    with_backend(frugal)(batch())
    assert (fallbacks(), autograd_config.activation_memory_budget) == (["0.25"], 1)


def test_a_unit_is_built_although_the_environment_turns_pytorch_s_caches_off(monkeypatch):
    """As `TORCHINDUCTOR_FORCE_DISABLE_CACHES=1` and two variables like it do."""
    for module, name, value in (
        (torch.compiler.config, "force_disable_caches", True),
        (torch._inductor.config, "fx_graph_cache", False),
        (autograd_config, "enable_autograd_cache", False),
    ):
        monkeypatch.setattr(module._config[name], "env_value_force", value)
    graph = torch.fx.symbolic_trace(lambda x: (x @ x,))
    with torch.no_grad(), symbols.new_compile():
        saved = inductor.compile_and_save(graph, [torch.ones(2, 2)], None)
    assert inductor.load(saved, None)(torch.ones(2, 2))[0].tolist() == [[2, 2], [2, 2]]
    assert torch.compiler.config.force_disable_caches
    assert config.initial_option("inductor.fx_graph_cache") is False
