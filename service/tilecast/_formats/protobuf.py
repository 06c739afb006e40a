"""Protobuf messages, described by the few fields that we read. The library skips all others."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tilecast._buffers import Bytes

# Each field's number and type; a star marks one that repeats.
Fields = Mapping[str, tuple[int, str]]
VARINT, LENGTH = 0, 2  # Wire types.
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_WINDOW = 1 << 12


class Field(NamedTuple):
    number: int
    wire_type: int
    key: int  # Where the field begins.
    start: int  # Where its value begins, after any length.
    stop: int


def fields_of(data: Bytes, start: int, stop: int) -> Iterator[Field]:
    """Where a message's fields lie. They end before `stop` if the message is damaged."""
    window, origin = b"", start
    while start < stop:
        if start + 2 * _LONGEST_VARINT > origin + len(window):
            window, origin = bytes(data[start : min(stop, start + _WINDOW)]), start
        key, value_at = _varint(window, start - origin)
        number, wire_type = divmod(key, 8)
        value, after = _varint(window, value_at)
        if wire_type in _FIXED_SIZES:
            end = value_at + _FIXED_SIZES[wire_type]
        elif wire_type == VARINT and value >= 0:
            end = after
        elif wire_type == LENGTH and value >= 0:
            value_at, end = after, after + value
        else:
            return
        if number < 1 or origin + end > stop:
            return
        yield Field(number, wire_type, start, origin + value_at, origin + end)
        start = origin + end


def _varint(window: bytes, start: int) -> tuple[int, int]:
    """Its value, or -1 if it has no end, and where the next thing begins."""
    value = 0
    for count, byte in enumerate(window[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, start + count + 1
    return -1, start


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
