"""What we rely on in AOTInductor's private API, so that a release that changes it fails by name.

`test_packages.py` covers what shows only in a built library: its layout, and how it is loaded.
"""

import re
from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch._inductor.codecache import AotCodeCompiler

from graphpool.frontends.torch import allowed, machine
from graphpool.frontends.torch.private import aot, cpp, inductor, ops, symbols
from tests.support.environment import PROJECT

pytestmark = pytest.mark.torch


class StopError(Exception):
    pass


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.scalar = nn.Parameter(torch.tensor(1234.5))
        self.single = nn.Parameter(torch.tensor([2345.5]))
        self.register_buffer("few", torch.full([4], 3456.5))
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        return (x * self.scalar + self.single * 1 + self.few + self.count.add_(1),)


def test_no_other_module_reaches_into_pytorch():
    for path in (PROJECT / "frontends" / "torch" / "exported").glob("*.py"):
        assert not re.findall(r"(?<!\")\btorch(?:\.\w+)*\._(?!_)\w+", path.read_text()), path


def test_generated_code_has_no_value_of_a_weight_and_all_that_it_is_given(device):
    seen, effects = {}, []

    def stop(graph, wrapper, kernels, *_, **__):
        seen.update(graph=graph, code=wrapper + kernels)
        seen["has_weights"] = torch._inductor.config.aot_inductor.package_constants_in_so
        raise StopError

    module = torch.export.export(Small(), (torch.ones(3, 4),)).module(check_guards=False)
    module.graph.set_codegen(torch.fx.CodeGen())
    module.recompile()
    with symbols.new_compile():
        rows = aot.new_dim(0, 1, 77, 3)
        with symbols.fake_mode():
            x = torch.empty(rows, 4)
    names = {name: f"called {name}" for name in ("scalar", "single", "few", "count")}
    with (
        patch.object(AotCodeCompiler, "compile", stop),
        cpp.vectors_checked_by(machine.compiler_takes),
        inductor.empty_caches(),
        pytest.raises(StopError),
    ):
        aot.build_library(module, [x], [rows], names, ["takes this", "gives that"], effects.append)

    code, constants = seen["code"], list(aot._constants(seen["graph"], names))
    assert not re.search(r"(1234|2345|3456)\.5", code)
    assert all(text in code for text in (*names.values(), "takes this", "gives that"))
    assert all(f"to be {bound}," in code for bound in (">= 1", "<= 77"))
    assert "omp parallel" not in code
    assert (effects, seen["has_weights"]) == ([({"count"}, 1)], False)
    assert {item.buffer for item in constants} == set(names)
    assert [item.size for item in constants] == list(
        map(int, re.findall(r"data_size = (\d+)", code))
    )


def test_an_exported_program_may_call_only_pytorchs_own_operators():
    assert {"aten.add.Tensor", "prims.convert_element_type"} < ops.exported_names()
    assert allowed.target_named("exported.aten.detach_.default") is torch.ops.aten.detach_.default
    assert allowed.target_named("exported.higher_order.cond") is torch.ops.higher_order.cond
    refused = "aten.from_file.default", "aten.save.default", "higher_order.print", "aten.__class__"
    assert not any(allowed.target_named(f"exported.{name}") for name in refused)
    assert allowed.name_of(torch.ops.aten.detach_.default) is None
