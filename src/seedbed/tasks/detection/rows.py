"""A detector's results with one row per detection, for the terminal and for a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from seedbed.scores import Scores
from seedbed.tasks.detection.results import worth_showing
from seedbed.tasks.detection.videos import is_video

_BOX = ("x", "y", "width", "height")


class _ImageRow(NamedTuple):
    file: str
    label: str | None = None
    score: float | None = None
    x: int | None = None
    y: int | None = None
    width: int | None = None
    height: int | None = None


class _FrameRow(NamedTuple):
    file: str
    frame: int
    label: str | None = None
    score: float | None = None
    x: int | None = None
    y: int | None = None
    width: int | None = None
    height: int | None = None


def printed_rows(prediction: Scores, min_score: float | None) -> list[tuple[Any, ...]]:
    """Returns the label, score and box of each confident detection, or one empty row."""
    found = worth_showing(prediction["detections"], min_score)
    rows = [(each["label"], each["score"], *map(round, each["bbox"])) for each in found] or [()]
    if "frame" in prediction:
        return [_FrameRow(prediction["file"], prediction["frame"], *row) for row in rows]
    return [_ImageRow(prediction["file"], *row) for row in rows]


def table_columns(files: Sequence[str]) -> dict[str, type]:
    """Returns the columns of `table_rows`, with their types."""
    of_videos = {"frame": int, "time": float} if any(map(is_video, files)) else {}
    found = {"label": str, "class_id": int, "category_id": int, "score": float}
    sizes = {"image_width": int, "image_height": int}
    return of_videos | found | dict.fromkeys(_BOX, float) | sizes


def table_rows(prediction: Scores) -> list[Scores]:
    """Returns a row for each detection. An image without any has one too, so that it is seen."""
    about: Scores = {name: prediction[name] for name in ("frame", "time") if name in prediction}
    about |= {"image_width": prediction["width"], "image_height": prediction["height"]}
    rows = [
        {name: found[name] for name in ("label", "class_id", "category_id", "score")}
        | dict(zip(_BOX, found["bbox"], strict=True))
        for found in prediction["detections"]
    ]
    return [about | row for row in rows or [{}]]
