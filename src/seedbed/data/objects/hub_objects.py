"""Reads the `objects` of a Hugging Face image folder's metadata.jsonl."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from seedbed.config.text import read_text
from seedbed.data.objects import shapes, units
from seedbed.data.objects.annotation_files import AnnotationFormat, Contents, StatedImage, file_name
from seedbed.data.objects.annotations import Annotation
from seedbed.data.objects.documents import MAX_MIB, parse_json, reading_entry

_LABEL_KEYS = ("category", "categories", "label", "labels", "category_id")


class HubObjects(AnnotationFormat):
    """Boxes in a metadata.jsonl, each as COCO's x, y, width and height."""

    suffixes: ClassVar[tuple[str, ...]] = (".jsonl",)
    marks: ClassVar[tuple[str, ...]] = ('"file_name"', '"objects"', '"bbox"')

    def read(self, file: Path) -> Contents:
        images, values, sizes = [], [], []
        for number, line in enumerate(read_text(file, MAX_MIB).split("\n"), 1):
            if not line.strip():
                continue
            with reading_entry(file, f"line {number}"):
                row = parse_json(line, file, number)
                size = shapes.size_of(row.get("height"), row.get("width"))
                found = []
                for index, each in enumerate(_objects(row["objects"]), 1):
                    x, y, width, height = map(float, each["bbox"])
                    labels = (shapes.named(each[key]) for key in _LABEL_KEYS if key in each)
                    box, category = (y, x, y + height, x + width), next(labels, shapes.UNNAMED)
                    is_crowd = shapes.is_set(each.get("iscrowd"))
                    place = f"line {number}, object {index}"
                    found.append(Annotation(box, category, is_crowd, place=place))
                    values.append((x, y, width, height))
                    sizes.append(size)
                images.append(StatedImage(file_name(row["file_name"]), size, found))
        units.refuse_another_format(np.reshape(np.array(values, float), (-1, 4)), sizes, file)
        return Contents(images)


def _objects(stated: Any) -> list[dict[str, Any]]:
    """Returns one mapping for each object, from such a list or from a mapping of columns."""
    if not isinstance(stated, dict):
        return list(stated or [])
    columns = {key: stated[key] for key in ("bbox", "iscrowd", *_LABEL_KEYS) if key in stated}
    if any(len(column) != len(stated["bbox"]) for column in columns.values()):
        raise ValueError("its objects do not have one class for each box")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
