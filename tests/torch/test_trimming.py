"""What a saved unit leaves out, and what a rank therefore never imports."""

import os
import subprocess
import sys

import pytest
import torch

from graphpool.frontends.torch.private import inductor, symbols
from graphpool.frontends.torch.private.trimming import without_compiler_imports
from tests.support.environment import PROJECT

pytestmark = pytest.mark.torch

IMPORT = "from torch._inductor.select_algorithm import extern_kernels\n"
TRAIN_THEN_INFER = """if True:
    import sys, torch
    from tests.torch.support import assert_like_eager, batch, fallbacks, stack, with_backend
    torch.set_num_threads(1)
    assert_like_eager(stack(2), with_backend, batch())
    print("torch._inductor.lowering" in sys.modules)
    assert_like_eager(stack(2).requires_grad_(False), with_backend, batch().detach())
    assert not fallbacks()
"""


def run_rank(**variables):
    command, environment = [sys.executable, "-c", TRAIN_THEN_INFER], os.environ | variables
    done = subprocess.run(
        command, cwd=PROJECT, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


def test_a_rank_trains_without_importing_the_compiler_unless_it_logs_the_code():
    assert run_rank().stdout == "False\n"
    assert "extern_kernels.addmm(" in run_rank(TORCH_LOGS="output_code").stderr


@pytest.mark.parametrize(
    ("call", "needs_compiler"),
    [
        ("extern_kernels.mm(a, b)", False),
        ("torch.ops.aten.sort.default(a)", False),
        ("# %cast = call_function[target=torch.ops.prims.convert_element_type.default]", False),
        ("extern_kernels.bias_addmm(c, a, b)", True),
        ("extern_kernels.unheard_of(a)", True),
        ("torch.ops.prims.inductor_seeds.default(1)", True),
        ("inductor_ops.accumulate_grad_(a, b)", True),
        ("torch._inductor.debug.save(a)", True),
    ],
)
def test_code_that_may_need_the_compiler_still_imports_it(call, needs_compiler):
    assert (IMPORT in without_compiler_imports(IMPORT + call)) == needs_compiler


def test_a_unit_holds_none_of_its_builder_s_variables(monkeypatch):
    monkeypatch.setenv("TORCH_MIRROR_TOKEN", "not-for-other-hosts")
    graph = torch.fx.symbolic_trace(lambda x: (x @ x,))
    with inductor.empty_caches(), symbols.new_compile():
        fake = symbols.fake_mode().from_tensor(torch.eye(40), static_shapes=True)
        saved = inductor.compile_and_save(graph, [fake], None)
    assert b"extern_kernels.mm(" in saved
    assert b"not-for-other-hosts" not in saved
