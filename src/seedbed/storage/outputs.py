"""The writer behind every `-o`. It is atomic, and replaces only what Seedbed wrote."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from seedbed.errors import InputError
from seedbed.storage.durable import creating
from seedbed.storage.location import Location, locate, write_bytes


@dataclasses.dataclass(frozen=True)
class OutputKind:
    """One kind of file that Seedbed writes, and how to recognise an earlier one."""

    name: str
    """What a message calls it, such as "a report"."""
    recognises: Callable[[Location], bool]
    """Whether Seedbed wrote this existing file as output of this kind, judged by its content."""


class OutputFile:
    """A file that a command is going to write.

    The constructor refuses a target that must not or cannot be written, and changes nothing.
    Create it before any long work starts.
    """

    def __init__(self, target: str | Location, kind: OutputKind) -> None:
        self.path, self._kind = locate(target), kind
        self._check()

    def write(self, content: bytes) -> Location:
        """Writes the whole file or nothing, and returns its path."""
        write_bytes(self._prepared(), content)
        return self.path

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """Yields a stream for a file too large for memory. It appears when the block ends."""
        target = self._prepared()
        if isinstance(target, Path):
            with creating(target) as stream:
                yield stream
                self._check()
        else:
            with tempfile.NamedTemporaryFile() as stream:
                yield stream.file
                stream.flush()
                self._check()
                target.fs.put_file(stream.name, target.path)

    def _prepared(self) -> Location:
        self._check()  # Another program may have created the file in the meantime.
        target = self.path
        if isinstance(target, Path):
            if target.is_symlink():
                target = target.resolve()  # The link is the user's, so it stays.
            target.parent.mkdir(parents=True, exist_ok=True)
        return target

    def _check(self) -> None:
        path = self.path
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Give -o the name of a file.")
        if is_taken(path) and not (path.is_file() and self._kind.recognises(path)):
            raise InputError(
                f"{path}: already exists, and is not {self._kind.name} as Seedbed wrote it, so it "
                "is not replaced. Choose another -o, or move the file away."
            )
        if isinstance(path, Path):
            if path.exists() and not os.access(path, os.W_OK):
                raise InputError(f"{path}: is read-only. Choose another -o.")
            _require_writable(Path(os.path.realpath(path)).parent)


def output_folder(target: str | Location) -> Location:
    """Checks the folder that `-o` names, and returns it without creating it."""
    folder = locate(target)
    if folder.is_file():
        raise InputError(f"{folder}: is a file. Give -o a folder.")
    if isinstance(folder, Path):
        _require_writable(folder)
    return folder


def is_taken(path: Location) -> bool:
    """Says whether anything has this name, including a link that leads nowhere."""
    return os.path.lexists(path) if isinstance(path, Path) else path.exists()


def read_start(file: Location, size: int) -> bytes:
    """Returns the first bytes of a file, which may be too large to read whole."""
    with file.open("rb") as stream:
        return stream.read(size)


def _require_writable(folder: Path) -> None:
    real = Path(os.path.realpath(folder))
    nearest = next(each for each in (real, *real.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"{nearest}: is no folder that can be written. Choose another -o.")
    for each in (real, *real.parents):
        if each.parent.name == "checkpoints" and (each / "manifest.json").is_file():
            raise InputError(
                f"{each}: is a checkpoint, which training may delete with all that it holds. "
                "Choose another -o."
            )
