import pytest

# Loaded here once, and not by each process that a batch forks.
import graphpool.scheduler.stages  # noqa: F401


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
