"""What a compiled ONNX model asks of the VarManager: one request for each initializer."""

from blake3 import blake3

from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.tensors import Constant, Tensor
from graphpool.graphcore.memory.sizes import padded_size
from graphpool.proto.compiling import Job
from graphpool.proto.variables import Request, Requests


def initializer_requests(root: Graph, job: Job) -> Requests:
    nodes = (node for node in root.all_nodes() if node.desc.traits.static_memory)
    return Requests.of(_request(node, job) for node in nodes)


def _request(node: Node, job: Job) -> Request:
    value: Constant = node.attrs["value"]
    size = padded_size(value.nbytes)
    if node.desc.traits.variable:
        return Request(node.name, value.dtype, value.shape, size)
    if (
        value.dtype is DType.STRING
        and not isinstance(value, Tensor)
        and isinstance(value.source, int)
    ):
        size = job.weight_sizes[value.source]
    # Exporters' names repeat between models, so a constant is managed under its content.
    content = content_digest(value, job.weight_digests).hex()
    return Request(
        content, value.dtype, value.shape, size, kind="constant", label=node.name, digest=content
    )


def content_digest(constant: Constant, weights: tuple[bytes, ...]) -> bytes:
    """Of a constant's bytes or, for a recipe, of its expression and its operands' digests."""
    if isinstance(constant, Tensor):
        return blake3(constant.data).digest()
    if isinstance(constant.source, int):
        return weights[constant.source]
    recipe = constant.source
    operands = [
        item and (item.dtype.value, item.shape, content_digest(item, weights))
        for item in recipe.operands
    ]
    expression = recipe.op.kind, recipe.op.version, dict(recipe.op.attrs), recipe.output, operands
    # A context of its own keeps a recipe from ever passing for stored bytes.
    return blake3(ascii(expression).encode(), derive_key_context="graphpool recipe 1").digest()
