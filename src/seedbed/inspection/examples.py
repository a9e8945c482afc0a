"""Training examples, as the task makes them, in a form that a person can check."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from seedbed.data import Example, Record, Source
from seedbed.errors import UnreadableRecordError
from seedbed.inspection.sheet import Outline, Tile
from seedbed.seeding import generator
from seedbed.task import Task, TaskConfig
from seedbed.tasks.classification.classes import names_in
from seedbed.tasks.classification.config import ClassificationConfig
from seedbed.tasks.detection.config import DetectionConfig
from seedbed.tasks.sequence.config import SequenceConfig

_IMAGES, _SCENES, _CLIPS, _FRAMES, _TEXTS = 32, 12, 12, 4, 3
_RECORDS_TO_TRY = 2000
_SHOWN_TOKENS = 200


def tiles(config: TaskConfig, source: Source, seed: int) -> list[Tile]:
    count = _SCENES if source.catalogue else _CLIPS if source.has_videos else _IMAGES
    # A classifier must not meet a label that it refuses, and the caption needs no id.
    made = _made(config.build(), source, seed, isinstance(config, ClassificationConfig))
    return [_tile(config, source, *each) for each in itertools.islice(made, count)]


def texts(config: SequenceConfig, source: Source, seed: int) -> list[dict[str, Any]]:
    """The start of a few sequences."""
    samples = []
    for index, example in itertools.islice(_made(config.build(), source, seed), _TEXTS):
        tokens = example["tokens"][example["weights"] > 0][:_SHOWN_TOKENS]
        samples.append({"place": source.place(index), "text": config.tokens.decode(tokens)})
    return samples


def _made(
    task: Task, source: Source, seed: int, unlabelled: bool = False
) -> Iterator[tuple[int, Example]]:
    fetch = _Fetch(source, unlabelled)
    for position, index in enumerate(_varied(source, seed)):
        with contextlib.suppress(UnreadableRecordError):  # The scan names it.
            yield index, task.example(fetch, index, generator(seed, "example", position), True)


def _varied(source: Source, seed: int) -> list[int]:
    """Random records, with the classes taking turns."""
    count = min(len(source), _RECORDS_TO_TRY)
    drawn = generator(seed, "contact sheet").choice(len(source), count, replace=False).tolist()
    by_label = collections.defaultdict(list)
    for index in drawn:
        by_label[str(source.labels[index]) if source.labels else ""].append(index)
    turns = itertools.zip_longest(*by_label.values())
    return [index for turn in turns for index in turn if index is not None]


def _tile(config: TaskConfig, source: Source, index: int, example: Example) -> Tile:
    caption = ", ".join(names_in(source.labels[index])) if source.labels else source.key(index)
    if isinstance(config, SequenceConfig):
        return Tile([np.asarray(config.tokens.decode(example["tokens"]))], caption)
    pixels = example["image"]
    if isinstance(config, DetectionConfig):
        return Tile([pixels], caption, list(_outlines(config, example)))
    if pixels.ndim == 3:
        return Tile([pixels], caption)
    shown = np.unique(np.linspace(0, len(pixels) - 1, _FRAMES).round().astype(int))
    return Tile(list(pixels[shown]), caption)


def _outlines(config: DetectionConfig, example: Example) -> Iterator[Outline]:
    for row in np.flatnonzero(example["classes"]):
        class_id = config.outputs.index(example["classes"][row])
        mask = example["masks"][row] if "masks" in example and example["has_mask"][row] else None
        yield Outline(example["boxes"][row], class_id, (config.classes or ())[class_id], mask)


class _Fetch:
    def __init__(self, source: Source, unlabelled: bool) -> None:
        self._source, self._hidden = source, {"label"} if unlabelled else set()

    def __len__(self) -> int:
        return len(self._source)

    def __call__(self, index: int) -> Record:
        return {name: x for name, x in self._source.read(index).items() if name not in self._hidden}
