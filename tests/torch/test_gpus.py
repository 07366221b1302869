"""Ranks differ in their GPU's index, and still share one build."""

from importlib import import_module
from unittest.mock import patch

import pytest
import torch

from graphpool.frontends.torch import codec
from graphpool.frontends.torch.private import gpus, inductor
from graphpool.frontends.torch.program import Body, Input, Op, Program, Result, TensorType
from tests.torch.conftest import start_afresh
from tests.torch.support import assert_like_eager, batch, fallbacks, stack, total, with_backend

pytestmark = pytest.mark.torch


def needs_gpus(count):
    return pytest.mark.skipif(torch.cuda.device_count() < count, reason=f"it needs {count} GPUs")


@pytest.mark.parametrize("spell", [int, "cuda:{}".format, lambda n: torch.device("cuda", n)])
def test_a_unit_has_no_index(spell):
    def encoded(index):
        tensor = TensorType(torch.float32, torch.device("cuda", index), (2,), (1,), False)
        ops = (
            Op(torch.ones, (2,), {"device": spell(index)}),
            Op("to", (Input(0), spell(index)), {}),
        )
        return codec.encode(Program((), (tensor,), Body(1, ops, (Result(0), Result(1)))))

    assert encoded(0) == encoded(5)
    assert codec.decode(encoded(5)).inputs[0].device == torch.device("cuda")


def test_a_wrapper_is_moved_and_its_other_numbers_stay():
    source = """
        meta = {{'device': DeviceProperties(type='cuda', index={0}, cc=90), 'warps': 1}}
        tl.device_assert(1 <= tmp0)
        with torch.cuda._DeviceGuard({0}):
            torch.cuda.set_device({0})
            buf1 = aten.randperm(1, device=device(type='cuda', index={0}))
            kernel.run(buf1, 1, stream=get_raw_stream({0}))
        arg1 = rand_strided((1,), (1,), device='cuda:{0}')
    """
    assert gpus.moved_source(source.format(1), 1, 12) == source.format(12)


def test_a_wrapper_that_names_its_gpu_in_a_new_way_is_refused():
    with pytest.raises(ValueError, match="names the GPU"):
        gpus.moved_source("torch.cuda.current_stream(3)", 3, 0)


def test_importing_the_compiler_does_not_ask_the_driver_even_for_a_mig_device(monkeypatch):
    """That would make CUDA unusable in the build processes, which are forked afterwards."""
    import_module("torch._inductor.compile_fx")
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-0")
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    with patch.object(torch._C, "_cuda_getDeviceCount", create=True, return_value=1) as driver:
        inductor.import_compiler()
    driver.assert_not_called()


@needs_gpus(1)
def test_a_rank_that_loads_a_unit_neither_builds_nor_tunes_a_kernel(tmp_path, monkeypatch):
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    model, x = stack().cuda(), batch(4096).cuda()
    assert_like_eager(model, with_backend, x, tolerance=1e-2)
    start_afresh()
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    with (
        patch.object(CachingAutotuner, "_precompile_config", side_effect=AssertionError("built")),
        patch.object(CachingAutotuner, "bench", side_effect=AssertionError("tuned")),
    ):
        assert_like_eager(model, with_backend, x, tolerance=1e-2)
    assert (total("compiled"), fallbacks()) == (0, [])


def test_a_backward_pass_checks_the_alignment_of_what_was_saved():
    from torch._inductor import compile_fx

    with torch._subclasses.FakeTensorMode():
        saved, gradient = (torch.empty(4, device="cuda") for _ in range(2))
    assert compile_fx.get_input_idxs_to_check([saved, gradient], [0]) == [1]
    with gpus.aligning_saved_tensors():
        assert compile_fx.get_input_idxs_to_check([saved, gradient], [0]) == [0, 1]


@needs_gpus(2)
def test_a_second_gpu_builds_nothing():
    for gpu in (1, 0):
        start_afresh()
        assert_like_eager(stack().cuda(gpu), with_backend, batch().cuda(gpu))
        assert not fallbacks()
    assert total("cached") == total("distinct")
