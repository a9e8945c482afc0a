"""Types for the paths in a source's config."""

import os
from typing import Annotated

import pydantic

from seedbed.errors import DataError


def _absolute(path: str) -> str:
    if "://" in path or "\0" in path or not path:
        raise ValueError("give the path of a local file or folder.")
    return os.path.abspath(os.path.expanduser(path))


def _absolute_unless_url(path: str) -> str:
    return path if "://" in path else _absolute(path)


LocalPath = Annotated[str, pydantic.AfterValidator(_absolute)]
"""A path that is made absolute, so that a stored config means the same in any working directory."""

PathOrUrl = Annotated[str, pydantic.AfterValidator(_absolute_unless_url)]
"""A `LocalPath` or a URL. Formats that cannot read from an object store refuse a URL on opening."""


def require_local(location: str) -> None:
    """Raises DataError if the location is a URL, for a format that reads only local files."""
    if "://" in location:
        raise DataError(
            f"{location}: only record files, tar shards and Parquet are read from an object store. "
            "Copy or mount it, and add --data PATH."
        )
