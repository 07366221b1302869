"""Generate a Llama-style decoder with dynamic batch and sequence axes.

    python -m examples.transformer decoder.onnx --layers 24

The graph is written the way a tracing exporter leaves one: every size is read back with Shape and
Gather, every literal is a Constant node, weights are transposed at run time, and Casts change
nothing. The weights are seeded noise, so the outputs mean nothing.
"""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

OPSET = 17
HEAD_SIZE = 16
VOCABULARY = 256
_END = np.iinfo(np.int64).max


class _Design(NamedTuple):
    """What may differ from layer to layer."""

    inner: int
    gate: str = "Sigmoid"
    epsilon: float = 1e-6


def _designs(layers: int, hidden: int, varied: bool) -> list[_Design]:
    if not varied:
        return [_Design(2 * hidden)] * layers
    random = np.random.default_rng(0)
    widths = random.integers(hidden, 3 * hidden, layers).tolist()
    gates = random.choice(["Sigmoid", "Tanh", "Softsign", "HardSigmoid", "Erf"], layers).tolist()
    epsilons = [1e-6 * (1 + layer / layers) for layer in range(layers)]
    return list(map(_Design, widths, gates, epsilons))


class _Tracer:
    """Collects nodes and weights, and names them after the module that is being traced."""

    def __init__(self, seed: int) -> None:
        self.scope = "model"
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.default_rng(seed)
        self._uses: Counter[str] = Counter()

    def op(self, op_type: str, *inputs: str, output: str = "", **attrs: Any) -> str:
        stem = f"/{self.scope.replace('.', '/')}/{op_type}"
        name = f"{stem}_{self._uses[stem]}" if self._uses[stem] else stem
        self._uses[stem] += 1
        output = output or f"{name}_output_0"
        self.nodes.append(helper.make_node(op_type, inputs, [output], name, **attrs))
        return output

    def integers(self, values: ArrayLike) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def floats(self, values: ArrayLike) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(values, np.float32)))

    def weight(self, name: str, *shape: int, mean: float = 0, spread: float = 1) -> str:
        values = self._random.normal(mean, spread, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, f"{self.scope}.{name}.weight"))
        return self.weights[-1].name

    def to_float(self, x: str) -> str:
        return self.op("Cast", x, to=TensorProto.FLOAT)

    def dim(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), self.integers(axis), axis=0)

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.op("Unsqueeze", x, self.integers(axes))

    def shape(self, *dims: str | int) -> str:
        parts = [self.unsqueeze(d, 0) if isinstance(d, str) else self.integers([d]) for d in dims]
        return self.op("Concat", *parts, axis=0)

    def slice_last(self, x: str, start: str | int, end: str | int) -> str:
        bounds = self.shape(start), self.shape(end)
        return self.op("Slice", x, *bounds, self.integers([-1]), self.integers([1]))

    def linear(self, name: str, x: str, width: int, new_width: int, output: str = "") -> str:
        weight = self.weight(name, new_width, width, spread=width**-0.5)
        return self.op("MatMul", x, self.op("Transpose", weight, perm=[1, 0]), output=output)


def _rms_norm(trace: _Tracer, name: str, x: str, hidden: int, epsilon: float = 1e-6) -> str:
    x = trace.to_float(x)
    variance = trace.op("ReduceMean", trace.op("Pow", x, trace.floats(2)), axes=[-1])
    root = trace.op("Sqrt", trace.op("Add", variance, trace.floats(epsilon)))
    normal = trace.to_float(trace.op("Mul", x, trace.op("Div", trace.floats(1), root)))
    return trace.op("Mul", trace.weight(name, hidden, mean=1, spread=0.1), normal)


def _rotary_tables(trace: _Tracer, positions: str) -> tuple[str, str]:
    frequencies = trace.floats(10_000 ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))
    angles = trace.op("Mul", trace.unsqueeze(trace.to_float(positions), 1), frequencies)
    angles = trace.op("Concat", angles, angles, axis=-1)
    return trace.op("Cos", angles), trace.op("Sin", angles)


def _rotate(trace: _Tracer, x: str, tables: tuple[str, str]) -> str:
    cos, sin = (trace.unsqueeze(table, 0, 1) for table in tables)
    half = trace.op("Div", trace.dim(x, 3), trace.integers(2))
    half = trace.op("Cast", half, to=TensorProto.INT64)
    front, back = trace.slice_last(x, 0, half), trace.slice_last(x, half, _END)
    turned = trace.op("Concat", trace.op("Neg", back), front, axis=-1)
    return trace.op("Add", trace.op("Mul", x, cos), trace.op("Mul", turned, sin))


def _mask(trace: _Tracer, positions: str, total: str) -> str:
    """What is added to the scores, to hide later tokens and padding."""
    keys = trace.op("Range", trace.integers(0), total, trace.integers(1))
    causal = trace.op("LessOrEqual", keys, trace.unsqueeze(positions, 1))
    present = trace.op("Cast", trace.unsqueeze("attention_mask", 1, 2), to=TensorProto.BOOL)
    target = trace.shape(trace.dim("input_ids", 0), 1, -1, -1)
    # This is how `expand`, to which -1 means "as it is", comes out.
    one = numpy_helper.from_array(np.ones(1, np.int64))
    ones = trace.op("ConstantOfShape", trace.op("Shape", target), value=one)
    unset = trace.op("Equal", target, trace.op("Mul", ones, trace.integers(-1)))
    causal = trace.op("Expand", causal, trace.op("Where", unset, ones, target))
    hidden = trace.floats(np.finfo(np.float32).min)
    return trace.op("Where", trace.op("And", causal, present), trace.floats(0), hidden)


def _attention(
    trace: _Tracer, x: str, hidden: int, tables: tuple[str, str], mask: str, cache: int | None
) -> str:
    batch, length = trace.dim(x, 0), trace.dim(x, 1)

    def heads(name: str) -> str:
        flat = trace.linear(name, x, hidden, hidden)
        split = trace.op("Reshape", flat, trace.shape(batch, length, -1, HEAD_SIZE))
        return trace.op("Transpose", split, perm=[0, 2, 1, 3])

    query, key = _rotate(trace, heads("q_proj"), tables), _rotate(trace, heads("k_proj"), tables)
    value = heads("v_proj")
    if cache is not None:
        key, value = (
            trace.op(
                "Concat", f"past.{cache}.{part}", new, axis=2, output=f"present.{cache}.{part}"
            )
            for part, new in (("key", key), ("value", value))
        )
    scores = trace.op("MatMul", query, trace.op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = trace.op("Div", scores, trace.op("Sqrt", trace.to_float(trace.dim(query, 3))))
    scores = trace.op("Add", scores, trace.slice_last(mask, 0, trace.dim(key, 2)))
    shares = trace.to_float(trace.op("Softmax", scores, axis=-1))
    mixed = trace.op("Transpose", trace.op("MatMul", shares, value), perm=[0, 2, 1, 3])
    joined = trace.op("Reshape", mixed, trace.shape(batch, length, -1))
    return trace.linear("o_proj", joined, hidden, hidden)


def _feed_forward(trace: _Tracer, x: str, hidden: int, design: _Design) -> str:
    gate = trace.linear("gate_proj", x, hidden, design.inner)
    gate = trace.op("Mul", gate, trace.op(design.gate, gate))
    inner = trace.op("Mul", gate, trace.linear("up_proj", x, hidden, design.inner))
    return trace.linear("down_proj", inner, design.inner, hidden)


def build(
    layers: int = 24, hidden: int = 64, seed: int = 0, kv_cache: bool = False, varied: bool = False
) -> onnx.ModelProto:
    """The decoder. With `kv_cache`, each layer takes and returns its keys and values.

    With `varied`, no two layers are alike, as in a searched or pruned architecture.
    """
    if layers < 1 or hidden < 1 or hidden % HEAD_SIZE:
        raise ValueError(f"give at least one layer, and a width that is a multiple of {HEAD_SIZE}")
    trace = _Tracer(seed)
    x = trace.op("Gather", trace.weight("embed_tokens", VOCABULARY, hidden), "input_ids")
    past = trace.dim("past.0.key", 2) if kv_cache else trace.integers(0)
    total = trace.op("Add", past, trace.dim(x, 1))
    positions = trace.op("Range", past, total, trace.integers(1))
    tables, mask = _rotary_tables(trace, positions), _mask(trace, positions, total)
    for layer, design in enumerate(_designs(layers, hidden, varied)):
        trace.scope = f"model.layers.{layer}"
        normal = _rms_norm(trace, "input_layernorm", x, hidden, design.epsilon)
        attended = _attention(trace, normal, hidden, tables, mask, layer if kv_cache else None)
        x = trace.op("Add", x, attended)
        normal = _rms_norm(trace, "post_attention_layernorm", x, hidden, design.epsilon)
        x = trace.op("Add", x, _feed_forward(trace, normal, hidden, design))
    trace.scope = "model"
    trace.linear("lm_head", _rms_norm(trace, "norm", x, hidden), hidden, VOCABULARY, "logits")

    declare = helper.make_tensor_value_info
    seen = "total" if kv_cache else "sequence"
    inputs = [
        declare("input_ids", TensorProto.INT64, ["batch", "sequence"]),
        declare("attention_mask", TensorProto.INT64, ["batch", seen]),
    ]
    outputs = [declare("logits", TensorProto.FLOAT, ["batch", "sequence", VOCABULARY])]
    for layer in range(layers if kv_cache else 0):
        for part in ("key", "value"):
            for side, name, length in ((inputs, "past", "past"), (outputs, "present", "total")):
                dims: list[str | int] = ["batch", hidden // HEAD_SIZE, length, HEAD_SIZE]
                side.append(declare(f"{name}.{layer}.{part}", TensorProto.FLOAT, dims))
    graph = helper.make_graph(trace.nodes, "decoder", inputs, outputs, trace.weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])


def feeds(
    model: onnx.ModelProto, batch: int = 2, sequence: int = 7, past: int = 3, seed: int = 0
) -> dict[str, NDArray[Any]]:
    """Valid inputs for a model from `build`. `past` counts only if it has a cache."""
    random = np.random.default_rng(seed)
    caches = model.graph.input[2:]
    mask = np.ones((batch, sequence + (past if caches else 0)), np.int64)
    mask[1:, 1:][:, -2:] = 0  # All rows but the first end in padding.
    inputs: dict[str, NDArray[Any]] = {
        "input_ids": random.integers(VOCABULARY, size=(batch, sequence)),
        "attention_mask": mask,
    }
    for cache in caches:
        heads = cache.type.tensor_type.shape.dim[1].dim_value
        inputs[cache.name] = random.standard_normal((batch, heads, past, HEAD_SIZE), np.float32)
    return inputs


@click.command(context_settings={"show_default": True})
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--layers", default=24)
@click.option("--hidden", default=64, help=f"The width, a multiple of {HEAD_SIZE}.")
@click.option("--seed", default=0, help="Another seed gives the same graph with other weights.")
@click.option("--kv-cache", is_flag=True, help="Take and return each layer's keys and values.")
@click.option("--varied", is_flag=True, help="Make no two layers alike.")
def main(path: Path, layers: int, hidden: int, seed: int, kv_cache: bool, varied: bool) -> None:
    """Write a decoder with dynamic axes to PATH."""
    try:
        model = build(layers, hidden, seed, kv_cache, varied)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    click.echo(f"Wrote {path}: {layers} layers, {len(model.graph.node):,} nodes with constants")


if __name__ == "__main__":
    main()
