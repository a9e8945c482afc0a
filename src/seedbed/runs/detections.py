"""A detector's predictions as files: COCO's results, and pictures."""

import io
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from seedbed.data.images import read_image
from seedbed.data.objects.coco import images_in, read_json
from seedbed.data.splits import DataConfig
from seedbed.errors import InputError
from seedbed.runs.destinations import refuse_among_inputs, refuse_in_data
from seedbed.scores import Scores, worth_showing
from seedbed.storage import Location
from seedbed.storage.outputs import OutputFile, OutputKind, output_folder
from seedbed.storage.stamps import is_stamped_json, jpeg_stamp, stamped_json
from seedbed.tasks.detection.drawing import draw

logger = logging.getLogger(__name__)

_COCO_FIELDS = ("category_id", "bbox", "score", "segmentation")
_PICTURE_STAMP = jpeg_stamp("predict")
_PICTURE = OutputKind("a picture of detections", _PICTURE_STAMP.is_on)
_RESULTS = OutputKind("a file of detections", is_stamped_json)


class Reporting(NamedTuple):
    output: str | Location | None = None
    min_score: float | None = None
    ids_from: str | Path | None = None

    def report(
        self,
        files: Sequence[str],
        predictions: Iterable[Scores],
        inputs: Sequence[str | Path] = (),
        data: DataConfig | None = None,
    ) -> Iterator[Scores]:
        """Checks all that it can before the first prediction is asked for.

        `files` were found in `inputs`. The output may lie neither among those nor in `data`.
        """
        if not 0 <= (least := self.min_score or 0) <= 1:
            raise InputError("--min-score must be from 0 to 1.")
        kept = (_above(least, each) for each in predictions)
        if self.output is None:
            if self.ids_from is not None:
                raise InputError("--ids-from numbers the results that -o writes. Add -o FOLDER.")
            return kept
        ids = _listed_ids(files, Path(self.ids_from)) if self.ids_from else _own_ids(files)
        folder = output_folder(self.output)
        for place in (folder, output_folder(folder / "pictures")):  # The second may be a link.
            refuse_among_inputs(place, [*inputs, *files])
            refuse_in_data(place, data or DataConfig())
        pictures = [
            OutputFile(folder / "pictures" / f"{number}-{Path(file).stem[:50]}.jpg", _PICTURE)
            for number, file in enumerate(files, 1)
        ]
        return self._writing(OutputFile(folder / "results.json", _RESULTS), pictures, ids, kept)

    def _writing(
        self,
        results_file: OutputFile,
        pictures: Sequence[OutputFile],
        ids: Sequence[int | str],
        predictions: Iterable[Scores],
    ) -> Iterator[Scores]:
        results = []
        for image_id, picture, each in zip(ids, pictures, predictions, strict=True):
            if "error" in each:
                yield each
                continue
            about = {"image_id": image_id, "file_name": each["file"]}
            results += [
                about | {k: x[k] for k in _COCO_FIELDS if k in x} for x in each["detections"]
            ]
            shown = worth_showing(each["detections"], self.min_score)
            draw(read_image(each["file"]), shown).save(stream := io.BytesIO(), "JPEG", quality=92)
            picture.write(_PICTURE_STAMP.added_to(stream.getvalue()))
            yield each | {"image_id": image_id, "picture": str(picture.path)}
        results_file.write(stamped_json(json.dumps(results).encode()))
        logger.info("Wrote %s, and the pictures beside it.", results_file.path)


def _above(least: float, prediction: Scores) -> Scores:
    if "error" in prediction:
        return prediction
    return prediction | {"detections": worth_showing(prediction["detections"], least)}


def _own_ids(files: Sequence[str]) -> list[int | str]:
    """COCO names a file by its id. Other files are counted from 1."""
    stems = [Path(file).stem for file in files]
    numbers = [int(stem) for stem in stems if re.fullmatch("[0-9]{1,18}", stem)]
    return [*numbers] if len(set(numbers)) == len(files) else [*range(1, len(files) + 1)]


def _listed_ids(files: Sequence[str], listing: Path) -> list[int | str]:
    """By the longest end of each path that the listing has as a file name."""
    images = images_in(listing, read_json(listing))
    by_name = {Path(name).parts: key for key, (name, _) in images.items()}
    ids = []
    for file in files:
        parts = Path(os.path.abspath(file)).parts
        ends = [parts[n:] for n in range(len(parts)) if parts[n:] in by_name]
        if not ends:
            raise InputError(f"{listing}: does not list {file}. Leave that image out.")
        ids.append(by_name[ends[0]])
    return ids
