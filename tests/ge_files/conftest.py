import pytest

from tests.ge_files.support import Files


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
