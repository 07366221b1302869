"""What we rely on in PyTorch's private API, so that a release that changes it fails by name."""

import dataclasses
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from graphpool.frontends.torch import machine
from graphpool.frontends.torch.private import (
    attention,
    autograd,
    config,
    cpp,
    dynamo,
    gpus,
    inductor,
    ops,
    symbols,
    views,
    vmap,
)
from graphpool.frontends.torch.reading import subgraph_of
from tests.support.environment import PROJECT

pytestmark = pytest.mark.torch


def traced(function, *inputs, inspect=list, **keywords):
    """What `inspect` makes of the graph's nodes, while the backend runs."""
    found = []

    def backend(graph, _):
        found.append(inspect(list(graph.graph.nodes)))
        return graph

    compiled = torch.compile(function, backend=backend, fullgraph=True, **keywords)
    for arguments in inputs:
        compiled(arguments)
    return found


def test_no_other_module_reaches_into_pytorch():
    for path in (PROJECT / "frontends" / "torch").glob("*.py"):
        assert not re.findall(r"\btorch(?:\.\w+)*\._(?!_)\w+|\.experimental", path.read_text()), (
            path
        )


def test_modes_are_nodes():
    def function(x):
        with torch.no_grad(), torch.autocast("cpu"):
            return x @ x

    targets = [node.target for node in traced(function, torch.ones(2, 2))[0][1:-1]]
    opening = [dynamo.SET_GRAD_ENABLED, dynamo.ENTER_AUTOCAST]
    assert targets[:2] + targets[3:] == [*opening, dynamo.EXIT_AUTOCAST, dynamo.SET_GRAD_ENABLED]


def test_a_choice_of_attention_kernels_is_made_and_undone_by_nodes():
    def function(x):
        with sdpa_kernel(SDPBackend.MATH):
            return x + 1

    nodes = traced(function, torch.ones(2))[0]
    choices = [node.args[0] for node in nodes if node.target is attention.ENABLE_ONLY]
    assert {node.target for choice in choices for node in choice} == {attention.KERNEL_NAMED}
    names = [{node.args[0] for node in choice} for choice in choices]
    assert names == [{"MATH"}, attention.enabled_kernels()]


def test_fake_values_show_sharing_and_writes():
    def function(x):
        y = x + 1
        y[0].zero_()
        return y

    x, y, row = map(dynamo.example, traced(function, torch.ones(2, 2).add_(1))[0][:3])
    assert all(map(dynamo.is_plain, (x, y, row)))
    assert dynamo.storage_of(x) != dynamo.storage_of(y) == dynamo.storage_of(row)
    assert [dynamo.was_written(tensor) for tensor in (x, y, row)] == [False, True, True]


def test_fake_values_show_what_autograd_saves():
    def inspect(nodes):
        x, y, result = map(dynamo.example, (*nodes[:2], nodes[-2]))
        saved = autograd.saved_storages(result.grad_fn)
        return [dynamo.storage_of(tensor) in saved for tensor in (x, y)]

    def function(x):
        return (x + 1).sin() + 1

    assert traced(function, torch.ones(2, requires_grad=True), inspect=inspect) == [[False, True]]


def test_a_module_s_state_is_marked():
    (nodes,) = traced(nn.BatchNorm1d(2), torch.ones(2, 2))
    marks = [dynamo.is_module_state(node) for node in nodes if node.op == "placeholder"]
    assert sorted(marks) == [False, *[True] * 5]


def test_a_write_raises_the_version():
    with torch.inference_mode():
        constant = torch.ones(2)
    assert list(map(autograd.version_of, (constant, torch.ones(2), torch.ones(2).neg_()))) == [
        0,
        0,
        1,
    ]


def test_saved_tensor_hooks_are_seen():
    with torch.autograd.graph.save_on_cpu():
        assert autograd.has_saved_tensor_hooks()
    assert not autograd.has_saved_tensor_hooks()


def test_an_op_can_be_hidden_from_a_dispatch_mode():
    x = torch.ones(2, 2, requires_grad=True)
    with FlopCounterMode(display=False) as counter, autograd.hidden_from_dispatch_modes():
        assert (x @ x).requires_grad
    assert not counter.get_total_flops()


def test_a_size_that_depends_on_data_is_marked():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        (nodes,) = traced(lambda x: x.nonzero(), torch.ones(2))
    assert [dynamo.has_data_dependent_size(node) for node in nodes[:2]] == [False, True]


def test_a_checkpoint_is_a_subgraph_with_its_policy():
    from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

    def contexts():
        return create_selective_checkpoint_contexts([])

    def function(x):
        return checkpoint(torch.sin, x, use_reentrant=False, context_fn=contexts)

    (nodes,) = traced(function, torch.ones(2, requires_grad=True))
    (call,) = (node for node in nodes if node.target is ops.WITH_SUBGRAPHS["checkpoint"])
    assert dynamo.CHECKPOINT_POLICY in subgraph_of(call.args[0]).meta


def test_guards_go_from_one_compile_to_another():
    with symbols.new_compile():
        size = symbols.new_symbol(0, 6, at_least_two=True)
        assert (symbols.hint(size), symbols.is_at_least_two(size)) == (6, True)
        assert not symbols.is_at_least_two(symbols.new_symbol(1, 1, at_least_two=False))
        assert size % 2 == 0
        guards = symbols.guards_on([size])

    def adopt(nodes):
        return symbols.adopt_guards(guards, [dynamo.example(nodes[0])])

    inputs = map(torch.ones, (4, 8, 5))
    assert traced(lambda x: x + 1, *inputs, inspect=adopt, dynamic=True) == [True, False]


def test_operators():
    assert {"add.Tensor", "relu"} <= ops.aten_names()
    assert "save" not in ops.aten_names()
    assert ops.operator_name(torch.ops.aten.add.Tensor) == "aten.add.Tensor"
    names = "pow", "relu_", "rrelu", "view", "name"
    assert list(map(ops.is_pointwise, names)) == [True, True, False, False, False]
    assert [ops.may_write(op) for op in (torch.ops.aten.add_, torch.ops.aten.add.Tensor)] == [1, 0]
    targets = torch._foreach_add_, torch.sort, torch.ops.aten.add.out, len
    assert list(map(ops.written_parameters, targets)) == [
        *({0, "self"}, {"values", "indices"}, {"out"}, set())
    ]


def test_options():
    assert config.options().keys() >= config.FIXED_OPTIONS
    with config.with_options({"inductor.cpp.threads": 7}):
        assert config.options()["inductor.cpp.threads"] == 7
        assert config.initial_option("inductor.cpp.threads") == -1
    assert dynamo.stock_inductor("max-autotune", {}).config["max_autotune"]
    assert machine.COMPILER in machine.capabilities()


def test_convolutions_are_channels_last_unless_an_option_forbids_it():
    assert config.prefers_channels_last({}) == torch.backends.mkldnn.is_available()
    assert not config.prefers_channels_last({"layout_optimization": False})


def test_a_callback_runs_before_the_trace():
    events = []
    dynamo.before_tracing(lambda: events.append("start"))
    traced(lambda x: x + 1, torch.ones(2), inspect=lambda _: events.append("graph"))
    assert events == ["start", "graph"]


def test_importing_the_compiler_starts_no_thread():
    """Build processes are forked afterwards."""
    program = """if True:
        import psutil, torch
        before = psutil.Process().num_threads()
        import graphpool.frontends.torch.building
        assert psutil.Process().num_threads() == before and not torch.cuda.is_initialized()
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_module_s_call_can_be_replaced():
    module = nn.Identity()
    assert dynamo.get_call(module) is None
    dynamo.set_call(module, lambda x: dynamo.call_module(module, x) + 1)
    assert module(1) == 2


def test_a_compile_leaves_no_vmap_open():
    x = torch.ones(2, 3)
    with symbols.new_compile():
        row = vmap.ADD_DIM(x, 0, level := vmap.ENTER(2, "error"))
        assert (level, row.shape, vmap.unbatched(row) is x) == (1, (3,), True)
    assert (vmap.ENTER(2, "error"), vmap.EXIT()) == (1, 1)


def test_autograd_numbers_its_nodes():
    seen, x = [dynamo.running_autograd_node()], torch.ones((), requires_grad=True)
    number, y = dynamo.next_autograd_node(), x.sin()
    y.register_hook(lambda _: seen.append(dynamo.running_autograd_node()))
    y.backward()
    assert (seen, dynamo.next_autograd_node()) == ([None, number], number + 1)


def test_a_compile_is_saved_and_loaded_with_kernels_of_our_choosing():
    sources, asked = {}, []

    def note(types, source):
        sources[source] = cpp.with_bindings(types, source)

    def accepts(flags):
        asked.append(flags)
        return machine.compiler_takes(flags)

    graph = torch.fx.symbolic_trace(lambda x: (x.sin(),))
    with cpp.vectors_checked_by(accepts), inductor.empty_caches(), symbols.new_compile():
        fake = symbols.fake_mode().from_tensor(x := torch.randn(40), static_shapes=True)
        saved = inductor.compile_and_save(graph, [fake], note)
        ((source, module),) = sources.items()
        with ThreadPoolExecutor() as threads:
            library = cpp.build_library(module, threads)()
        kernels = {source: cpp.load_kernel(library, "contract_test", "kernel")}
        assert torch._inductor.cpu_vec_isa.VecAVX2().check_build("not C++") == accepts(asked[-1])
    with inductor.empty_caches():
        (result,) = inductor.load(saved, lambda _, source: kernels.pop(source))(x)
    assert not kernels
    torch.testing.assert_close(result, x.sin())


def test_a_view_keeps_its_base_when_it_is_given_other_data():
    base = torch.zeros(4)
    view = base[1:]
    view.data = torch.ones(3)
    assert (views.base_of(view) is base, views.base_of(base)) == (True, None)


def test_what_moving_a_unit_to_another_gpu_changes():
    """tests/torch/test_gpus.py has the rest, which needs a GPU."""
    from torch._inductor import triton_bundler as bundles

    graph = torch.fx.symbolic_trace(lambda x: (x @ x,))
    with inductor.empty_caches(), symbols.new_compile():
        fake = symbols.fake_mode().from_tensor(x := torch.eye(40), static_shapes=True)
        saved = inductor.compile_and_save(graph, [fake], None)
        torch.testing.assert_close(inductor.load(saved, None, 0, 1)(x)[0], x)
    assert gpus.gpus_used(pickle.loads(saved)) == set()
    for kind, names in {
        bundles.TritonBundle: {"kernel_artifacts", "static_autotuners"},
        bundles.TritonKernelArtifacts: {"kernel_hash", "device", "artifacts"},
        bundles.StaticallyLaunchedAutotuner: {"cache_key", "kernel_name", "kernel"},
    }.items():
        assert {field.name for field in dataclasses.fields(kind)} == names
