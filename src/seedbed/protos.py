"""What TensorFlow's file formats share: protocol buffers, and a masked checksum."""

from collections.abc import Mapping
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_FIELD = descriptor_pb2.FieldDescriptorProto


def message_class(schema: Mapping[str, str], root: str) -> Any:
    """Builds a protocol buffer class from a compact schema.

    `schema` lists each message's fields in the order of their numbers, starting at 1. A field is
    written `name:type`, with `*` after a repeated one. Only numbers and types reach the wire, where
    a map is a list of entries.
    """
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto3")
    for name, fields in schema.items():
        described = file.message_type.add(name=name)
        for number, written in enumerate(fields.split(), 1):
            field, kind = written.rstrip("*").split(":")
            label = _FIELD.LABEL_REPEATED if written.endswith("*") else _FIELD.LABEL_OPTIONAL
            added = described.field.add(name=field, number=number, label=label)
            if kind in schema:
                added.type_name = f".{kind}"
            else:
                added.type = getattr(_FIELD, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(root))


def checksum(data: bytes) -> int:
    """Returns TensorFlow's CRC-32C, which is masked so that it also suits data that holds
    checksums.
    """
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
