"""The examples of docs/reports.md run, and print what it shows."""

import re
import shlex

import pytest

from examples import transformer
from tests.reports.support import run, saved
from tests.support.environment import PROJECT


@pytest.mark.slow
def test_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = transformer.build(layers=6, hidden=16)
    saved(model, "model.onnx")
    [node for node in model.graph.node if node.op_type == "Sigmoid"][3].op_type = "Relu"
    saved(model, "edited.onnx")
    page = (PROJECT / "docs" / "reports.md").read_text(encoding="utf-8")
    for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", page):
        if language == "python":
            exec(code, {})
            continue
        commands, _, shown = code.removeprefix("$ ").partition("...\n")
        for command in commands.splitlines():
            assert run(*shlex.split(command)[1:]).stdout.endswith(shown)
    assert (tmp_path / "model.html").exists()
    assert (tmp_path / "build" / "index.html").exists()
