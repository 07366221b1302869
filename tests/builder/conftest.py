import pytest


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHPOOL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GRAPHPOOL_POOL", raising=False)
