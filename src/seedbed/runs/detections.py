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
from seedbed.errors import InputError
from seedbed.scores import Scores, worth_showing
from seedbed.storage import Location, locate, write_bytes
from seedbed.tasks.detection.drawing import draw

logger = logging.getLogger(__name__)

_COCO_FIELDS = ("category_id", "bbox", "score", "segmentation")


class Reporting(NamedTuple):
    output: str | Location | None = None
    min_score: float | None = None
    ids_from: str | Path | None = None

    def report(self, files: Sequence[str], predictions: Iterable[Scores]) -> Iterator[Scores]:
        """Checks all that it can before the first prediction is asked for."""
        if not 0 <= (least := self.min_score or 0) <= 1:
            raise InputError("--min-score must be from 0 to 1.")
        kept = (_above(least, each) for each in predictions)
        if self.output is None:
            if self.ids_from is not None:
                raise InputError("--ids-from numbers the results that -o writes. Add -o FOLDER.")
            return kept
        ids = _listed_ids(files, Path(self.ids_from)) if self.ids_from else _own_ids(files)
        return self._writing(_prepared(self.output, files), ids, kept)

    def _writing(
        self, folder: Location, ids: Sequence[int | str], predictions: Iterable[Scores]
    ) -> Iterator[Scores]:
        results = []
        for number, (image_id, each) in enumerate(zip(ids, predictions, strict=True), 1):
            if "error" in each:
                yield each
                continue
            about = {"image_id": image_id, "file_name": each["file"]}
            results += [
                about | {k: x[k] for k in _COCO_FIELDS if k in x} for x in each["detections"]
            ]
            shown = worth_showing(each["detections"], self.min_score)
            draw(read_image(each["file"]), shown).save(stream := io.BytesIO(), "JPEG", quality=92)
            picture = folder / "pictures" / f"{number}-{Path(each['file']).stem[:50]}.jpg"
            write_bytes(picture, stream.getvalue())
            yield each | {"image_id": image_id, "picture": str(picture)}
        write_bytes(folder / "results.json", json.dumps(results).encode())
        logger.info("Wrote %s, and the pictures beside it.", folder / "results.json")


def _above(least: float, prediction: Scores) -> Scores:
    if "error" in prediction:
        return prediction
    return prediction | {"detections": worth_showing(prediction["detections"], least)}


def _prepared(output: str | Location, files: Sequence[str]) -> Location:
    folder = locate(output)
    if isinstance(folder, Path):
        pictures = (folder / "pictures").resolve()
        if folder.is_file() or any(Path(file).resolve().parent == pictures for file in files):
            raise InputError(f"{output}: is a file, or holds the inputs. Name another folder.")
        pictures.mkdir(parents=True, exist_ok=True)
    return folder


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
