"""With `graphpool.torch.compile`, a model may overwrite a block's input: `x += block(x)`."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import graphpool.torch
from graphpool.frontends.torch.overwriting import inputs_to_copy, with_copies
from tests.torch.support import WIDTH, assert_like_eager, batch, fallbacks, stack

pytestmark = pytest.mark.torch


class Branch(nn.Module):
    """Eager mode saves the sum. Compiled code saves `x` and `shift`, and adds them again."""

    def __init__(self):
        super().__init__()
        self.bias, self.scale = (nn.Parameter(torch.randn(WIDTH)) for _ in range(2))
        self.register_buffer("shift", torch.randn(WIDTH))

    def forward(self, x):
        return (x + self.bias + self.shift).sin() * self.scale


def accumulate(layers, x):
    for layer in layers:
        x += layer(x)
    return x


def in_a_checkpoint(layers, x, use_reentrant=False, **keywords):
    def segment(x):
        return accumulate(layers, x * 1).cos()

    return checkpoint(segment, x, use_reentrant=use_reentrant, **keywords)


def in_a_selective_checkpoint(layers, x):
    def policy(_context, op, *_, **__):
        is_saved = op is not torch.ops.aten.mul.Tensor and not op._schema.is_mutable
        return CheckpointPolicy.MUST_SAVE if is_saved else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = partial(create_selective_checkpoint_contexts, policy)
    return in_a_checkpoint(layers, x, context_fn=contexts)


def with_a_buffer_updated(layers, x):
    for layer in layers:
        x = layer(x)
        layer.shift.mul_(0.5)
    return x


USES = {
    "plainly": lambda layers, x: accumulate(layers, x * 1),
    "without a gradient": lambda layers, x: accumulate(layers, x.detach() * 1),
    "as a slice": lambda layers, x: accumulate(layers, x.repeat(1, 2)[:, :WIDTH]),
    "in a later step": lambda layers, x: accumulate(layers, x * 1) if x[0, 0] else layers[0](x * 1),
    "in a checkpoint": in_a_checkpoint,
    "in one, without a gradient": lambda layers, x: in_a_checkpoint(layers, x.detach()),
    "in one, but not last": lambda layers, x: layers[2](in_a_checkpoint(layers[:2], x)),
    "in a selective one": in_a_selective_checkpoint,
    "as a buffer": with_a_buffer_updated,
}


class Model(nn.ModuleList):
    def __init__(self, use, layer=Branch):
        super().__init__(stack(3, layer))
        self.use = use

    def forward(self, x):
        return self.use(list(self), x)


@pytest.mark.parametrize("use", USES)
def test_a_block_s_input_may_be_overwritten_afterwards(use):
    zeros = torch.zeros_like(batch(), requires_grad=True)
    assert_like_eager(Model(USES[use]), graphpool.torch.compile, zeros, batch(), batch())
    assert graphpool.torch.reports()
    assert not fallbacks()


def test_and_in_a_reentrant_checkpoint():
    def use(layers, x):
        y = in_a_checkpoint(layers[:2], x, use_reentrant=True)
        return checkpoint(layers[2], y, use_reentrant=True)

    def gradient(run):
        x.grad = None
        run(x).sum().backward()
        return x.grad

    model, x = Model(use), batch()
    torch.testing.assert_close(gradient(graphpool.torch.compile(model)), gradient(model))


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x.relu() * 2 - (-x).relu() * 2

    @staticmethod
    def backward(_context, gradient):
        return gradient * 2


FUNCTIONS = {
    "unsaved": (lambda x: (x + 1).sin(), [0]),
    "saved for one result only": (lambda x: (x.sin(), (x + 1).cos()), [0]),
    "in a Python function": (Doubling.apply, [0]),
    "saved": (lambda x: x.sin(), []),
    "saved as a view": (lambda x: x.T.sin(), []),
    "saved by a checkpoint": (lambda x: checkpoint(torch.neg, x, use_reentrant=False), []),
    "written": (lambda x: x.mul_(2) + 1, []),
    "written as data": (lambda x: x.data.mul_(2) + x, []),
    "written in a list": (lambda x: (torch._foreach_mul_([x.data], 2), x + 1)[1], []),
    "returned": (lambda x: x[0], []),
    "read at its offset": (lambda x: x.as_strided((2,), (1,), 0) + 1, []),
    "with no backward pass": (lambda x: x.detach() + 1, []),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_which_inputs_are_copied(name):
    def backend(graph, _):
        found.append(inputs_to_copy(graph))
        return graph

    found, (function, wanted) = [], FUNCTIONS[name]
    torch.compile(lambda x: function(x), backend=backend)(batch() * 1)
    assert found == [wanted]


@pytest.mark.parametrize(("function", "is_saved"), [(torch.sin, True), (torch.neg, False)])
def test_an_input_that_the_code_does_not_save_is_copied_only_once(function, is_saved):
    x, are_copies = batch(), []
    call = with_copies([0], lambda given: are_copies.append(given is not x) or function(given))
    for _ in range(2):
        call(x)
    assert are_copies == [True, is_saved]


def test_layers_share_the_copy_of_an_input_until_it_is_overwritten():
    x, mask, given = batch(), torch.ones(1, WIDTH).expand(3, WIDTH), []
    call = with_copies([1], lambda x, mask: given.append(mask) or x * mask)
    results = [call(x, mask), call(x, mask)]
    mask[0] += 1
    results.append(call(x, mask))
    assert mask.data_ptr() != given[0].data_ptr() == given[1].data_ptr() != given[2].data_ptr()
    assert torch.autograd.grad(sum(results).sum(), x)[0].eq(1 + 1 + 2).all()
    mask.data[0] += 1
    assert call(x, mask).equal(x * 3)


def test_a_backward_pass_that_keeps_hold_of_a_buffer_sees_it_change():
    class Scaling(torch.autograd.Function):
        @staticmethod
        def forward(context, x, scale):
            context.scale = scale
            return x + 1

        @staticmethod
        def backward(context, gradient):
            return gradient * context.scale, None

    class Scaled(Branch):
        def forward(self, x):
            return Scaling.apply(x * self.scale, self.shift)

    model = Model(with_a_buffer_updated, Scaled)
    assert_like_eager(model, graphpool.torch.compile, batch(), batch())
