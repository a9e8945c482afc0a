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
"""A `LocalPath` or a URL. An imported config may name a bucket, which is refused on opening."""


def require_local(location: str) -> None:
    """Raises DataError if the location is a URL, since only local data can be read."""
    if "://" in location:
        raise DataError(
            f"{location}: Seedbed opens no data in a bucket. Copy or mount it, and add --data PATH."
        )
