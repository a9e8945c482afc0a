"""Writes tf.Example messages and TFRecord files, without Seedbed's parser."""

import struct

from seedbed.protos import checksum


def varint(number):
    number %= 2**64
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def example(features):
    def feature(values):
        if isinstance(values[0], bytes):
            return field(1, b"".join(field(1, value) for value in values))
        if isinstance(values[0], float):
            return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
        return field(3, field(1, b"".join(map(varint, values))))

    entries = [field(1, field(1, k.encode()) + field(2, feature(v))) for k, v in features.items()]
    return field(1, b"".join(entries))


def framed(payloads):
    def with_checksum(data):
        return data + struct.pack("<I", checksum(data))

    return b"".join(with_checksum(struct.pack("<Q", len(x))) + with_checksum(x) for x in payloads)
