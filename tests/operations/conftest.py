import pytest


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHPOOL_HOME", str(tmp_path / "home"))
    for name in ("GRAPHPOOL_POOL", "GRAPHPOOL_PASSWORD"):
        monkeypatch.delenv(name, raising=False)
