"""Wraps the standard streams, so that a closed pipe or terminal does not end a run."""

import contextlib
import errno
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

_READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET, errno.EBADF)


def tolerant(stream: TextIO | None) -> TextIO:
    """Wraps a stream so that it discards what is written once its reader is gone."""
    if stream is None:  # It was closed before Python started.
        return open(os.devnull, "w", encoding="utf-8")
    return cast(TextIO, _TolerantStream(stream))


@contextlib.contextmanager
def tolerant_streams() -> Iterator[None]:
    """Makes standard output and standard error `tolerant` within the block."""
    stdout, stderr = (stream and tolerant(stream) for stream in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            yield
        finally:
            for stream in filter(None, (stdout, stderr)):
                stream.flush()  # A flush that fails as Python exits would change the exit code.


class _TolerantStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            if error.errno not in _READER_IS_GONE:
                raise
            # The stream still buffers the text, and other code may hold its descriptor.
            with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
