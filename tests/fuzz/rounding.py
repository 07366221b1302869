"""How far a result may move if it "differs by rounding only".

A fixed tolerance is too loose for most graphs and too tight after a cancellation. So the original
is run with noise of a few units in the last place on every float operation, and each element may
move by a small multiple of what that noise does to it.
"""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from tests.shapes.oracle import REFUSALS

__all__ = ["EXACT_OPS", "REFUSALS", "rounded_values", "session_for", "spreads"]

EXACT_OPS = frozenset(
    """
    Abs Cast CastLike Ceil Clip Concat ConcatFromSequence Constant ConstantOfShape Dropout Expand
    Flatten Floor Gather Identity If Loop Max MaxPool Min Neg Pad ReduceMax Relu Reshape Scan
    SequenceAt SequenceConstruct SequenceErase SequenceInsert Sign Slice Split SplitToSequence
    Squeeze Tile Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)
"""Ops with one right answer however they are computed, or whatever they are fused into."""

_ABSOLUTE_ERROR_OPS = frozenset(("Cos", "Erf", "HardSigmoid", "Sigmoid", "Sin", "Softplus", "Tanh"))
_POLES = {"Div": 1, "Pow": 0, "Reciprocal": 0}
_FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
_NOISE = 2.0**-20  # For doubles too, as attributes such as epsilon have only 32 bits.
_RUNS = 12


def session_for(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = options.enable_mem_pattern = False
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # Otherwise a product is summed in another order once its operand has become a constant.
    options.add_session_config_entry("session.disable_prepacking", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def bodies_of(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph):
    graphs = [graph]
    for item in graphs:
        graphs += [body for node in item.node for body in bodies_of(node)]
    return graphs


def rounded_values(graph):
    """The names of the values downstream of arithmetic. Only the floats among them can move."""
    rounded = set()
    for node in graph.node:
        nodes = [node, *(n for body in bodies_of(node) for g in graphs_in(body) for n in g.node)]
        if node.op_type not in ("Shape", "Size") and any(
            item.op_type not in EXACT_OPS or rounded.intersection(item.input) for item in nodes
        ):
            rounded.update(node.output)
    return rounded


def spreads(model, feed, expected):
    """For each output, how far the noise moves each element; infinite where it leaves the reals."""
    session = session_for(_with_noise(model))
    widest = [np.zeros(array.shape) for array in expected]
    for _ in range(_RUNS):
        for index, (array, noisy) in enumerate(zip(expected, session.run(None, feed), strict=True)):
            if array.dtype.kind == "f":
                same = (array == noisy) | (np.isnan(array) & np.isnan(noisy))
                distance = np.nan_to_num(abs(array - noisy), nan=np.inf, posinf=np.inf)
                widest[index] = np.maximum(widest[index], np.where(same, 0, distance))
    return widest


def _with_noise(model):
    model = onnx.shape_inference.infer_shapes(model)
    # onnxruntime has no later RandomUniformLike, and since then these ops have only gained types.
    model.opset_import[0].version = min(model.opset_import[0].version, 21)
    graphs = graphs_in(model.graph)
    floats = {t.name for graph in graphs for t in graph.initializer if t.data_type in _FLOAT_TYPES}
    for graph in graphs:
        values = (*graph.input, *graph.value_info, *graph.output)
        floats |= {v.name for v in values if v.type.tensor_type.elem_type in _FLOAT_TYPES}
    seeds = iter(range(1, 1 << 20))

    def noise(source, target, op_type="Mul", width=_NOISE):
        centre, seed = float(op_type == "Mul"), next(seeds)
        bounds = {"low": centre - width, "high": centre + width, "seed": float(seed * 7919)}
        yield helper.make_node("RandomUniformLike", [source], [f"noise{seed}"], **bounds)
        yield helper.make_node(op_type, [source, f"noise{seed}"], [target])

    for graph in reversed(graphs):
        nodes = []
        for node in graph.node:
            result = node.output[0]
            if node.op_type in EXACT_OPS or result not in floats:
                nodes.append(node)
                continue
            for index, name in enumerate(node.input[: 1 if node.op_type == "Pow" else None]):
                if name in floats:
                    node.input[index] = f"{result}/operand{index}"
                    nodes += noise(name, node.input[index])
            if node.op_type in _POLES:  # A fusion may change the sign of a zero divisor.
                divisor = node.input[_POLES[node.op_type]]
                nodes += noise(divisor, f"{result}/divisor", "Add", width=1e-30)
                node.input[_POLES[node.op_type]] = f"{result}/divisor"
            node.output[0] = f"{result}/exact"
            op_type = "Add" if node.op_type in _ABSOLUTE_ERROR_OPS else "Mul"
            nodes += [node, *noise(node.output[0], result, op_type)]
        graph.CopyFrom(
            helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
        )
    return model
