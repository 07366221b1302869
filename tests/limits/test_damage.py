from collections import Counter

import pytest

from tests.limits.damage import OUTCOMES

LONG = pytest.param(range(60, 1000), marks=pytest.mark.slow, id="long")


@pytest.mark.parametrize("seeds", [pytest.param(range(60), id="quick"), LONG])
@pytest.mark.parametrize("kind", OUTCOMES)
def test_damaged_input_is_refused_or_works(kind, seeds, tmp_path):
    outcomes = Counter(OUTCOMES[kind](seed, tmp_path) for seed in seeds)
    assert outcomes.keys() == {"refused", "accepted"}
