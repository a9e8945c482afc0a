"""Run folders on a disk or in an object store."""

from seedbed.storage.location import (
    Location,
    is_remote,
    locate,
    read_bytes,
    write_bytes,
    write_text,
)

__all__ = ["Location", "is_remote", "locate", "read_bytes", "write_bytes", "write_text"]
