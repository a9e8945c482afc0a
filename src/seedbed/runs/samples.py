"""Turns samples into the results of `seedbed sample`, and writes those that need a file."""

import io
import itertools
from collections.abc import Sequence

from PIL import Image

from seedbed.runs.destinations import checked_folder
from seedbed.runs.run import Run
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile, OutputKind, is_taken, output_folder
from seedbed.task import DrawsSamples, Sample

_SAMPLE = OutputKind("a sample", lambda file: False)  # Each takes a new name, and replaces none.


def sample_folder(run: Run, stated: str | Location | None) -> Location | None:
    """Returns where the samples go, if they are written, and refuses it before any is drawn."""
    if stated is not None:
        return checked_folder(stated, run.config.data)
    task = run.predictor.task
    if isinstance(task, DrawsSamples) and task.samples_are_pictures:
        return output_folder(run.path / "samples")
    return None


def sample_results(samples: Sequence[Sample], folder: Location | None) -> list[Scores]:
    """Returns plain results. Files are named 0.png or 0.txt and so on, skipping names in use."""
    numbers, results = itertools.count(), []
    for sample in samples:
        result: Scores = {}
        if folder is not None:
            suffix, content = _encoded(sample)
            names = (folder / f"{number}.{suffix}" for number in numbers)
            file = next(name for name in names if not is_taken(name))
            result["file"] = str(OutputFile(file, _SAMPLE).write(content))
        if isinstance(sample.content, str):
            result["text"] = sample.content
        results.append(result | {"tokens": sample.tokens.tolist()})
    return results


def _encoded(sample: Sample) -> tuple[str, bytes]:
    if isinstance(sample.content, str):
        return "txt", sample.content.encode()
    stream = io.BytesIO()
    Image.fromarray(sample.content).save(stream, "PNG")
    return "png", stream.getvalue()
