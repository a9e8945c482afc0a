"""Finds the chunks of an ArrayRecord file, so that one record can be fetched without the rest.

ArrayRecord is a Riegeli file: a signature, and chunks that each hold some records. Its last two
chunks of records are the file's own index. A header interrupts the chunks every 64 KiB.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_BLOCK = 2**16
_BLOCK_HEADER = 24
_CHUNK_HEADER = struct.Struct("<8xQ8xQ8x")
"""The size of a chunk's data, and a word with its type and its number of records."""


class Chunk(NamedTuple):
    """The span of a chunk in its file."""

    start: int
    end: int
    records: int


def chunks_in(stream: BinaryIO, size: int) -> Iterator[Chunk]:
    """Yields the chunks of a file of `size` bytes. Raises ValueError if one runs past its end."""
    start = 0
    while start < size:
        stream.seek(start)
        header = stream.read(_after(start, _CHUNK_HEADER.size) - start)
        boundary = -start % _BLOCK
        header = header[:boundary] + header[boundary + _BLOCK_HEADER :]
        if len(header) < _CHUNK_HEADER.size:
            raise ValueError("a chunk's header is cut short")
        data_size, type_and_records = _CHUNK_HEADER.unpack(header)
        records = type_and_records >> 8
        # A chunk is padded to at least one byte for each record.
        end = max(_after(start, _CHUNK_HEADER.size + data_size), _possible_start(start + records))
        if end > size:
            raise ValueError("a chunk is cut short")
        yield Chunk(start, end, records)
        start = end


def _after(start: int, length: int) -> int:
    """Returns where `length` bytes end, given the block headers that interrupt them."""
    usable = _BLOCK - _BLOCK_HEADER
    interruptions = (length + (start + usable - 1) % _BLOCK) // usable
    return start + length + interruptions * _BLOCK_HEADER


def _possible_start(offset: int) -> int:
    """Moves an offset on, if it is inside a block header or directly after one."""
    within = offset % _BLOCK
    return offset - within + _BLOCK_HEADER + 1 if 0 < within <= _BLOCK_HEADER else offset
