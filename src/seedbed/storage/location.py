"""One kind of path for disks and object stores."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from upath import UPath

from seedbed.errors import InputError
from seedbed.storage import durable

Location: TypeAlias = Path | UPath

_PACKAGE_BY_SCHEME = {
    "s3": "seedbed[s3]",
    "gs": "seedbed[gcs]",
    "gcs": "seedbed[gcs]",
    "az": "adlfs",
    "abfs": "adlfs",
    "memory": "fsspec",
}


def locate(path: "str | Location") -> Location:
    """Parses a local path or an object store's URL. Credentials come from the store's variables."""
    url = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", str(path), re.DOTALL)
    if not url or url[1].lower() == "file":
        return Path(os.path.expanduser(url[2] if url else str(path)))
    scheme, rest = url[1].lower(), url[2].strip("/")
    if scheme not in _PACKAGE_BY_SCHEME or not rest:
        raise InputError(f"{path}: give a local path, or s3://, gs:// or az://BUCKET/FOLDER.")
    try:
        location = UPath(f"{scheme}://{rest}", use_listings_cache=False)
        _ = location.fs
    except ImportError:
        raise InputError(f"{path}: needs: pip install '{_PACKAGE_BY_SCHEME[scheme]}'") from None
    return location


def is_remote(location: Location) -> bool:
    """Says whether the location is in an object store."""
    return not isinstance(location, Path)


def relative(location: Any, folder: Any) -> PurePosixPath:
    """Returns the path from a folder to something under it."""
    return PurePosixPath(*location.relative_to(folder).parts)


def read_bytes(location: Location) -> bytes:
    """Reads one whole version of a file, even while another process replaces it."""
    if isinstance(location, Path):
        return location.read_bytes()
    return location.fs.cat_file(location.path)


def write_text(location: Location, text: str) -> None:
    """Replaces a file's content atomically, as UTF-8."""
    write_bytes(location, text.encode())


def write_bytes(location: Location, content: bytes) -> None:
    """Replaces a file's content atomically. An object store does that by itself."""
    if isinstance(location, Path):
        durable.write_bytes(location, content)
    else:
        location.write_bytes(content)


def files_in(folder: Location) -> list[str]:
    """Lists the files under a folder at any depth, as relative names."""
    if isinstance(folder, Path):
        files = [file for file in folder.rglob("*") if file.is_file()]
        return sorted(file.relative_to(folder).as_posix() for file in files)
    prefix = f"{folder.path.rstrip('/')}/"
    keys = [key for key in folder.fs.find(prefix) if key.startswith(prefix)]
    return sorted(key.removeprefix(prefix) for key in keys if not key.endswith("/"))


def upload(source: Path, target: Any, names: Iterable[str]) -> None:
    """Copies the named files from a local folder to an object store."""
    for name in names:
        target.fs.put_file(str(source / name), (target / name).path)


def download(source: Any, target: Path, names: Iterable[str]) -> None:
    """Copies the named files from an object store, except names that lead out of `target`."""
    for name in names:
        if ".." not in Path(name).parts and not Path(name).is_absolute():  # Keys are any text.
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            source.fs.get_file((source / name).path, str(target / name))


def delete(folder: Location, names: Iterable[str]) -> None:
    """Deletes files one by one, since fsspec's bulk calls read `run[1]` as a pattern."""
    for file in (folder / name for name in names):
        if isinstance(file, Path):
            file.unlink(missing_ok=True)
        else:
            with contextlib.suppress(FileNotFoundError):
                file.fs.rm_file(file.path)
