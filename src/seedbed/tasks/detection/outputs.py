"""Writes a detector's predictions as COCO results, pictures and annotated videos."""

import io
import itertools
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.data import Record
from seedbed.data.objects.coco import images_in
from seedbed.data.objects.documents import read_json
from seedbed.errors import InputError
from seedbed.scores import Scores
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile, OutputKind
from seedbed.storage.stamps import is_stamped_json, jpeg_stamp, stamped_json
from seedbed.task import OutputRequest
from seedbed.tasks.detection.drawing import draw
from seedbed.tasks.detection.results import worth_showing
from seedbed.tasks.detection.videos import AnnotatedVideo, is_video

logger = logging.getLogger(__name__)

_COCO_FIELDS = ("category_id", "bbox", "score", "segmentation")
_PICTURE_STAMP = jpeg_stamp("predict")
_PICTURE = OutputKind("a picture of detections", _PICTURE_STAMP.is_on)
_RESULTS = OutputKind("a file of detections", is_stamped_json)

_Predictions = Iterable[tuple[Scores, Record | None]]


class _Picture(NamedTuple):
    """The drawn copy of one image."""

    file: OutputFile
    image_id: int | str
    min_score: float | None

    def writing(self, predictions: _Predictions) -> Iterator[Scores]:
        """Yields the image's one result, once the picture is written."""
        prediction, record = next(iter(predictions))
        if "error" in prediction or record is None:
            yield prediction
            return
        stream = io.BytesIO()
        shown = worth_showing(prediction["detections"], self.min_score)
        draw(record["image"], shown).save(stream, "JPEG", quality=92)
        self.file.write(_PICTURE_STAMP.added_to(stream.getvalue()))
        yield prediction | {"image_id": self.image_id, "picture": str(self.file.path)}


def report_detections(request: OutputRequest, predictions: _Predictions) -> Iterator[Scores]:
    """Filters the predictions and writes their files. It checks the request before it starts."""
    threshold, output = request.min_score or 0, request.output
    if not 0 <= threshold <= 1:
        raise InputError("--min-score must be from 0 to 1.")
    images = [file for file in request.files if not is_video(file)]
    if request.ids_from is not None and (output is None or not images):
        raise InputError("--ids-from numbers the images' results in a folder. Add -o FOLDER.")
    kept = ((_above(threshold, prediction), record) for prediction, record in predictions)
    if output is None:
        return (prediction for prediction, _ in kept)
    if is_video(output.name):
        return _one_video(request, output).writing(kept)
    folder = request.checked_folder(output)
    results_file = OutputFile(folder / "results.json", _RESULTS) if images else None
    return _writing(_copies_in(folder, request, images), results_file, kept)


def _one_video(request: OutputRequest, output: Location) -> AnnotatedVideo:
    if len(request.files) != 1 or not is_video(request.files[0]):
        raise InputError(f"{output}: can be the copy of one video. For these, give -o a folder.")
    if output.suffix.lower() != ".mp4":
        raise InputError(f"{output}: give -o a name that ends in .mp4, or a folder.")
    return AnnotatedVideo(request.checked_file(output), None, request.min_score)


def _copies_in(
    folder: Location, request: OutputRequest, images: Sequence[str]
) -> list[_Picture | AnnotatedVideo]:
    """Returns the drawn copy that each input file is going to have."""
    ids = iter(
        _listed_ids(images, Path(request.ids_from)) if request.ids_from else _own_ids(images)
    )
    # Either sub-folder may be a link.
    pictures = request.checked_folder(folder / "pictures") if images else folder
    videos = (
        request.checked_folder(folder / "videos") if len(images) < len(request.files) else folder
    )
    copies: list[_Picture | AnnotatedVideo] = []
    for number, file in enumerate(request.files, 1):
        name = f"{number}-{Path(file).stem[:50]}"
        if is_video(file):
            files = videos / f"{name}.mp4", videos / f"{name}.jsonl"
            copies.append(AnnotatedVideo(*files, request.min_score))
        else:
            picture = OutputFile(pictures / f"{name}.jpg", _PICTURE)
            copies.append(_Picture(picture, next(ids), request.min_score))
    return copies


def _writing(
    copies: Sequence[_Picture | AnnotatedVideo],
    results_file: OutputFile | None,
    predictions: _Predictions,
) -> Iterator[Scores]:
    """Yields each prediction after drawing it, and writes the images' results at the end."""
    results = []
    for copy, of_one_file in zip(copies, _by_file(predictions), strict=True):
        for prediction in copy.writing(of_one_file):
            if "image_id" in prediction:
                about = {"image_id": prediction["image_id"], "file_name": prediction["file"]}
                for found in prediction["detections"]:
                    results.append(about | {x: found[x] for x in _COCO_FIELDS if x in found})
            yield prediction
    if results_file:
        results_file.write(stamped_json(json.dumps(results).encode()))
        logger.info("Wrote %s, and the pictures beside it.", results_file.path)


def _by_file(predictions: _Predictions) -> Iterator[Iterator[tuple[Scores, Record | None]]]:
    """Groups the frames of each video. Names cannot do that, as a file may be given twice."""
    number = 0

    def number_of(pair: tuple[Scores, Record | None]) -> int:
        nonlocal number
        if not pair[0].get("frame"):
            number += 1
        return number

    return (group for _, group in itertools.groupby(predictions, number_of))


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
