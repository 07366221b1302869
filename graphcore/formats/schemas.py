"""Protobuf classes made from tables of field numbers, so that no framework need be installed."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any
"""An instance of a class that exists only at run time."""

_Field = descriptor_pb2.FieldDescriptorProto


def message_classes(
    package: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[int, str]]
) -> dict[str, Any]:
    """A message is written as `number name type; ...`.

    A type that ends in `[]` is repeated, and those that end in `?` make up the oneof `value`.
    """
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, syntax="proto3"
    )
    for name, members in enums.items():
        enum = file.enum_type.add(name=name)
        for number, member in members.items():
            enum.value.add(name=member, number=number)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        if "?" in fields:
            message.oneof_decl.add(name="value")
        for position, label, written in map(str.split, filter(None, fields.split(";"))):
            field = message.field.add(name=label, number=int(position))
            field.label = _Field.LABEL_REPEATED if "[]" in written else _Field.LABEL_OPTIONAL
            if "?" in written:
                field.oneof_index = 0
            if (kind := written.rstrip("[]?")).islower():
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type = _Field.TYPE_ENUM if kind in enums else _Field.TYPE_MESSAGE
                field.type_name = f".{package}.{kind}"
    pool = descriptor_pool.DescriptorPool()  # Our own, since a user may have loaded the real ones.
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
        for name in messages
    }
