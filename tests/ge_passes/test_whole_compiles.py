"""Passes and lowering together, as a compile runs them."""

import pytest

import graphpool
from graphpool.graphcore.formats.ge.reader import read_model
from graphpool.graphcore.ir.equality import first_difference
from graphpool.graphcore.ir.flatten import unflatten
from tests.ge_passes.support import optimise
from tests.lowering.random_flow import feeds_for, random_flow
from tests.support.ge_interpreter import run

SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]


def compiled(model, path, **options):
    graphpool.compile(model, cache=False, **options).save(path)
    return unflatten(read_model(path).model)


@pytest.mark.parametrize("seed", range(100, 110))
def test_the_passes_keep_the_meaning_and_settle(seed):
    graph = random_flow(seed, depth=2)
    expected = [run(graph, feeds) for feeds in feeds_for(seed)]
    optimise(graph)
    assert [run(graph, feeds) for feeds in feeds_for(seed)] == expected
    left = graph.all_nodes()
    optimise(graph)
    assert graph.all_nodes() == left


@pytest.mark.parametrize("seed", SEEDS)
def test_split_unsplit_and_repeated_compiles_agree(seed, tmp_path):
    source, path = random_flow(seed, depth=2), tmp_path / "first.air"
    graph = compiled(source, path)
    for feeds in feeds_for(seed):
        assert run(graph, feeds) == run(source, feeds)
    assert first_difference(graph, compiled(source, tmp_path / "one.air", split=False)) is None
    assert first_difference(graph, compiled(path, tmp_path / "again.txt")) is None
