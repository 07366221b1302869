import pytest

from tests.limits.growth import SHAPES, calls_to_compile, compile_saved, saved


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_graph_is_about_four_times_the_work(shape, tmp_path):
    compile_saved(saved(shape, 250, tmp_path))  # So that imports do not count.
    small, large = (calls_to_compile(saved(shape, count, tmp_path)) for count in (300, 1200))
    assert large < 6 * small
