import pytest


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GRAPHPOOL_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("GRAPHPOOL_POOL", raising=False)
