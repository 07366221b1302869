"""Count the nodes of optimised models, and compare their outputs with the original's.

    python -m benchmarks.check ORIGINAL RESULT...

Prints a JSON list with a record for each of those, in order. The feeds lie beside the original.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]


def count_nodes(model: onnx.ModelProto) -> int:
    return len(nodes_of(model))


def nodes_of(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Nodes other than Constant, with those of subgraphs and of inlined functions."""
    graphs = [(onnx.inliner.inline_local_functions(model) if model.functions else model).graph]
    nodes = []
    while graphs:
        for node in graphs.pop().node:
            nodes.append(node)
            for attribute in node.attribute:
                graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs
    return [node for node in nodes if node.op_type != "Constant"]


def outputs_of(path: Path, feeds: list[Tensors]) -> list[Tensors]:
    options = onnxruntime.SessionOptions()
    # Otherwise the runtime's own rewrites could hide a fault, or add one.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, feed), strict=True)) for feed in feeds]


def difference(actual: Tensors, expected: Tensors) -> str | None:
    if list(actual) != list(expected):
        return "the outputs have other names"
    for name, wanted in expected.items():
        if (actual[name].dtype, actual[name].shape) != (wanted.dtype, wanted.shape):
            return f"{name} has another type or shape"
        rtol, atol = (1e-3, 1e-4) if wanted.dtype.kind == "f" else (0, 0)
        if not np.allclose(actual[name], wanted, rtol, atol, equal_nan=True):
            return f"{name} differs"
    return None


def check(original: Path, results: list[Path]) -> list[dict[str, Any]]:
    feeds = [dict(np.load(original.with_suffix(f".feed{index}.npz"))) for index in range(2)]
    expected = outputs_of(original, feeds)
    records: list[dict[str, Any]] = [{"nodes": count_nodes(onnx.load(original)), "problem": None}]
    for path in results:
        nodes = None
        try:
            nodes = count_nodes(onnx.load(path))
            differences = map(difference, outputs_of(path, feeds), expected)
            problem = next(filter(None, differences), None)
        except Exception as error:  # noqa: BLE001  Onnxruntime's errors share no other base.
            problem = f"does not run: {error}"
        records.append({"nodes": nodes, "problem": problem})
    return records


if __name__ == "__main__":
    first, *others = map(Path, sys.argv[1:])
    print(json.dumps(check(first, others)))
