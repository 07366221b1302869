"""The embedded cache: its budget, and what happens when it is damaged or cannot be written."""

from contextlib import closing

import pytest

import graphpool
from graphpool.scheduler.embedded.cache import LocalCache
from graphpool.scheduler.embedded.database import FILE_NAME, connect, home_folder, transaction
from tests.support.onnx_models import parse

MODEL = "g (float[4] x) => (float[4] y) { i = Identity(x) y = Max(i, w) }"


@pytest.fixture
def database():
    with closing(connect(home_folder())) as connection:
        yield connection


def test_the_entry_used_longest_ago_goes_first(database):
    cache = LocalCache(database, budget=3500)
    for key in "abc":
        cache.put({key: key.encode() * 1000})
    cache.get("a")
    cache.put({"d": bytes(1000), "too large": bytes(4000)})
    assert sorted(cache.get([*"abcd", "too large"])) == ["a", "c", "d"]
    assert 3000 < cache.stats()["bytes"] <= 3500


def test_the_budget_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("GRAPHPOOL_CACHE_SIZE", "0")
    reports = [graphpool.compile(parse(MODEL, w=(4,))).report for _ in range(2)]
    assert [report["units"]["compiled"] for report in reports] == [1, 1]


def test_a_damaged_entry_is_a_miss(database):
    first = graphpool.compile(parse(MODEL, w=(4,)))
    with transaction(database):
        database.execute("UPDATE cache_blobs SET blob = substr(blob, 1, length(blob) - 1)")
    second = graphpool.compile(parse(MODEL, w=(4,)))
    assert (second.report["units"]["compiled"], second.to_proto()) == (1, first.to_proto())


def test_an_unusable_home_costs_only_the_cache_unless_a_session_needs_it(caplog):
    (home_folder() / FILE_NAME).write_bytes(b"not a database" * 100)
    assert graphpool.compile(parse(MODEL, w=(4,))).report["nodes_after"] == 1
    assert "compiling without the cache" in caplog.text
    with pytest.raises(graphpool.InputError, match="is damaged"):
        graphpool.compile(parse(MODEL, w=(4,)), session="run")
