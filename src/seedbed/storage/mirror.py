"""Keeps the parts of an object that have been read in the cache, so that each is fetched once."""

import contextlib
import hashlib
from collections.abc import Callable

import google_crc32c

from seedbed.cache import reserve_entry
from seedbed.storage.descriptors import Descriptor

_BLOCK_BYTES = 2**14
_CHECKSUM_BYTES = 4


class Mirror:
    """A sparse copy of one version of an object, followed by a checksum for each block.

    A block counts as present if it matches its checksum. Processes therefore share a copy without
    a lock, and a kill or a damaged disk costs only another request.

    The copy gets room for the whole object or none. Shuffled epochs read each record equally
    often, so replacing one object by another would not save a request.
    """

    def __init__(self, identity: str, size: int) -> None:
        self._size = size
        name = hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()[:32]
        blocks = -(-size // _BLOCK_BYTES)
        entry = reserve_entry("objects", name, size + blocks * _CHECKSUM_BYTES)
        self._copy = Descriptor(entry, writable=True) if entry else None

    def read(self, start: int, end: int, fetch: Callable[[int, int], bytes]) -> bytes:
        """Returns the bytes from `start` to `end`, and calls `fetch` unless the copy has them."""
        if self._copy is None:
            return fetch(start, end)
        first_block = start // _BLOCK_BYTES
        first = first_block * _BLOCK_BYTES
        last = min(-(-end // _BLOCK_BYTES) * _BLOCK_BYTES, self._size)
        checksums_at = self._size + first_block * _CHECKSUM_BYTES
        with contextlib.suppress(OSError):
            content = self._copy.read(first, last - first)
            checksums = _checksums(content)
            is_whole = len(content) == last - first
            if is_whole and checksums == self._copy.read(checksums_at, len(checksums)):
                return content[start - first : end - first]
        content = fetch(first, last)
        with contextlib.suppress(OSError):  # A full disk costs only time.
            self._copy.write(first, content)
            self._copy.write(checksums_at, _checksums(content))
        return content[start - first : end - first]


def _checksums(content: bytes) -> bytes:
    blocks = (content[at : at + _BLOCK_BYTES] for at in range(0, len(content), _BLOCK_BYTES))
    return b"".join(google_crc32c.value(x).to_bytes(_CHECKSUM_BYTES, "little") for x in blocks)
