import pytest

from graphpool.scheduler.pool import client as client_module
from tests.pool import toy


@pytest.fixture
def toy_submitter(monkeypatch, tmp_path):
    """Gives this process the toy workers' code version, and a home of its own."""
    monkeypatch.setattr(client_module, "code_version", lambda: toy.CODE)
    monkeypatch.setenv("GRAPHPOOL_HOME", str(tmp_path / "home"))
