import pytest

from tests.lowering.graphs import Sketch


@pytest.fixture
def s():
    return Sketch()
