"""Getting weights past protobuf, which would copy every one of them into memory and out again.

Protobuf parses and writes everything else. This module only steps over whole fields.
"""

from collections.abc import Callable, Iterator
from mmap import mmap
from typing import NamedTuple, TypeAlias

from google.protobuf.message import DecodeError

from graphpool.graphcore.formats.onnx.schema import pb
from graphpool.graphcore.formats.weights import Buffer
from graphpool.graphcore.formats.wire_fields import LENGTH_DELIMITED, stretches
from graphpool.graphcore.limits import MAX_PROTOBUF_NESTING

IN_MODEL_FILE = "graphpool.in_model_file"
"""An `external_data` key that marks a tensor whose bytes were left in the model's own file."""

LARGE_FIELD_BYTES = 1 << 14

# For each kind of message, the fields that lead towards tensors, and the kind that they hold.
_TOWARDS_TENSORS = {
    "model": {pb.ModelProto.GRAPH_FIELD_NUMBER: "graph"},
    "graph": {
        pb.GraphProto.NODE_FIELD_NUMBER: "node",
        pb.GraphProto.INITIALIZER_FIELD_NUMBER: "tensor",
    },
    "node": {pb.NodeProto.ATTRIBUTE_FIELD_NUMBER: "attribute"},
    "attribute": {
        pb.AttributeProto.T_FIELD_NUMBER: "tensor",
        pb.AttributeProto.G_FIELD_NUMBER: "graph",
    },
    "tensor": {},
}


class Deferred(NamedTuple):
    """Bytes of known length that are produced only while they are being written."""

    length: int
    chunks: Callable[[], Iterator[Buffer]]


Pieces: TypeAlias = list[bytes | Deferred]
"""A serialised message. Joining two messages of one type merges them."""


def length_of(pieces: Pieces) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.length for piece in pieces)


def field(number: int, pieces: Pieces) -> Pieces:
    """`pieces` as the content of a message or bytes field."""
    return [_field_header(number, length_of(pieces)), *pieces]


def chunks_of(pieces: Pieces) -> Iterator[Buffer]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from piece.chunks()


def without_large_tensors(model: mmap) -> bytes:
    """A serialised model, with each large `raw_data` replaced by its place in the file."""
    return _strip(model, 0, len(model), "model", 0)


def _strip(data: mmap, start: int, end: int, kind: str, depth: int) -> bytes:
    if depth > MAX_PROTOBUF_NESTING:
        raise DecodeError("messages are nested too deeply")
    parts = []
    kept_from = start
    for number, field_start, content, field_end in stretches(data, start, end, LARGE_FIELD_BYTES):
        if kind == "tensor" and number == pb.TensorProto.RAW_DATA_FIELD_NUMBER:
            replacement = _reference(content, field_end - content)
        elif inner := _TOWARDS_TENSORS[kind].get(number):
            stripped = _strip(data, content, field_end, inner, depth + 1)
            replacement = _field_header(number, len(stripped)) + stripped
        else:
            continue
        parts += [data[kept_from:field_start], replacement]
        kept_from = field_end
    return b"".join([*parts, data[kept_from:end]])


def _reference(offset: int, length: int) -> bytes:
    tensor = pb.TensorProto(data_location=pb.TensorProto.EXTERNAL)
    for key, value in ((IN_MODEL_FILE, 1), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    return tensor.SerializeToString()


def _field_header(number: int, length: int) -> bytes:
    header = bytearray()
    for value in (number << 3 | LENGTH_DELIMITED, length):
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)
