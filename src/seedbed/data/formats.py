"""Groups of data formats, and the formats that installed packages add.

A format is a `SourceConfig` that can recognise its own files. `discovery.discover` searches a path
for the formats that a task reads.
"""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from seedbed.config.plugins import installed_entry_points
from seedbed.data.source import SourceConfig

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "seedbed.formats"

PICTURE_KINDS = ("images", "boxes", "masks", "videos")
KINDS = (*PICTURE_KINDS, "table", "text", "tokens")

Found = dict[str, SourceConfig]
"""Sources by split name. A path that holds one unnamed split gives the name ''."""


class Formats(NamedTuple):
    """The data formats that one kind of task can read."""

    recognise: Callable[[Path], Found]
    """Returns the splits at a path, or an empty dict if it has none of these formats."""
    layouts: str
    """A sentence for error messages that says which layouts were expected."""
    reads_gzip: bool = False
    """Whether a `.gz` file is data, and not an archive to unpack first."""
    kinds: tuple[str, ...] = ()
    """The task also reads each installed format whose `data_kind` is one of these."""
    reads_tar: bool = False
    """Whether a `.tar` file may be data."""


@functools.cache
def installed_formats() -> tuple[type[SourceConfig], ...]:
    """Returns the formats that packages list under the `seedbed.formats` entry point, by name.

    A broken one is skipped with a warning, so that it does not stop work on other data.
    """
    formats = []
    for entry in installed_entry_points(ENTRY_POINT_GROUP):
        try:
            formats.append(_load(entry.value))
        except ValueError as error:
            logger.warning("The installed data format %s is skipped: %s", entry.name, error)
    return tuple(formats)


def _load(reference: str) -> type[SourceConfig]:
    source_type = SourceConfig.select(reference)
    if source_type.data_kind not in KINDS:
        raise ValueError(
            f"its data_kind is {source_type.data_kind!r}. Choose from: {', '.join(KINDS)}."
        )
    return source_type
