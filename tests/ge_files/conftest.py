import pytest

from tests.ge_files.support import Files


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHPOOL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GRAPHPOOL_POOL", raising=False)
    return Files(tmp_path)
