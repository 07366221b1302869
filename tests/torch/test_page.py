"""The HTML page of a process's graphs, and the guide's examples, which end by writing one."""

import re
import sys
from html import unescape

import pytest
import torch

import graphpool.torch
from graphpool.frontends.torch.reporting import Report
from graphpool.scheduler.backend import Progress
from tests.docs.pages import page
from tests.docs.running import run_examples
from tests.torch.support import batch, stack, with_backend

pytestmark = pytest.mark.torch


def page_text():
    body = re.sub(r"(?s)<(style|script).*?</\1>", "", graphpool.torch.to_html())
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", body)).split())


def test_it_shows_repeats_builds_misses_and_hits(new_host):
    new_host()
    for depth in (4, 6):
        torch.compiler.reset()
        with_backend(stack(depth))(batch())
    first, second = page_text().split("Graph 2")
    (report, _) = graphpool.torch.reports()
    assert re.search(r"Unit 0 \d+ nodes compiled \N{MULTIPLICATION SIGN} 4", first)
    assert report["misses"][0]["why"] in first
    assert report["workers"][0] in first
    assert re.search(r"Unit 0 \d+ nodes cached \N{MULTIPLICATION SIGN} 6", second)
    assert "Variables" not in first + second


def test_it_shows_a_fallback_and_its_reason_stays_text(monkeypatch):
    def fail(*_):
        raise RuntimeError("<img src=x>")

    monkeypatch.setattr("graphpool.frontends.torch.compiling.split", fail)
    with_backend(lambda x: x.t())(torch.ones(2, 3))
    assert "<img" not in graphpool.torch.to_html()
    assert "Fallbacks Reason Nodes RuntimeError: <img src=x> 1" in page_text()


def test_a_process_that_has_compiled_nothing_has_a_page():
    assert "Graphs 0 with 0 nodes" in page_text()


def test_the_examples_of_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page("guides/pytorch.md"), monkeypatch)
    assert "Graph 1" in (tmp_path / "graphs.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("rank", "is_shown"), [("0", True), ("1", False)])
def test_a_host_s_first_rank_shows_progress_on_a_terminal(rank, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("LOCAL_RANK", rank)
    with Report(torch.fx.symbolic_trace(lambda x: x)).progress() as show:
        if show:
            show(Progress("compile", done=2, total=3))
    assert ("2/3" in capsys.readouterr().err) == is_shown
