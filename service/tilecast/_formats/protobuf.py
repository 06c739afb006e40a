"""Protobuf messages, described by the few fields that we read. The library skips all others."""

import functools
from collections.abc import Mapping
from typing import Any

# Each field's number and type; a star marks one that repeats.
Fields = Mapping[str, tuple[int, str]]


class Schema:
    """It imports protobuf at its first use, since most commands never need it."""

    def __init__(self, **messages: Fields) -> None:
        self._messages = messages

    def parse(self, message: str, encoded: bytes) -> Any | None:
        """None if the bytes are no such message."""
        from google.protobuf.message import DecodeError

        try:
            return self._classes[message].FromString(encoded)
        except DecodeError:
            return None

    @functools.cached_property
    def _classes(self) -> dict[str, Any]:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

        field_type = descriptor_pb2.FieldDescriptorProto
        file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto3")
        for message_name, fields in self._messages.items():
            message = file.message_type.add(name=message_name)
            for name, (number, spelling) in fields.items():
                kind = spelling.lstrip("*")
                label = field_type.LABEL_OPTIONAL if kind == spelling else field_type.LABEL_REPEATED
                field = message.field.add(name=name, number=number, label=label)
                if kind in self._messages:
                    field.type, field.type_name = field_type.TYPE_MESSAGE, f".{kind}"
                else:
                    field.type = field_type.Type.Value(f"TYPE_{kind.upper()}")
        pool = descriptor_pool.DescriptorPool()
        pool.Add(file)
        return {
            name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
            for name in self._messages
        }
