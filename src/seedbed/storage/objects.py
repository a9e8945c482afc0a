"""Lists the objects in a store, and knows the size and version of each."""

from pathlib import Path
from typing import Any, NamedTuple

from seedbed.storage.location import Location
from seedbed.storage.retries import retried


class Status(NamedTuple):
    """What a store says of one object."""

    size: int
    version: str
    """Text that changes whenever the content does."""


_listed: dict[str, Status] = {}
"""The latest listing's word on each object. Opening a data set begins with a listing, so this
saves a request for every shard in every process."""


def objects_under(folder: Any, depth: int | None = None) -> list[Location]:
    """Returns the objects up to `depth` levels under a folder, in the order of their names."""
    prefix = f"{folder.path.rstrip('/')}/"

    def request() -> dict[str, Any]:
        return folder.fs.find(prefix, maxdepth=depth, detail=True)

    objects = []
    for key, info in sorted(retried(folder, request).items()):
        if key.startswith(prefix) and not key.endswith("/"):
            objects.append(folder / key.removeprefix(prefix))
            _listed[str(objects[-1])] = _status_in(info)
    return objects


def is_object(location: Any) -> bool:
    """Asks the store whether there is an object, and not a folder or nothing, at a location."""

    def request() -> dict[str, Any]:
        try:
            return location.fs.info(location.path)
        except FileNotFoundError:
            return {}

    info = retried(location, request)
    if info.get("type") == "file":
        _listed[str(location)] = _status_in(info)
    return info.get("type") == "file"


def listed_status(location: Location) -> Status | None:
    """Returns an object's status if it has been listed, which takes no request."""
    return _listed.get(str(location))


def status_of(location: Any) -> Status:
    """Returns an object's status. Raises DataError if there is no such object."""
    return listed_status(location) or _status_in(
        retried(location, lambda: location.fs.info(location.path))
    )


def size_of(location: Location) -> int:
    """Returns the size of a local file or an object."""
    return location.stat().st_size if isinstance(location, Path) else status_of(location).size


def _status_in(info: dict[str, Any]) -> Status:
    # Each store has its own name for a version, and quotes it in some answers only.
    marks = (info.get(key) for key in ("generation", "ETag", "etag", "created"))
    mark = str(next(filter(None, marks), "")).strip('"')
    return Status(info["size"], f"{info['size']} {mark}")
