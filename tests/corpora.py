"""What the tests of tokenizers and corpora share."""

import json

import numpy as np
from support import TESTS

from seedbed.data.loader import Loader
from seedbed.resolve.experiment import resolve
from seedbed.training.job import fill_in_from_data

PROSE = (TESTS.parent / "LICENSE").read_text()

TINY_GPT = (
    "task.model={type: decoder, width: 16, depth: 1, heads: 2, mlp_width: 16}",
    *("train.steps=6", "train.batch_size=4", "log.every=1"),
    *("eval.every=null", "checkpoint.every=null"),
)
"""Overrides that make `quick_gpt` train in seconds."""

WITH_PROMPTS = ("task.fields.prompt=question", "task.fields.text=answer")


def sentences(count, seed=0):
    rng, words = np.random.default_rng(seed), [*PROSE.split(), "größer", "日本語"]
    return [" ".join(rng.choice(words, rng.integers(2, 9))) for _ in range(count)]


def questions(count):
    pairs = zip(sentences(count, 1), sentences(count, 2), strict=True)
    return [{"question": f"{x}?", "answer": answer} for x, answer in pairs]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def opened(path, *overrides):
    experiment, splits = resolve("quick_gpt", overrides, path)
    return fill_in_from_data(experiment, splits), splits


def batch_of(path, *overrides, split="train"):
    """The config's task, and all the rows of a split."""
    experiment, splits = opened(path, "data.holdout=0", *overrides)
    task = experiment.task.build()
    task.check_split(splits[split])
    with Loader(splits[split], task, 0, len(splits[split])).evaluation() as batches:
        return task, next(batches).batch


def documents_in(batch):
    """Yields the row and the mask of each packed document."""
    for row, segments in enumerate(batch["segments"]):
        for segment in range(1, segments.max() + 1):
            yield row, segments == segment
