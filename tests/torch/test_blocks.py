"""`graphpool.torch.compile`: each kind of block is traced once, and no two are confused."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import graphpool.torch
from graphpool.frontends.torch import backend as backends
from graphpool.frontends.torch.blocks import find_blocks
from tests.torch.support import (
    WIDTH,
    Layer,
    WithoutInductor,
    assert_like_eager,
    batch,
    pattern,
    stack,
    total,
)

pytestmark = pytest.mark.torch


@pytest.fixture
def traces(monkeypatch):
    """The graphs that reach the backend, which then runs them as they are."""
    graphs = []

    def record(graph, *_, **__):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(backends, "backend", record)
    monkeypatch.setattr(backends, "block_backend", record)
    return graphs


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = stack(4), stack(4)
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, x):
        return self.head(self.student(x) - self.teacher(x))


def test_blocks_are_found_wherever_they_are_kept():
    named = nn.Module()
    named.first, named.second = Layer(), Layer()
    nested = nn.Sequential(stack(5), nn.Sequential(nn.ReLU(), stack(2)))
    for model, count in ((stack(3), 3), (named, 2), (Towers(), 8), (nested, 7)):
        assert list(map(type, find_blocks(model))) == [Layer] * count
    assert not find_blocks(Layer())


def test_a_stage_whose_layers_all_differ_is_still_taken_by_layer():
    odd = stack(2)
    odd[0].up, odd[1].down = nn.Identity(), nn.Linear(WIDTH, 2)
    assert list(map(type, find_blocks(nn.Sequential(stack(2), odd)))) == [Layer] * 4


def test_compiling_a_model_again_keeps_its_traces_and_deleting_it_frees_it(traces):
    model = stack(3)
    for _ in range(3):
        graphpool.torch.compile(model)(batch())
    assert len(traces) == 1
    graphpool.torch.compile(model, dynamic=True)(batch())
    assert len(traces) == 2
    weight = weakref.ref(model[0].up.weight)
    del model, traces[:]
    gc.collect()
    assert weight() is None


def test_a_deep_model_is_traced_once():
    assert_like_eager(stack(24), graphpool.torch.compile, batch(), batch())
    assert (len(graphpool.torch.reports()), total("distinct")) == (1, 1)


def _hook(layer):
    layer.register_forward_hook(lambda module, inputs, output: output * 2)


def _inner_hook(layer):
    layer.up.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1)


def _backward_hook(layer):
    layer.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 3,))


CHANGES = {
    "a number": lambda layer: setattr(layer, "scale", 2),
    "a function": lambda layer: setattr(layer, "activation", torch.sin),
    "a missing bias": lambda layer: setattr(layer.up, "bias", None),
    "a frozen weight": lambda layer: layer.down.requires_grad_(False),
    "a tied weight": lambda layer: setattr(layer.down, "weight", layer.up.weight),
    "its own forward": lambda layer: setattr(layer.up, "forward", torch.neg),
    "a hook": _hook,
    "a hook inside": _inner_hook,
    "a backward hook": _backward_hook,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("place", [0, 2])
def test_a_block_that_differs_is_not_confused(traces, change, place):
    model = stack(4)
    CHANGES[change](model[place])
    assert_like_eager(model, graphpool.torch.compile, batch())
    assert traces


class Signed(Layer):
    def forward(self, x, zero=0.0):
        return super().forward(x).copysign(self.settings["zeros"][0]) + x.copysign(zero)


class Passing(nn.Sequential):
    def forward(self, x, arguments):
        for layer, more in zip(self, arguments, strict=True):
            x = layer(x, *more)
        return x


def test_a_negative_zero_is_not_taken_for_zero(traces):
    model, x = Passing(*(Signed() for _ in range(4))), batch()
    for number, layer in enumerate(model):
        layer.settings = {"zeros": [-0.0 if number == 2 else 0.0]}
    zeros = [(0.0,), (0.0,), (0.0,), (-0.0,)]
    torch.testing.assert_close(graphpool.torch.compile(model)(x, zeros), model(x, zeros))


class Writer(Layer):
    def forward(self, x, written, read):
        written.add_(1)
        return super().forward(x + read)


@torch.no_grad()
def test_views_that_overlap_only_in_a_later_block_see_the_write():
    def run(model):
        memory = torch.zeros(WIDTH + 1)
        apart = [(torch.zeros(WIDTH), torch.zeros(WIDTH)) for _ in range(2)]
        return model(x, [*apart, (memory[:-1], memory[1:])])

    model, x = Passing(Writer(), Writer(), Writer()), batch()
    torch.testing.assert_close(run(graphpool.torch.compile(model)), run(model))
    assert total("total")


def test_nor_is_one_that_changes_later(traces):
    model, x = stack(3), batch()
    compiled = graphpool.torch.compile(model)
    compiled(x)
    _hook(model[1])
    torch.testing.assert_close(compiled(x), model(x))


def test_more_kinds_than_dynamo_s_limit_are_all_compiled(traces):
    model = stack(12)
    for number, layer in enumerate(model):
        layer.activation = nn.Sequential(*(nn.Tanh() for _ in range(number))).forward
    assert_like_eager(model, lambda m: graphpool.torch.compile(m, fullgraph=True), batch())
    assert len(traces) == 12


@pytest.mark.parametrize("make", [Towers, Layer], ids=["with blocks", "without"])
def test_the_result_is_the_model_and_the_model_stays_eager(traces, make):
    model = make()
    compiled = graphpool.torch.compile(model)
    model(batch())
    assert not traces
    assert list(map(id, compiled.parameters())) == list(map(id, model.parameters()))
    assert list(compiled.state_dict()) == list(model.state_dict())
    compiled.load_state_dict(make().state_dict())
    assert not compiled.eval().training
    assert not model.training
    x = batch()
    for twin in (
        compiled,
        compiled.forward,
        copy.deepcopy(compiled),
        pickle.loads(pickle.dumps(compiled)),
    ):
        traces.clear()
        torch.compiler.reset()
        torch.testing.assert_close(twin(x), model(x))
        assert len(traces) == 1


@pytest.mark.parametrize("make", [stack, Layer], ids=["with blocks", "without"])
def test_its_forward_can_be_wrapped_as_accelerate_does(traces, make):
    model, x = make(), batch()
    compiled, wanted = graphpool.torch.compile(model), model(x).double()
    forward = compiled.forward
    compiled.forward = lambda x: forward(x).double()
    torch.testing.assert_close(compiled(x), wanted)
    assert traces


def test_a_slice_of_it_runs_only_its_own_layers(traces):
    model, x = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()), batch()
    torch.testing.assert_close(graphpool.torch.compile(model)[:1](x), model[0](x))


def test_a_model_that_never_calls_its_blocks_is_compiled_whole(traces):
    class Model(nn.Sequential):
        def forward(self, x):
            return sum(layer.forward(x) for layer in self)

    assert_like_eager(Model(*stack()), graphpool.torch.compile, batch(), batch())
    assert len(traces) == 1


def test_a_function_is_compiled_whole(traces):
    assert graphpool.torch.compile(lambda x: x + 1)(torch.ones(1)).item() == 2
    assert len(traces) == 1


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(256))

    def forward(self, x):
        return nn.functional.dropout(x * self.weight, 0.5)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_a_block_computes_it_again_in_the_same_way(reentrant):
    class Model(nn.Sequential):
        def forward(self, x):
            return [checkpoint(layer, x, use_reentrant=reentrant) for layer in self]

    model = Model(Noisy(), Noisy(), Noisy())
    runs = graphpool.torch.compile(model), model
    for masks in [run(torch.ones(256, requires_grad=True)) for run in runs * 2]:
        model.zero_grad()
        sum(masks).sum().backward()
        for layer, mask in zip(model, masks, strict=True):
            assert torch.equal(layer.weight.grad, mask)
    assert total("total")


class Recording(Layer):
    def forward(self, x, losses):
        def layer(x):
            losses.append(self.up(x).square().mean())
            return Layer.forward(self, x)

        return checkpoint(layer, x, use_reentrant=False)


def test_a_checkpoint_with_a_side_effect_is_compiled(monkeypatch):
    class Model(nn.Sequential):
        def forward(self, x):
            losses = []
            for layer in self:
                x = layer(x, losses)
            return x, sum(losses)

    monkeypatch.setattr(backends, "block_backend", backend := WithoutInductor())
    assert_like_eager(Model(*stack(3, Recording)), graphpool.torch.compile, batch())
    assert set(map(pattern, backend.graphs)) == {"a"}
