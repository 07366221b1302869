"""What a compiled model asks of the VarManager: a request for each tensor in variable memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from graphpool.graphcore.errors import GraphError
from graphpool.graphcore.ir.descs import TensorDesc
from graphpool.graphcore.ir.dtypes import DType
from graphpool.graphcore.ir.graph import Graph
from graphpool.graphcore.ir.node import Node
from graphpool.graphcore.ir.tensors import Constant, Tensor, Weight
from graphpool.graphcore.memory.assignment import Assignment
from graphpool.graphcore.memory.output_sizes import FILE_CONSTANT, value_length, with_size
from graphpool.graphcore.memory.sizes import padded_size
from graphpool.graphcore.memory.static import StaticTensor, manager_name, text_attribute
from graphpool.graphcore.passes.ge.variable_formats import TRANS_ROAD, is_road
from graphpool.proto.compiling import Job
from graphpool.proto.variables import BroadcastRecord, Kind, Request, Requests, TransStep, VarDesc


def initializer_requests(root: Graph, job: Job) -> Requests:
    """Of an ONNX model."""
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
    content = job.weights.digest(value).hex()
    return Request(
        content, value.dtype, value.shape, size, kind="constant", label=node.name, digest=content
    )


def take_roads(root: Graph) -> dict[str, tuple[TransStep, ...]]:
    """Take off each variable the trans road that a pass left there. It belongs to the session."""
    roads: dict[str, tuple[TransStep, ...]] = {}
    for node in root.all_nodes():
        if node.desc.traits.variable and (road := node.attrs.get(TRANS_ROAD)) and is_road(road):
            steps = [
                TransStep(op_type, _var_desc(with_size(source)), _var_desc(with_size(target)))
                for op_type, source, target in road
            ]
            roads.setdefault(manager_name(node), tuple(steps))
            node.desc = replace(node.desc, attrs=node.attrs.without(TRANS_ROAD))
    return roads


def static_requests(
    assignment: Assignment, roads: Mapping[str, Sequence[TransStep]], job: Job
) -> Requests:
    """Of a model whose memory has been assigned."""
    broadcasts = [
        BroadcastRecord(variable, node, index, offset, size, offset, size)
        for variable, node, index, offset, size, _ in assignment.broadcasts
    ]
    homes = enumerate(broadcast.request for broadcast in assignment.broadcasts)
    buffers = [(request, index) for index, request in homes if request is not None]
    requests = _static_requests(assignment, job)
    return Requests.of(requests, broadcasts, buffers=buffers, roads=roads.items(), changed=roads)


def _static_requests(assignment: Assignment, job: Job) -> Iterator[Request]:
    for index, static in enumerate(assignment.statics):
        node, name, desc, is_rdma, _ = static
        kind, digest, location, offset = _kind(static), "", "", 0
        value = node.attrs.get("value")
        if kind == "file_constant":
            location, offset = text_attribute(node, "location"), node.attrs.get("offset", 0)
            if type(offset) is not int:
                raise GraphError(f"{node}: its `offset` must be an integer, not {offset!r}")
        elif kind == "constant" and value_length(node.desc, job.weight_sizes):
            assert isinstance(value, Tensor | Weight)
            digest = job.weights.digest(value).hex()
        yield Request(
            name,
            *_var_desc(desc),
            kind=kind,
            memory="rdma" if is_rdma else "hbm",
            label="" if name == node.name else node.name,
            digest=digest,
            location=location,
            offset=offset,
            source=assignment.sources.get(index, ""),
        )


def _kind(static: StaticTensor) -> Kind:
    desc = static.node.desc
    if static.borrowed:
        return "reference"
    if desc.traits.variable:
        return "variable"
    if desc.kind == FILE_CONSTANT:
        return "file_constant"
    return "constant" if desc.traits.constant else "placeholder"


def _var_desc(desc: TensorDesc) -> VarDesc:
    origin = desc.origin_shape, desc.origin_dtype, desc.origin_format
    return VarDesc(desc.dtype, desc.shape, desc.size, desc.format, *origin)
