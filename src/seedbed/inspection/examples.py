"""Makes training examples as the task would, in a form that a person can check."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from seedbed.data import Example, Record, Source
from seedbed.data.image_decoding import decoding_as
from seedbed.errors import UnreadableRecordError
from seedbed.seeding import generator
from seedbed.task import PreviewsPictures, PreviewsText, PreviewsWithoutLabels, TaskConfig, Tile
from seedbed.task.labels import names_in

_IMAGE_TILES = 32
_LARGE_TILES = 12
_TEXT_SAMPLES = 3
_RECORDS_TO_TRY = 2000


def tiles(config: TaskConfig, source: Source, seed: int) -> list[Tile]:
    """Returns the tiles of the contact sheet, or none if the examples have no picture."""
    count = _LARGE_TILES if source.catalogue or source.has_videos else _IMAGE_TILES
    tiles = []
    for index, example in itertools.islice(_examples(config, source, seed), count):
        caption = ", ".join(names_in(source.labels[index])) if source.labels else source.key(index)
        if isinstance(config, PreviewsPictures):
            tiles.append(config.preview_tile(example, caption))
        elif (pixels := _viewable_image(example)) is not None:
            tiles.append(Tile.of(pixels, caption))
    return tiles


def texts(config: TaskConfig, source: Source, seed: int) -> list[dict[str, Any]]:
    """Returns the start of a few examples, or nothing if the task cannot print them."""
    if not isinstance(config, PreviewsText):
        return []
    return [
        {"place": source.place(index), "text": config.preview_text(example)}
        for index, example in itertools.islice(_examples(config, source, seed), _TEXT_SAMPLES)
    ]


def _viewable_image(example: Example) -> np.ndarray | None:
    """Returns an example's `image` with values from 0 to 255, however the task has scaled it."""
    pixels = np.asarray(example.get("image", ()))
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim not in (3, 4) or pixels.shape[-1] not in (1, 3) or not pixels.size:
        return None
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        low, high = pixels.min(), pixels.max()
        if low < 0 or high > 255:
            pixels = 255 * (pixels - low) / (high - low or 1)
        elif high <= 1:
            pixels = 255 * pixels
    return np.broadcast_to(pixels, (*pixels.shape[:-1], 3))


def _examples(config: TaskConfig, source: Source, seed: int) -> Iterator[tuple[int, Example]]:
    """Yields augmented examples, each with the index of its record."""
    task = config.build()
    fetch = _Fetch(source, hide_label=isinstance(config, PreviewsWithoutLabels))
    for position, index in enumerate(_varied_indices(source, seed)):
        with contextlib.suppress(UnreadableRecordError):  # The scan of the split reports it.
            with decoding_as(task.image_decoding):
                example = task.example(fetch, index, generator(seed, "example", position), True)
            yield index, example


def _varied_indices(source: Source, seed: int) -> list[int]:
    """Draws random records, and orders them so that the classes take turns."""
    count = min(len(source), _RECORDS_TO_TRY)
    drawn = generator(seed, "contact sheet").choice(len(source), count, replace=False).tolist()
    by_label = collections.defaultdict(list)
    for index in drawn:
        by_label[str(source.labels[index]) if source.labels else ""].append(index)
    turns = itertools.zip_longest(*by_label.values())
    return [index for index in itertools.chain.from_iterable(turns) if index is not None]


class _Fetch:
    """Reads records for the task, and can keep their labels from it."""

    def __init__(self, source: Source, hide_label: bool) -> None:
        self._source = source
        self._hidden = {"label"} if hide_label else set()

    def __len__(self) -> int:
        return len(self._source)

    def __call__(self, index: int) -> Record:
        record = self._source.read(index)
        return {name: value for name, value in record.items() if name not in self._hidden}
