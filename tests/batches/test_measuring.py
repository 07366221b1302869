"""The gates on outputs and on latency, on models that onnxruntime runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphpool
from graphpool import ge
from graphpool.api.batch import timing
from graphpool.api.batch.baseline import Measurements
from graphpool.api.batch.measuring import Measuring
from graphpool.api.batch.summary import ModelSummary
from graphpool.api.batch.thresholds import MeasuredLimits
from graphpool.frontends.onnx.measuring.outline import Outlined
from graphpool.frontends.onnx.measuring.soft_rounding import soften_rounding
from graphpool.frontends.runners import CannotMeasureError
from tests.batches.support import save
from tests.support.commands import run
from tests.support.onnx_models import assert_same_results, feeds_for, parse, session

WIDTH = 32
SIGNATURE = f"g (float[batch,{WIDTH}] x) => (float[batch,{WIDTH}] y)"
OUTPUTS, LATENCY = {"max_output_change": 0.01}, {"max_latency_growth": "10%"}


def layers(count=3, zeroed=None, scale=1.0, last="y = Identity(h)", signature=SIGNATURE):
    """Residual layers, so that a zeroed matrix leaves outputs of the usual size."""
    random, steps, weights = np.random.default_rng(1), ["h0 = Identity(x)"], {}
    for n in range(count):
        steps += [f"m{n} = MatMul(h{n}, w{n}) t{n} = Tanh(m{n}) h{n + 1} = Add(h{n}, t{n})"]
        matrix = random.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH
        weights[f"w{n}"] = matrix * np.float32(scale * (n != zeroed))
    return parse(f"{signature} {{ {' '.join(steps)} h = Identity(h{count}) {last} }}", **weights)


def measured(model, limits, old=None, feeds=()):
    """In this process, and as if the model's file had changed."""
    result = graphpool.compile(model)
    result.save("m.onnx", external_data=True)
    summary = ModelSummary("m.onnx", "m.onnx", "ok")
    baseline = old and Measurements(**old.measured)
    runner = result.runner(Path("m.onnx"), feeds)
    Measuring(summary, baseline, lambda: runner, None, "").run(MeasuredLimits.of(limits))
    return summary


def failures(before, after, limits, **options):
    found = measured(after, limits, measured(before, limits, **options), **options)
    return [(row.what, row.change) for row in found.regressions]


@pytest.mark.parametrize("layer", range(3))
def test_a_zeroed_matrix_fails(layer):
    ((what, change),) = failures(layers(), layers(zeroed=layer), OUTPUTS)
    assert (what, change[:12]) == ("values of 'y'", "changed by 0")


def test_a_change_within_the_limit_passes_and_is_reported():
    old = measured(layers(), OUTPUTS)
    assert measured(layers(scale=1.000001), OUTPUTS, old).measured == old.measured
    found = measured(layers(scale=1.02), OUTPUTS, old)
    assert (found.regressions, 0.001 < found.output_change < 0.01) == ([], True)


def test_a_random_model_is_compared_on_the_same_draws():
    noisy = "r = RandomNormalLike(h) y = Add(h, r)"
    assert not failures(layers(last=noisy), layers(last=noisy), OUTPUTS)
    assert failures(layers(last=noisy), layers(last=noisy, zeroed=1), OUTPUTS)


def test_scores_show_a_change_that_no_label_shows():
    labels = {"signature": f"g (float[batch,{WIDTH}] x) => (int64[batch,1] y)"}
    plain = layers(last="y = ArgMax<axis=1>(h)", **labels)
    doubled = layers(last="d = Add(h, h) y = ArgMax<axis=1>(d)", **labels)
    with_softmax = layers(last="s = Softmax(h) y = ArgMax<axis=1>(s)", **labels)
    assert [what for what, _ in failures(plain, doubled, OUTPUTS)] == ["values of 'y (scores)'"]
    assert not failures(plain, with_softmax, OUTPUTS)


def test_the_scores_behind_a_threshold_are_compared():
    flags = {"signature": f"g (float[batch,{WIDTH}] x) => (bool[batch,{WIDTH}] y)"}
    flags["last"] = "k = Constant<value = float {9}>() y = Less(k, h)"
    found = failures(layers(**flags), layers(zeroed=1, **flags), OUTPUTS)
    assert [what for what, _ in found] == ["values of 'y (scores)'"]


def test_a_decoder_is_also_run_on_a_prompt_with_an_empty_cache():
    def decoder(gain):
        text = """g (float[b,n,4] x, float[b,p,4] past, bool use_cache) => (float[b,m,4] y) {
            y = If(use_cache) <
                then_branch = a () => (float[b,m,4] r) { r = Concat<axis=1>(past, x) },
                else_branch = c () => (float[b,m,4] r) { r = MatMul(x, w) }> }"""
        return parse(text, w=np.full((4, 4), gain, np.float32))

    assert failures(decoder(1), decoder(0), OUTPUTS)


def test_a_tie_that_rounding_breaks_the_other_way_passes(caplog):
    def nearly_tied(ahead):
        bias = np.full(512, 0.3, np.float32) - (np.arange(512) > 1) * np.float32(0.1)
        bias[ahead] = np.nextafter(bias[ahead], np.float32(1))
        text = "g (float[4,512] x) => (int64[4,1] y) { s = Add(x, b) y = ArgMax<axis=1>(s) }"
        return parse(text, b=np.roll(bias, 2))

    feeds = [{"x": np.zeros((4, 512), np.float32)}]
    assert not failures(nearly_tied(0), nearly_tied(1), OUTPUTS, feeds=feeds)
    assert "for rounding" in caplog.text


def quantised(kind, zeroed=None, scale=0.05, wobble=0.0):
    """Twelve layers, which is enough for rounding to 8 bits to amplify a last bit."""
    random, steps = np.random.default_rng(2), ["h0 = Mul(x, wobble)"]
    weights = {"wobble": np.float32(1 + wobble), "s": np.float32(scale), "z": np.uint8(128)}
    layer = {
        "dynamic": """q#, s#, z# = DynamicQuantizeLinear(h#) p# = MatMulInteger(q#, w#, z#)
            c# = Cast<to=1>(p#) k# = Mul(s#, unit) m# = Mul(c#, k#)""",
        "static": """q# = QuantizeLinear(h#, s, z) a# = DequantizeLinear(q#, s, z)
            b# = DequantizeLinear(w#, unit) m# = MatMul(a#, b#)""",
    }[kind]
    for n in range(12):
        steps += [f"{layer} t# = Sin(m#) h{n + 1} = Add(h#, t#)".replace("#", str(n))]
        # With more than 7 bits, onnxruntime's sums overflow on an x86 without VNNI.
        weights[f"w{n}"] = random.integers(-63, 64, (WIDTH, WIDTH), np.int8) * (n != zeroed)
    text = f"{SIGNATURE} {{ {' '.join(steps)} y = Identity(h12) }}".replace("batch", "512")
    return parse(text, unit=np.float32(0.004), **weights)


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_a_quantised_model_needs_no_allowance_for_rounding(kind):
    old = measured(quantised(kind), OUTPUTS)
    assert measured(quantised(kind, wobble=1e-5), OUTPUTS, old).output_change < 1e-3
    assert measured(quantised(kind, zeroed=11), OUTPUTS, old).regressions
    real = session(quantised(kind)).run(None, {"x": (x := np.ones((512, WIDTH), np.float32))})[0]
    soften_rounding((softened := quantised(kind)).graph)
    gap = session(softened).run(None, {"x": x})[0] - real
    assert 0 < np.linalg.norm(gap) < 0.2 * np.linalg.norm(real)


@pytest.mark.parametrize("scale", [0.01, 0.5])
def test_a_scale_that_clips_or_is_too_coarse_fails(scale):
    assert failures(quantised("static"), quantised("static", scale=scale), OUTPUTS)


def test_outputs_that_rounding_alone_changes_much_cannot_pass_on_that_allowance():
    chaotic = "k = Constant<value = float {1e5}>() a = Mul(h, k) y = Sin(a)"
    ((_, change),) = failures(layers(last=chaotic), layers(last=chaotic, scale=1.000002), OUTPUTS)
    assert change.startswith("not measured: rounding alone")


def test_labels_that_rounding_alone_changes_much_cannot_pass_without_scores():
    labels = {"signature": f"g (float[batch,{WIDTH}] x) => (int64[batch,{WIDTH}] y)"}
    labels["last"] = "k = Constant<value = float {1e7}>() a = Mul(h, k) y = Cast<to=7>(a)"
    assert failures(layers(**labels), layers(zeroed=1, **labels), OUTPUTS)


def test_other_feeds_or_no_record_cannot_pass():
    old = measured(layers(), OUTPUTS)
    feeds = [{"x": np.ones((1, WIDTH), np.float32)}]
    found = measured(layers(), OUTPUTS | LATENCY, old, feeds)
    assert [row.change[:40] for row in found.regressions] == [
        "not measured: the baseline was run on ot",
        "not measured: the baseline has no record",
    ]


BRANCHES = """g (float[2,32] x, bool c) => (float[2,32] y) {
    h = MatMul(x, w)
    y = If(c) <then_branch = a () => (float[2,32] r) { r = MatMul(h, v) },
               else_branch = b () => (float[2,32] r) { k = Clip(h, , top) r = Add(k, x) }>
}"""


@pytest.mark.parametrize("external", [False, True])
def test_a_stand_in_with_the_same_weights_is_the_model(external):
    model = parse(BRANCHES, v=(32, 32), w=(32, 32), top=np.float32(0.5))
    feeds = [{"x": np.ones((2, 32), np.float32), "c": np.array(c)} for c in (True, False)]
    onnx.save(
        onnx.load_from_string(model.SerializeToString()), "m.onnx", save_as_external_data=external
    )
    outlined = Outlined(Path("m.onnx"))
    assert not outlined.write_stand_in(outlined.outline.content, Path("again.onnx"))
    assert_same_results(model, Path("again.onnx"), feeds)


def outlined(model):
    onnx.save(model, name := f"{len(list(Path().iterdir()))}.onnx")
    return Outlined(Path(name))


def test_an_outline_is_small_and_follows_the_work_alone():
    usual = outlined(layers()).outline
    renamed = layers(scale=2)
    renamed.doc_string = renamed.graph.node[1].name = "other"
    renamed.graph.node[1].output[0] = renamed.graph.node[2].input[0] = "other"
    assert outlined(renamed).outline.digest == usual.digest
    assert outlined(layers(scale=1e-40)).outline.digest != usual.digest
    assert outlined(layers(last="y = Neg(h)")).outline.digest != usual.digest
    assert len(outlined(layers(100)).outline.content) < len(usual.content) + 500


def test_a_stand_in_finds_its_weights_in_another_model_or_makes_them_up():
    short, long = outlined(layers(2)), outlined(layers(3))
    assert not long.write_stand_in(short.outline.content, Path("short.onnx"))
    assert_same_results(layers(2), Path("short.onnx"), feeds_for(layers(2)))
    assert short.write_stand_in(long.outline.content, Path("long.onnx"))
    onnx.checker.check_model("long.onnx", full_check=True)
    with pytest.raises(CannotMeasureError, match="damaged"):
        short.write_stand_in(long.outline.content[:-40], Path("cut.onnx"))


@pytest.fixture
def time_by_nodes(monkeypatch):
    """A run takes 10 ms for each node of the file that was loaded."""
    from graphpool.frontends.onnx.measuring import runner

    now, load, compare = [0.0], runner._load, timing.compare_latency

    def counting(path, feeds):
        run, nodes = load(path, feeds), len(onnx.load(path).graph.node)
        return lambda: (run(), now.__setitem__(0, now[0] + nodes / 100))

    def clock():
        now[0] += 1e-9
        return now[0]

    monkeypatch.setattr(runner, "_load", counting)
    monkeypatch.setattr(timing, "compare_latency", lambda *given: compare(*given, clock))


def test_the_baseline_s_model_is_rebuilt_and_timed_beside_the_new_one(time_by_nodes):
    ((what, change),) = failures(layers(4), layers(5), LATENCY)
    assert (what, change) == ("latency", "+25.0% (+25.0% to +25.0%), limit 10%")
    assert not failures(layers(4), layers(4, last="y = Neg(h)"), LATENCY)
    assert not failures(layers(5), layers(4), LATENCY)


def test_a_model_with_other_inputs_is_timed_on_its_own(time_by_nodes):
    renamed = layers(5, signature=SIGNATURE.replace(" x)", " z)"))
    renamed.graph.node[0].input[0] = "z"
    assert [what for what, _ in failures(layers(4), renamed, LATENCY)] == ["latency"]


@pytest.mark.parametrize(
    ("least", "most", "said"), [(0.05, 0.15, "too close to the limit"), (-0.2, 0.5, "too noisy")]
)
def test_an_undecided_timing_is_never_silent(monkeypatch, caplog, least, most, said):
    monkeypatch.setattr(timing, "compare_latency", lambda *_: timing.Timing(1, 0.1, least, most))
    found = failures(layers(1), layers(2), LATENCY)
    assert said in (found[0][1] if said == "too noisy" else caplog.text)
    assert len(found) == (said == "too noisy")


@pytest.mark.parametrize("limit", [{"max_output_change": "-1"}, {"max_latency_growth": "0.1"}])
def test_a_bad_limit_is_refused_before_any_work(limit):
    with pytest.raises(graphpool.InputError, match="or any, not"):
        graphpool.batch(save("a.onnx"), "out", **limit)
    assert not Path("out").exists()


@pytest.mark.slow
def test_the_command_records_and_then_gates():
    Path("zoo").mkdir()
    onnx.save(layers(), "zoo/a.onnx"), onnx.save(layers(2), "zoo/b.onnx")
    command = "batch", "zoo", "--max-output-change", "0.01", "--max-latency-growth", "10%"
    run(*command, "-o", "cold"), run(*command, "-o", "base")
    run(*command, "-o", "out", "--baseline", "base/baseline.json")
    (text,) = {Path(folder, "baseline.json").read_text() for folder in ("cold", "base", "out")}
    assert len(text.splitlines()) == 30

    onnx.save(layers(zeroed=1), "zoo/a.onnx")
    for baseline in "base/baseline.json", "base/summary.json":
        done = run(*command, "-o", "out", "--baseline", baseline, "--json", status=1)
        rows = json.loads(done.stdout)["gate"]["regressions"]
        assert [(row["name"], row["what"]) for row in rows] == [("a.onnx", "values of 'y'")]


@pytest.mark.slow
def test_a_folded_weight_that_changes_only_in_a_shared_file_fails():
    """Each run starts afresh, as in CI, so the two model files are the same."""
    for factor, gate in (2, None), (3, graphpool.Gate("2/baseline.json")):
        text = f"{SIGNATURE} {{ v = Mul(w, k) y = MatMul(x, v) }}"
        onnx.save(parse(text, w=(WIDTH, WIDTH), k=np.float32(factor)), "a.onnx")
        shared = {"weights_file": f"{factor}/weights.bin", "session": f"s{factor}"}
        result = graphpool.batch("a.onnx", str(factor), gate=gate, **shared, **OUTPUTS)
    assert Path("2/a.onnx").read_bytes() == Path("3/a.onnx").read_bytes()
    assert [row.what for row in result.regressions] == ["values of 'y'"]


@pytest.mark.slow
def test_a_manifest_gives_limits_and_feeds_to_each_model():
    np.savez("x.npz", x=np.ones((1, WIDTH), np.float32))
    Path("zoo.toml").write_text(
        """
        defaults = { max-output-change = 0.01 }
        models = [
            { path = "a.onnx", feed = "x.npz" },
            { path = "b.onnx", max-output-change = "any" },
        ]
        """
    )
    for zeroed in None, 0:
        onnx.save(layers(zeroed=zeroed), "a.onnx"), shutil.copy("a.onnx", "b.onnx")
        result = graphpool.batch(
            "zoo.toml", "out", gate=graphpool.Gate("out") if zeroed == 0 else None
        )
    assert result.worse == ["a.onnx"]
    assert result.models[0].measured["values"]["y"]["size"] == WIDTH


@pytest.mark.slow
def test_a_model_that_cannot_be_run_passes_only_while_it_is_unchanged():
    def write(op):
        graphpool.compile(ge.build("g", op(ge.Data(desc=ge.tensor([4])), name="y"))).save("g.air")

    write(ge.Relu)
    graphpool.batch("g.air", "base", **OUTPUTS, **LATENCY)
    gate = graphpool.Gate("base/baseline.json", **OUTPUTS, **LATENCY)
    result = graphpool.batch("g.air", "out", gate=gate)
    assert result.ok
    assert "cannot be measured" in result.models[0].warnings[0]
    write(ge.Sigmoid)
    rows = graphpool.batch("g.air", "out", gate=gate).regressions
    assert [(row.what, row.change[:12]) for row in rows] == [
        ("outputs", "not measured"),
        ("latency", "not measured"),
    ]
