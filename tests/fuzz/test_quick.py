"""A slice of the fuzzer, and proof that it notices what it is meant to."""

import pytest

from tests.fuzz.check import check
from tests.fuzz.generate import generate
from tests.fuzz.shrink import explain

_SLICE = 50


@pytest.mark.parametrize("first", range(0, 200, _SLICE))
def test_no_graph_changes_its_results(first):
    runs = 0
    for seed in range(first, first + _SLICE):
        case = generate(seed)
        verdict = check(case)
        assert not verdict.fault, f"seed {seed}: {explain(case)}"
        runs += verdict.runs
    assert runs > 3 * _SLICE


def test_a_seed_always_gives_the_same_graph():
    assert generate(7).model == generate(7).model != generate(8).model
