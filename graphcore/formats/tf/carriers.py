"""The three kinds of file that hold a GraphDef."""

from collections.abc import Iterator
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from graphpool.graphcore.errors import InputError
from graphpool.graphcore.formats.schemas import Message
from graphpool.graphcore.formats.tf.schema import GraphDef, MetaGraphDef, Opaque
from graphpool.graphcore.limits import MAX_NESTING

_SAVED_MODEL = "saved_model"


def load(path: Path) -> Message:
    """A `MetaGraphDef`, which for a plain graph has no other parts."""
    kind, meta = path.suffix.lower(), MetaGraphDef()
    hint = "; of a SavedModel, export the meta graph" if path.stem == _SAVED_MODEL else ""
    try:
        data = path.read_bytes()
        if kind == ".pbtxt":
            text_format.Parse(data.decode("utf-8-sig"), meta.graph_def)
        else:
            (meta if kind == ".meta" else meta.graph_def).ParseFromString(data)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        wanted = "MetaGraphDef" if kind == ".meta" else "GraphDef"
        cause = "it is damaged or cut short" if isinstance(error, DecodeError) else str(error)
        raise InputError(f"{path} is not a {wanted}: {cause[:200]}{hint}") from error
    if not meta.graph_def.node:
        raise InputError(f"{path} holds no TensorFlow graph, or one with no nodes{hint}")
    return meta


def serialise(meta: Message, path: Path) -> bytes:
    kind = path.suffix.lower()
    if kind != ".pbtxt":
        return bytes((meta if kind == ".meta" else meta.graph_def).SerializeToString())
    known = GraphDef()
    known.CopyFrom(meta.graph_def)
    known.DiscardUnknownFields()
    if known.ByteSize() != meta.graph_def.ByteSize():
        raise InputError(f"cannot write {path}: text would lose the unknown fields; write a .pb")
    return text_format.MessageToString(known).encode()


def mentioned_texts(meta: Message) -> Iterator[str]:
    """Every string in the saver, collections, signatures and assets of a meta graph.

    A collection may hold messages of any type, so each string is also tried as a message.
    """
    pending = [(data, 0) for data in _unknown_fields(meta)]
    for data, depth in pending:
        if not isinstance(data, bytes) or depth > MAX_NESTING:
            continue
        yield data.decode(errors="replace")
        try:
            message = Opaque.FromString(data)
        except DecodeError:
            continue
        pending += [(inner, depth + 1) for inner in _unknown_fields(message)]


def _unknown_fields(message: Message) -> list[object]:
    fields = UnknownFieldSet(message)
    return [fields[index].data for index in range(len(fields))]
