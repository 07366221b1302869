"""Exported programs to packages, as users meet it. A build is slow, so the tests share theirs."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import graphpool
from graphpool.frontends.runners import CannotMeasureError
from graphpool.frontends.torch import machine
from graphpool.frontends.torch.exported.measuring import PackageRunner
from graphpool.frontends.torch.exported.models import ParsedProgram
from graphpool.frontends.torch.private import cpp
from tests.docs.pages import page
from tests.docs.running import run_examples
from tests.support.commands import run
from tests.support.onnx_models import parse
from tests.support.workers import running_workers
from tests.torch.exported.models import ODD_NAME, Coarse, Tricky, save, trained

pytestmark = pytest.mark.torch


def exported(seed, path="model.pt2", kind=Tricky):
    model = trained(kind, seed)
    save(model.export(), path)
    return model


def loaded(path):
    with cpp.vectors_checked_by(machine.compiler_takes):  # Its own check takes seconds.
        return torch._inductor.aoti_load_package(str(path))


def assert_like_eager(model, path, *sizes):
    package = loaded(path)
    for batch, length in sizes or [(3, 5)]:
        args, keywords = model.call(batch, length)
        with torch.no_grad():
            wanted = model(*args, **keywords)
        got = package(*args, **dict(reversed(keywords.items())))
        torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


def test_a_worker_builds_it_and_the_result_is_collected_later(pool_url):
    model = exported(0)
    with running_workers(pool_url) as (worker,):
        job = run("submit", "model.pt2", "--pool", pool_url).stdout.split()[0]
        run("status", job, "--pool", pool_url)
        run("result", job, "--pool", pool_url, "-o", "out.pt2", "--report", "report.json")
    assert json.loads(Path("report.json").read_bytes())["workers"] == [worker.name]
    assert_like_eager(model, "out.pt2")
    exported(1)
    ended = run("result", job, "--pool", pool_url, "-o", "other.pt2", status=2)
    assert "its weights have changed" in ended.stderr


def test_a_retrained_model_compiles_nothing_and_has_its_own_weights():
    exported(0)
    graphpool.compile("model.pt2")
    model = exported(1, "re trained.PT2")
    script = (
        "import graphpool, sys; result = graphpool.compile('re trained.PT2'); "
        "result.save('out.pt2'); print(result.report['units']['compiled'], 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["0", str(model.scalar.is_cuda)]
    assert_like_eager(model, "out.pt2", (3, 5), (1, 4), (64, 100), (7, 7))
    for threads in (3, 12):
        torch.set_num_threads(threads)
        assert_like_eager(trained(Tricky, 1), "out.pt2")


def test_the_package_keeps_the_ranges_and_the_names(monkeypatch):
    model, other = exported(0), trained(Tricky, 1)
    run("compile", "model.pt2", "-o", "out.pt2")
    monkeypatch.setenv("AOTI_RUNTIME_CHECK_INPUTS", "1")
    assert_like_eager(model, "out.pt2", (1, 4), (64, 100))
    for sizes in ((65, 5), (3, 3), (3, 101)):
        with pytest.raises(RuntimeError):
            assert_like_eager(model, "out.pt2", sizes)

    package, model = loaded("out.pt2"), trained(Tricky, 0)
    assert {"scalar", "single", "few", "columns", "plain"} < set(package.get_constant_fqns())
    package.load_constants({"few": other.few, "scalar": other.scalar}, check_full_update=False)
    model.few, model.scalar = other.few, other.scalar
    args, keywords = model.call()
    got, wanted = (run(*args, **keywords)["logits"] for run in (package, model))
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


def test_no_text_of_the_file_is_in_the_generated_code_and_the_bytes_are_the_same():
    program = trained(Tricky, 0).export()
    graphpool.compile(save(program, "model.pt2")).save("from file.pt2")
    graphpool.compile(program).save("from memory.pt2")
    assert Path("from file.pt2").read_bytes() == Path("from memory.pt2").read_bytes()
    with zipfile.ZipFile("from file.pt2") as package:
        code = "".join(package.read(n).decode() for n in package.namelist() if n.endswith(".cpp"))
    assert "weight0" in code
    assert not any(text in code for text in ("columns", "logits", ODD_NAME[:5], "models.py"))
    with pytest.raises(graphpool.InputError, match="may not replace"):
        graphpool.compile("model.pt2").save("model.pt2")


def test_verify_tells_the_packages_of_two_checkpoints_apart():
    exported(0)
    exported(1, "other.pt2")
    ended = run("compile", "model.pt2", "-o", "out.pt2", "--verify", "--html", "page.html")
    assert "verified on 4 feeds" in ended.output
    assert all(text in Path("page.html").read_text() for text in ("PyTorch model", "columns"))
    assert "'logits' differs" in run("verify", "other.pt2", "out.pt2", status=1).output
    assert "not an AOTInductor package" in run("verify", "model.pt2", "other.pt2", status=2).output
    assert "compiled already" in run("compile", "out.pt2", status=2).output

    (ids, extra), keywords = Tricky.call(2, 9)
    names = [
        item["name"] for item in json.loads(run("inspect", "model.pt2", "--json").stdout)["inputs"]
    ]
    feed = dict(zip(names, (ids, extra[ODD_NAME], keywords["bias"]), strict=True))
    assert list(graphpool.verify("model.pt2", "out.pt2", feeds=feed).feeds) == ["feed 0"]
    np.savez("odd.npz", **{name: x.cpu()[:3] for name, x in feed.items()})
    ended = run("verify", "model.pt2", "out.pt2", "--feed", "odd.npz", status=2)
    assert "is float32[3, 16], not float32[2*(s0=1..64), 16]" in ended.output


def test_a_decomposed_model_in_bfloat16_writes_what_eager_mode_writes():
    exported(0, kind=Coarse)
    graphpool.compile("model.pt2")
    model = exported(1, kind=Coarse)
    result = graphpool.compile("model.pt2", verify=True)
    result.save("out.pt2")
    assert result.report["units"]["compiled"] == 0
    random, rounded = result.verification.notes
    assert "'output.1' is random" in random
    assert "'output.0' is outside the tolerance, but only by rounding" in rounded
    with pytest.raises(graphpool.VerificationError):
        graphpool.verify("model.pt2", "out.pt2", atol=1e-6)
    exported(2, "other.pt2", Coarse)
    with pytest.raises(graphpool.VerificationError, match=r"'output\.0' differs"):
        graphpool.verify("other.pt2", "out.pt2")

    model.norm.bias.data += 3
    graphpool.compile(model.export()).save("out.pt2")
    (image, total), _ = model.call()
    got, _, *numbers = loaded("out.pt2")(image, ours := total.clone())
    torch.testing.assert_close(got, model(image, total)[0], rtol=0.1, atol=0.1)
    assert ours.item() == total.item() != 1
    assert [number.item() for number in numbers] == [2.5, True, total.item()]


def test_a_zoo_of_two_formats_is_gated_on_its_outputs():
    Path("zoo").mkdir()
    exported(0, "zoo/tricky.pt2")
    onnx.save(parse("g (float[4] x) => (float[4] y) { y = Neg(x) }"), "zoo/negation.onnx")
    graphpool.compile("zoo/tricky.pt2").save("zoo/a package.pt2")
    gate = "--max-output-change", "0.01", "--max-latency-growth", "10%"
    run("batch", "zoo", "-o", "main", *gate, "--html", "page.html")
    assert {"tricky.pt2", "negation.onnx"} <= {path.name for path in Path("main").iterdir()}
    assert not Path("main/a package.pt2").exists()
    run("batch", "zoo", "-o", "same", *gate, "--baseline", "main/baseline.json")
    exported(1, "zoo/tricky.pt2")
    ended = run("batch", "zoo", "-o", "new", *gate, "--baseline", "main/baseline.json", status=1)
    assert "logits" in ended.output


def test_a_program_is_rebuilt_from_its_outline_to_be_timed(device):
    if device != "cpu":
        pytest.skip("only CPU time is measured")
    runners = []
    for kind in (Tricky, Coarse):
        exported(0, path := Path(f"{kind.__name__}.pt2"), kind)
        runners.append(PackageRunner(ParsedProgram(path).exported, Path("unused"), ()))
    outline = runners[0].outline().content
    assert len(outline) < 8000
    with runners[1].side_by_side(outline) as loads:
        old, new = (load()()[0][0] for load in loads)
    assert (old.shape, new.shape) == ((3, 5, 50), (2, 4, 6, 6))
    with pytest.raises(CannotMeasureError, match="damaged"), runners[1].side_by_side(outline[:-9]):
        pass


def test_the_examples_of_the_guide(monkeypatch):
    with cpp.vectors_checked_by(machine.compiler_takes):
        run_examples(page("guides/exported-programs.md"), monkeypatch)
