import pytest

from graphpool.scheduler.pool import client as client_module
from tests.pool import toy


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHPOOL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GRAPHPOOL_POOL", raising=False)


@pytest.fixture
def toy_submitter(monkeypatch):
    """Gives this process the toy workers' code version."""
    monkeypatch.setattr(client_module, "code_version", lambda: toy.CODE)
