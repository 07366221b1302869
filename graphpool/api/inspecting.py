"""What `graphpool inspect` says of a model."""

from typing import Any

from graphpool.graphcore.formats.source import Source


def summarise(source: Source) -> dict[str, Any]:
    inputs, outputs = source.declared_types()
    return {
        "format": source.format,
        "nodes": source.model.count_nodes(),
        "subgraphs": len(source.model.graphs) - 1,
        "weights": len(source.weights.sizes),
        "weight_bytes": sum(source.weights.sizes),
        "inputs": [{"name": name, "type": text} for name, text in inputs],
        "outputs": [{"name": name, "type": text} for name, text in outputs],
        "ops": dict(source.model.count_ops().most_common()),
    }
