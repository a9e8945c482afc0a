"""A sequence model: what it writes or draws."""

from collections.abc import Iterator

from seedbed.reports.markup import Html, note, picture, tag
from seedbed.runs import Run
from seedbed.tasks.sequence.task import SequenceTask
from seedbed.tasks.sequence.tokens import Pixels

COUNT, MAX_TEXT_TOKENS, MAX_PIXEL_TOKENS = 4, 512, 4096


def panel(run: Run, weights: str) -> Iterator[Html]:
    task = run.predictor.task
    assert isinstance(task, SequenceTask)
    draws = isinstance(task.config.tokens, Pixels)
    length = min(task.length, MAX_PIXEL_TOKENS if draws else MAX_TEXT_TOKENS)
    contents = [sample.content for sample in run.sample(count=COUNT, length=length)]
    cut = f" of the model's {task.length:,}, which is the bound" if length < task.length else ""
    yield note(f"{weights}: {COUNT} samples at temperature 1, each of {length:,} tokens{cut}.")
    shown = (tag("pre", x) if isinstance(x, str) else picture(x, "A sample") for x in contents)
    yield tag("div.cards" if draws else "div.texts", *shown)
