"""Writes a detector's predictions as COCO results and as pictures."""

import io
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from seedbed.data import Record
from seedbed.data.objects.coco import images_in
from seedbed.data.objects.documents import read_json
from seedbed.errors import InputError
from seedbed.scores import Scores
from seedbed.storage.outputs import OutputFile, OutputKind
from seedbed.storage.stamps import is_stamped_json, jpeg_stamp, stamped_json
from seedbed.task import OutputRequest
from seedbed.tasks.detection.drawing import draw

logger = logging.getLogger(__name__)

_SHOWN_SCORE = 0.5
_COCO_FIELDS = ("category_id", "bbox", "score", "segmentation")
_PICTURE_STAMP = jpeg_stamp("predict")
_PICTURE = OutputKind("a picture of detections", _PICTURE_STAMP.is_on)
_RESULTS = OutputKind("a file of detections", is_stamped_json)


def worth_showing(detections: list[Scores], min_score: float | None) -> list[Scores]:
    """Returns the detections above `min_score`, or else those confident enough to show."""
    threshold = _SHOWN_SCORE if min_score is None else min_score
    return [each for each in detections if each["score"] >= threshold]


def report_detections(
    request: OutputRequest, predictions: Iterable[tuple[Scores, Record | None]]
) -> Iterator[Scores]:
    """Filters the predictions and writes their files. It checks the request before it starts."""
    threshold = request.min_score or 0
    files = request.files
    if not 0 <= threshold <= 1:
        raise InputError("--min-score must be from 0 to 1.")
    kept = ((_above(threshold, prediction), record) for prediction, record in predictions)
    if request.folder is None:
        if request.ids_from is not None:
            raise InputError("--ids-from numbers the results that -o writes. Add -o FOLDER.")
        return (prediction for prediction, _ in kept)
    ids = _listed_ids(files, Path(request.ids_from)) if request.ids_from else _own_ids(files)
    folder = request.checked_folder(request.folder / "pictures")  # It may be a link.
    pictures = [
        OutputFile(folder / f"{number}-{Path(file).stem[:50]}.jpg", _PICTURE)
        for number, file in enumerate(files, 1)
    ]
    results_file = OutputFile(request.folder / "results.json", _RESULTS)
    return _writing(results_file, zip(ids, pictures, kept, strict=True), request.min_score)


def _writing(
    results_file: OutputFile,
    outputs: Iterable[tuple[int | str, OutputFile, tuple[Scores, Record | None]]],
    min_score: float | None,
) -> Iterator[Scores]:
    """Yields each prediction after writing its picture, and writes the results at the end."""
    results = []
    for image_id, picture, (prediction, record) in outputs:
        if "error" in prediction or record is None:
            yield prediction
            continue
        about = {"image_id": image_id, "file_name": prediction["file"]}
        for found in prediction["detections"]:
            results.append(about | {key: found[key] for key in _COCO_FIELDS if key in found})
        stream = io.BytesIO()
        shown = worth_showing(prediction["detections"], min_score)
        draw(record["image"], shown).save(stream, "JPEG", quality=92)
        picture.write(_PICTURE_STAMP.added_to(stream.getvalue()))
        yield prediction | {"image_id": image_id, "picture": str(picture.path)}
    results_file.write(stamped_json(json.dumps(results).encode()))
    logger.info("Wrote %s, and the pictures beside it.", results_file.path)


def _above(threshold: float, prediction: Scores) -> Scores:
    if "error" in prediction:
        return prediction
    return prediction | {"detections": worth_showing(prediction["detections"], threshold)}


def _own_ids(files: Sequence[str]) -> list[int | str]:
    """Returns the files' names as ids if they are distinct numbers, as in COCO, or else 1 to N."""
    stems = [Path(file).stem for file in files]
    numbers = [int(stem) for stem in stems if re.fullmatch("[0-9]{1,18}", stem)]
    if len(set(numbers)) == len(files):
        return list(numbers)
    return list(range(1, len(files) + 1))


def _listed_ids(files: Sequence[str], listing: Path) -> list[int | str]:
    """Looks up each file's id by the longest suffix of its path that the listing names."""
    images = images_in(listing, read_json(listing))
    by_name = {Path(name).parts: key for key, (name, _) in images.items()}
    ids = []
    for file in files:
        parts = Path(os.path.abspath(file)).parts
        suffixes = [parts[n:] for n in range(len(parts)) if parts[n:] in by_name]
        if not suffixes:
            raise InputError(f"{listing}: does not list {file}. Leave that image out.")
        ids.append(by_name[suffixes[0]])
    return ids
