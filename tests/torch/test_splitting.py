"""Where Dynamo's graph is cut, and which pieces are one unit."""

import operator
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from graphpool.frontends.torch.linking import with_strides
from tests.torch.support import (
    WIDTH,
    Layer,
    WithoutInductor,
    assert_like_eager,
    batch,
    pattern,
    pieces_of,
    stack,
)

pytestmark = pytest.mark.torch


def keys(model, **keywords):
    return {piece.encoded for piece in pieces_of(model, batch(), **keywords)}


def between_ends(*layers):
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Softplus(), *layers, nn.Linear(WIDTH, 2))


def split_and_check(model, *calls, **keywords):
    backend = WithoutInductor()
    compile_ = partial(torch.compile, backend=backend, fullgraph=True, **keywords)
    assert_like_eager(model, compile_, *(calls or [batch()]))
    return [pattern(pieces) for pieces in backend.graphs]


class Gated(Layer):
    def forward(self, x):
        gate, value = torch.cat([self.up(x), self.down(x)], -1).chunk(2, -1)
        return x - (gate.sigmoid() * value).cumsum(-1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_another_depth_and_other_weights_give_the_same_units(dynamic):
    found = [keys(between_ends(*stack(depth)), dynamic=dynamic) for depth in (2, 3, 8)]
    assert found[0] == found[1] == found[2]
    assert len(found[0]) == 3


@pytest.mark.parametrize("place", [0, 1, 3, 5])
@pytest.mark.parametrize(
    "edit", [Layer(torch.sin), Layer(lambda x: x * x.sigmoid()), Layer(scale=2)]
)
def test_an_edited_layer_gives_one_new_unit(place, edit):
    layers = list(stack(6))
    before = keys(between_ends(*layers))
    layers[place] = edit
    assert len(keys(between_ends(*layers)) - before) == 1


@pytest.mark.parametrize(
    ("layers", "most_distinct"),
    [("LGLGLGLG", 2), ("LLLLGGGG", 2), ("LLLGLLLGLLLG", 2), ("LGGLGGLGG", 3), ("LLL.GGG.LLL", 3)],
)
def test_alternating_layers_and_several_stacks_repeat(layers, most_distinct):
    kinds = {"L": Layer, "G": Gated, ".": nn.Softplus}
    pieces = pieces_of(nn.Sequential(*(kinds[letter]() for letter in layers)), batch())
    distinct = {piece.encoded: piece.weight for piece in pieces}
    assert len(distinct) <= most_distinct
    assert sum(distinct.values()) <= 0.4 * sum(piece.weight for piece in pieces)


def test_a_rarer_kind_of_layer_is_the_same_unit_at_either_end():
    def keys_of(layers):
        return keys(between_ends(*({"L": Layer, "G": Gated}[letter]() for letter in layers)))

    assert keys_of("GLLLGLLL") == keys_of("LLLGLLLG") == keys_of("LLLGLL")


def test_tiny_layers_are_taken_several_at_a_time_in_units_that_serve_any_depth():
    def layers(depth):
        return [m for _ in range(depth) for m in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]

    assert pattern(pieces_of(nn.Sequential(*layers(14)), batch())) == "aaabb"
    units = keys(between_ends(*layers(20)))
    assert keys(between_ends(*layers(9))) == keys(between_ends(*layers(11))) == units
    edited = between_ends(*layers(9), nn.Linear(WIDTH, WIDTH), nn.Tanh(), *layers(10))
    assert len(keys(edited) - units) == 1


class Translator(nn.Module):
    """The second half of a decoder's layer has the same ops as an encoder's layer."""

    def __init__(self, encoders, decoders):
        super().__init__()
        self.encoders, self.decoders = stack(encoders), stack(decoders)

    def forward(self, x):
        memory = x.cos()
        for layer in self.encoders:
            memory = memory + layer(memory * memory)
        x, memory = x.exp(), memory.exp()
        for layer in self.decoders:
            x = x + x.cumsum(0)
            x = x + layer(x * memory)
        return x.sum()


def test_two_stacks_with_parts_in_common_are_cut_alike_at_any_depths():
    assert keys(Translator(8, 3)) == keys(Translator(3, 6))


def test_small_repeats_that_stand_side_by_side_are_not_cut():
    layer = Layer()
    assert pattern(pieces_of(lambda x, y: [layer(x), layer(y)], batch(), batch())) == "a"
    many = [batch() for _ in range(12)]
    assert pattern(pieces_of(lambda xs: [layer(x) for x in xs], many)) == "a" * 12


def test_a_loop_over_time_gives_no_unit_for_each_step():
    class Recurrent(Layer):
        def forward(self, x):
            state = x[0]
            for time in range(6):
                state = super().forward(state + x[time])
            return x * state

    assert pattern(pieces_of(Recurrent(), batch(6))) == "a"
    assert pattern(pieces_of(stack(2, Recurrent), batch(6))) == "aa"


class Checkpointed(Layer):
    options = {}  # noqa: RUF012

    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False, **self.options)


def test_checkpointed_layers_are_told_apart_by_what_is_inside():
    model = stack(4, Checkpointed)
    model[2].scale = 0.25
    assert split_and_check(model) == ["aaba"]


def test_a_checkpoint_with_a_policy_stays_here():
    model = stack(4, Checkpointed)
    policy = partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
    model[1].options = {"context_fn": policy}
    assert split_and_check(model) == ["a-aa"]


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient


def test_an_autograd_function_travels_with_its_backward():
    assert split_and_check(stack(3, partial(Layer, StraightThrough.apply))) == ["aaa"]


def test_a_float_that_changes_between_calls_needs_no_compile_for_each_value():
    class Scaled(Layer):
        def forward(self, x, rate):
            return super().forward(x) * (1 - rate / 2)

    layers, backend = stack(3, Scaled), WithoutInductor()

    def run(x, rate):
        for layer in layers:
            x = layer(x, rate)
        return x

    compiled, x = torch.compile(run, backend=backend), batch()
    for rate in (0.1, 0.2, 0.3, 0.4):
        torch.testing.assert_close(compiled(x, rate), run(x, rate))
    assert [pattern(pieces) for pieces in backend.graphs] == ["aaa", "aaa"]


@pytest.mark.parametrize("scale", [torch.Tensor.mul, torch.Tensor.mul_])
def test_a_branch_that_is_only_detached_later_gets_no_gradient(scale):
    class Distilled(nn.Module):
        def __init__(self):
            super().__init__()
            self.student, self.teacher = stack(3), stack(3, Gated)

        def forward(self, x):
            target = x
            for student, teacher in zip(self.student, self.teacher, strict=True):
                x, target = student(x), scale(teacher(target), 0.5)
            return x - target.detach()

    assert len(split_and_check(Distilled())[0]) > 1


def test_a_layer_that_writes_to_the_last_one_s_output_is_not_cut_from_it():
    class Overwriting(Layer):
        def forward(self, x):
            return super().forward(x.mul_(0.5))

    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), *stack(4, Overwriting))
    pieces = pieces_of(model, batch())
    assert len(pieces) > 2
    assert all(piece.program.body.ops[0].target != "mul_" for piece in pieces)
    split_and_check(model)


def with_a_mask(use):
    """A model that fills a mask in place, and passes it to `use` in each layer."""
    layers = stack(3)

    def model(x):
        mask = torch.zeros(x.shape, dtype=torch.int64)
        mask[0] = 1
        for layer in layers:
            x = use(layer(x) * 2, mask)
        return x

    return model


def _set_an_item(x, mask):
    mask[1] = 2
    return x + mask


READS = {
    "a view": lambda x, mask: x + mask[:, :1].to(torch.int64),
    "indices": lambda x, mask: x + nn.functional.embedding(mask[:, 0], x),
    "an operand of a write": lambda x, mask: x.add_(mask),
    "a checkpoint": lambda x, mask: checkpoint(torch.mul, x, mask, use_reentrant=False),
}
WRITES = {
    "a method": lambda x, mask: x + mask[:].add_(1),
    "an operator": lambda x, mask: x + operator.iadd(mask, 1),
    "an item": _set_an_item,
    "a function": lambda x, mask: x + torch.neg_(mask),
    "an argument": lambda x, mask: x + nn.functional.relu(mask, True),
    "an output": lambda x, mask: x + torch.neg(mask, out=mask),
}


@pytest.mark.parametrize("use", READS)
def test_reading_what_was_filled_in_place_bars_no_cut(use):
    assert "bb" in pattern(pieces_of(with_a_mask(READS[use]), batch()))


@pytest.mark.parametrize("use", WRITES)
def test_writing_to_it_again_does(use):
    assert pattern(pieces_of(with_a_mask(WRITES[use]), batch())) == "a"


UNVERSIONED_WRITES = {
    "a list": lambda state, x: torch._foreach_add_([state], [x]),
    "an output by position": lambda state, x: nn.functional.normalize(x, 2.0, 1, 1e-12, state),
}


@pytest.mark.parametrize("write", UNVERSIONED_WRITES)
def test_a_view_sees_a_write_that_the_op_s_name_or_version_hides(write):
    class Model(nn.Sequential):
        @torch.no_grad()
        def forward(self, x):
            state = x * 2
            row = state[0]
            for layer in self:
                x = layer(x)
                UNVERSIONED_WRITES[write](state, x)
                x = layer(x * row).tanh()
            return x

    assert split_and_check(Model(*stack(4))) == ["a"]


def test_statistics_that_a_checkpoint_updates_are_a_write():
    layers, statistics = stack(4), (torch.zeros(WIDTH), torch.ones(WIDTH))
    norm = partial(nn.functional.batch_norm, training=True)

    def model(x):
        for layer in layers:
            x = checkpoint(norm, layer(x), *statistics, use_reentrant=False)
        return x

    assert len(pieces_of(model, batch())) <= 2


@pytest.mark.parametrize("use", ["returned", "detached", "read early"])
def test_a_running_sum_bars_no_cut_unless_it_is_read_early(use):
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.heads = stack(3), stack(3, partial(nn.Linear, WIDTH, WIDTH))

        def forward(self, x):
            total = torch.zeros_like(x)
            early = total[0] if use == "read early" else x
            for layer, head in zip(self.layers, self.heads, strict=True):
                x = layer(x)
                total += head(x)
            return x, early * 2, total.detach() if use == "detached" else total

    assert ("bbb" in split_and_check(Summing())[0]) == (use != "read early")


class Attending(Layer):
    def forward(self, x):
        with sdpa_kernel([SDPBackend.MATH], set_priority=True):
            x = nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3)[0, 0]
        return super().forward(x)


def test_a_choice_of_attention_kernels_travels_and_is_not_cut():
    assert split_and_check(stack(3, Attending)) == ["aaa"]
    assert torch.backends.cuda.flash_sdp_enabled()

    def model(x):
        # Without a priority here, PyTorch would keep the inner one for later tests.
        with sdpa_kernel(SDPBackend.MATH, set_priority=True):
            return layers(x)

    layers = stack(3, Attending)
    assert pattern(pieces_of(model, batch())) == "a"


def test_a_piece_gets_the_strides_that_it_was_compiled_for():
    x = torch.randn(3, 1, 4, requires_grad=True)
    assert with_strides(x, x.stride()) is x
    same = with_strides(x, (4, 99, 1))
    assert (same.stride(), same.data_ptr()) == ((4, 99, 1), x.data_ptr())
    moved = with_strides(x, (1, 3, 3))
    assert (moved.stride(), torch.equal(moved, x)) == ((1, 3, 3), True)
    assert torch.equal(*torch.autograd.grad(moved, x, x.detach()), x)
    assert with_strides(torch.ones(3, 4), (0, 1)).stride() == (0, 1)


class Mapped(Layer):
    def forward(self, x):
        pairs = torch.vmap(torch.vmap(lambda a, b: a @ b, (0, None)), (None, 0))(x, x.cos())
        return torch.vmap(lambda row: Layer.forward(self, row))(pairs.softmax(-1) @ x)


def test_a_vmap_travels():
    assert split_and_check(stack(3, Mapped), dynamic=True) == ["aaa"]


def test_a_vmap_is_not_cut_even_where_layers_repeat_inside_it():
    layers = stack(4)
    assert pattern(pieces_of(lambda x: torch.vmap(lambda row: layers(row))(x), batch())) == "a"
