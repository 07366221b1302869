import pytest

from graphpool.scheduler.pool import client as client_module
from tests.pool import toy


@pytest.fixture
def toy_submitter(monkeypatch):
    """Gives this process the toy workers' code version."""
    monkeypatch.setattr(client_module, "code_version", lambda: toy.CODE)
