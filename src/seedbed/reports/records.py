"""A record, as a person knows it."""

import numpy as np

from seedbed.data import Source
from seedbed.errors import UnreadableRecordError
from seedbed.reports.markup import Html, note, picture, shrunk, tag

_THUMBNAIL, _FRAMES = 224, 4


def name_of(source: Source, index: int) -> str:
    """Its path within the data set, where it has one."""
    key = source.key(index)
    return source.place(index) if key.isdecimal() else key


def thumbnail(source: Source, index: int) -> Html:
    """A video is a few of its frames."""
    record, name = source.read(index), name_of(source, index)
    if "video" not in record:
        return picture(shrunk(record["image"], _THUMBNAIL), name)
    places = np.unique((np.arange(_FRAMES) + 0.5) * len(record["video"]) // _FRAMES)
    try:
        frames = list(record["video"].frames(places.astype(int).tolist()))
    except UnreadableRecordError as error:  # The model saw other frames.
        return note(f"It {error}.")
    return tag("div.frames", *(picture(shrunk(x, _THUMBNAIL // 2), name) for x in frames))
