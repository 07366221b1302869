import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

from examples import transformer


def run(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("kv_cache", [False, True])
def test_the_decoder_is_valid_and_runs_at_any_size(kv_cache):
    model = transformer.build(layers=2, hidden=32, kv_cache=kv_cache)
    onnx.checker.check_model(model, full_check=True)
    for batch, sequence, past in [(1, 1, 0), (3, 5, 2)]:
        logits, *_ = run(model, transformer.feeds(model, batch, sequence, past))
        assert logits.shape == (batch, sequence, transformer.VOCABULARY)
        assert np.isfinite(logits).all()


def test_decoding_from_the_cache_agrees_with_one_whole_pass():
    whole, cached = (transformer.build(2, 32, kv_cache=flag) for flag in (False, True))
    feeds = transformer.feeds(whole, batch=1, sequence=6)
    tokens = feeds["input_ids"]
    first = transformer.feeds(cached, batch=1, sequence=4, past=0) | {"input_ids": tokens[:, :4]}
    _, *present = run(cached, first)
    past = dict(zip(list(first)[2:], present, strict=True))
    logits, *_ = run(cached, feeds | past | {"input_ids": tokens[:, 4:]})
    np.testing.assert_allclose(logits, run(whole, feeds)[0][:, 4:], atol=1e-4)


def test_the_seed_changes_the_weights_alone():
    first, again, other = (transformer.build(1, 16, seed) for seed in (0, 0, 1))
    assert first == again
    assert first.graph.node == other.graph.node
    assert first.graph.initializer != other.graph.initializer


def test_the_script_writes_the_model_and_refuses_an_odd_width(tmp_path):
    path = tmp_path / "new" / "decoder.onnx"
    assert CliRunner().invoke(transformer.main, [str(path), "--hidden", "20"]).exit_code == 2
    assert CliRunner().invoke(transformer.main, [str(path), "--layers", "1"]).exit_code == 0
    assert onnx.load(path) == transformer.build(layers=1)
