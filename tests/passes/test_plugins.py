"""The example plug-in, found through its entry points, as a user would run it."""

import json
import shutil
import tomllib

import onnx
import pytest

from tests.support.environment import PROJECT
from tests.support.onnx_models import assert_same_results, feeds_for, ops, parse, run_graphpool

MODEL = 'g (float[b] x) => (float[b] y) <float k = {3}> { e = Exp(x) ["cube"] y = Pow(e, k) }'


@pytest.fixture
def site(tmp_path):
    """The files that installing the plug-in would leave."""
    example, site = PROJECT / "examples" / "plugin", tmp_path / "site"
    project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
    (record := site / "graphpool_example_passes-1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    points = project["entry-points"]["graphpool.passes"]
    lines = [f"{name} = {target}" for name, target in points.items()]
    (record / "entry_points.txt").write_text("\n".join(["[graphpool.passes]", *lines]))
    shutil.copy(example / "example_passes.py", site)
    onnx.save(parse(MODEL), tmp_path / "m.onnx")
    return site


def run(site, *arguments):
    return run_graphpool(*arguments, cwd=site.parent, PYTHONPATH=str(site))


def test_it_runs_when_named_and_its_code_is_in_the_cache_key(site):
    def units_compiled():
        done = run(site, "compile", "m.onnx", "--passes", "default,expand-powers", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["units"]["compiled"]

    assert [units_compiled(), units_compiled()] == [1, 0]
    model, result = parse(MODEL), onnx.load(site.parent / "m.opt.onnx")
    assert ops(result) == {"Exp": 1, "Mul": 2}
    assert_same_results(model, result, feeds_for(model), rtol=1e-6)
    with (site / "example_passes.py").open("a") as source:
        source.write("# Edited.\n")
    assert units_compiled() == 1


def test_it_is_listed_with_its_options(site):
    listed = {
        item["name"]: item["options"] for item in json.loads(run(site, "passes", "--json").stdout)
    }
    assert listed["expand-powers"] == {"largest": 3}


def test_a_failure_names_pass_node_and_unit_and_can_be_replayed(site):
    source = site / "example_passes.py"
    source.write_text(source.read_text().replace("product = base\n", "product = base.oops\n"))
    failed = run(site, "compile", "m.onnx", "--passes", "expand-powers", "--dump-units", "units")
    assert failed.returncode == 1
    assert "'expand-powers' failed at node 'cube' (Pow) in graph 'g', in unit 0" in failed.stderr
    assert not (site.parent / "m.opt.onnx").exists()
    replayed = run(site, "replay", "units/unit-0.txt", "--passes", "expand-powers")
    assert (replayed.returncode, "oops" in replayed.stderr) == (1, True)
    assert "onnx.Pow" in run(site, "replay", "units/unit-0.txt", "--passes", "forbid-op").stdout
