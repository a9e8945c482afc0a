"""Writes that a kill or a power cut leaves either done or not done."""

import contextlib
import errno
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def creating(path: Path, final_path: Callable[[], Path] | None = None) -> Iterator[IO[bytes]]:
    """Yields a stream whose content replaces `path` at once, if the block ends well.

    Each call has its own temporary file, so several processes may write the same path. If the name
    depends on the content, `final_path` gives it after the block, in the same folder.
    """
    partial = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:12]}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        rename(partial, path if final_path is None else final_path())
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Replaces a file's content atomically, as UTF-8."""
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    """Replaces a file's content atomically. An error names the file, not its temporary copy."""
    try:
        with creating(path) as file:
            file.write(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def require_room(folder: Path, size: int) -> None:
    """Raises OSError unless a file of this size can be written there, quotas included."""
    if hasattr(os, "posix_fallocate"):
        with tempfile.TemporaryFile(dir=folder) as probe:
            try:
                os.posix_fallocate(probe.fileno(), 0, size)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise


def rename(source: Path, target: Path) -> None:
    """Moves a file into place, and waits until the move is on the disk."""
    source.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
