"""Images cross cuts in channels-last order, and nobody outside can tell."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from graphpool.frontends.torch import linking
from tests.torch.support import (
    WithoutInductor,
    assert_like_eager,
    fallbacks,
    pattern,
    pieces_of,
    with_backend,
)

pytestmark = pytest.mark.torch


class Block(nn.Module):
    def __init__(self, middle=torch.sigmoid):
        super().__init__()
        self.first, self.second = (nn.Conv2d(4, 4, 3, padding=1, bias=False) for _ in range(2))
        self.norm, self.middle = nn.BatchNorm2d(4), middle

    def forward(self, x):
        y = self.second(self.middle(self.first(x) * 2 + 1))
        y = self.norm(y * 0.5)
        y += x
        return y.relu()


class Network(nn.Module):
    """It returns what `ending` makes of each block's result."""

    def __init__(self, middles=(torch.sigmoid,) * 4, ending=lambda results: results[-1]):
        super().__init__()
        self.stem, self.ending = nn.Conv2d(3, 4, 1), ending
        self.blocks = nn.ModuleList(map(Block, middles))

    def forward(self, x):
        results = [self.stem(x).tanh()]
        for block in self.blocks:
            results.append(block(results[-1]))
        return self.ending(results)


def images(size=5):
    return torch.randn(2, 3, size, size + 1)


def through_a_view(x):
    return x.view(2, -1).softmax(-1).view(x.shape)


def without_inductor(model, **keywords):
    return torch.compile(model, backend=WithoutInductor(), fullgraph=True, **keywords)


@pytest.mark.parametrize("dynamic", [False, True])
def test_equal_blocks_stay_one_unit_and_nothing_is_copied_between_them(dynamic, monkeypatch):
    copies, restride = [], linking._Restride.apply
    monkeypatch.setattr(linking._Restride, "apply", lambda *a: copies.append(1) or restride(*a))
    backend = WithoutInductor()
    model = torch.compile(Network(), backend=backend, dynamic=dynamic)
    assert model(images()).is_contiguous()
    (pieces,) = backend.graphs
    assert pattern(pieces).startswith("abbb")
    assert all(len(piece.channels_last) == 2 for piece in pieces[1:4])
    assert len(copies) == 1


@pytest.mark.parametrize(
    "middle", [through_a_view, lambda x: functional.dropout(x, 0.5), lambda x: x.mT.mT]
)
def test_a_block_that_depends_on_strides_keeps_them_and_changes_no_other(middle):
    middles = [torch.sigmoid] * 6
    before = {piece.encoded for piece in pieces_of(Network(middles), images())}
    middles[3] = middle
    (new,) = (p for p in pieces_of(Network(middles), images()) if p.encoded not in before)
    assert not new.channels_last


def write_to_an_early_result(results):
    results[2].mul_(2)
    return results[2], results[2][0], results[-1]


@pytest.mark.parametrize(
    "ending",
    [list, lambda results: (results[2], results[2].view(-1), results[-1].view(2, -1))],
)
def test_results_have_the_values_strides_and_sharing_of_eager_mode(ending):
    model = Network([torch.sigmoid, torch.sigmoid, through_a_view, torch.sigmoid] * 2, ending)
    assert_like_eager(model, without_inductor, images(), images(7), tolerance=1e-3)
    with torch.no_grad():
        got, wanted = without_inductor(model)(images()), model(images())
    assert [y.stride() for y in got] == [y.stride() for y in wanted]
    shared = [[y.data_ptr() == ys[0].data_ptr() for y in ys] for ys in (got, wanted)]
    assert shared[0] == shared[1]


def test_a_later_write_reaches_all_who_hold_the_tensor():
    model = Network([torch.sigmoid] * 6, write_to_an_early_result)
    with torch.no_grad():
        assert_like_eager(model, without_inductor, images(), tolerance=1e-3)


def test_a_graph_that_turns_gradients_on_for_itself_keeps_them():
    def with_gradients(x):
        with torch.enable_grad():
            return model(x)

    model, x = Network(), images()
    with torch.no_grad():
        y = without_inductor(with_gradients)(x)
    got, wanted = (torch.autograd.grad(z.sum(), model.stem.weight) for z in (y, model(x)))
    torch.testing.assert_close(got, wanted, rtol=1e-3, atol=1e-3)


def test_an_image_with_one_channel_keeps_its_strides():
    """A convolution would choose another layout for its result than Inductor's code expects."""

    def block():
        return nn.Sequential(nn.Conv2d(1, 4, 1), *(nn.Tanh() for _ in range(8)), nn.Conv2d(4, 1, 1))

    pieces = pieces_of(nn.Sequential(*(block() for _ in range(4))), torch.randn(2, 1, 5, 6))
    assert len(pieces) > 2
    ones = [n for p in pieces for n in p.channels_last if n.meta["example_value"].shape[1] == 1]
    assert not ones


def test_a_built_block_saves_no_mask_beside_its_result():
    def note(tensor):
        dtypes.add(tensor.dtype)
        return tensor

    model, dtypes = Network(), set()
    ends = [piece.outputs[0].target for piece in pieces_of(model, images())]
    assert ends.count("relu") == 4
    assert_like_eager(model, with_backend, images(), tolerance=1e-3)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        with_backend(model)(images())
    assert (dtypes, fallbacks()) == ({torch.float32}, [])
