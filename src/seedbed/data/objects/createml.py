"""Reads the JSON format of Apple's Create ML, which Roboflow and labelImg also write."""

from pathlib import Path
from typing import ClassVar

from seedbed.data.objects import shapes
from seedbed.data.objects.annotation_files import AnnotationFormat, Contents, StatedImage, file_name
from seedbed.data.objects.annotations import Annotation
from seedbed.data.objects.documents import explained, read_json, reading_entry
from seedbed.errors import DataError


class CreateMl(AnnotationFormat):
    """Boxes in Create ML's JSON format, each given by its centre and size."""

    marks: ClassVar[tuple[str, ...]] = ('"coordinates"', '"label"', '"image', '"annotation')
    may_be_per_image: ClassVar[bool] = True

    def read(self, file: Path) -> Contents:
        tree = read_json(file)
        if not isinstance(tree, list):
            raise DataError(f"{file}: is not a list of images, as Create ML's files are.")
        images = []
        for number, entry in enumerate(tree, 1):
            with explained(file, f"image {number}"):
                name = file_name(entry.get("imagefilename") or entry["image"])
                stated = list(entry["annotation" if "annotation" in entry else "annotations"])
            found = []
            for index, each in enumerate(stated, 1):
                place = f"image {number}, annotation {index}"
                with reading_entry(file, place):
                    keys = ("x", "y", "width", "height")
                    x, y, width, height = (float(each["coordinates"][key]) for key in keys)
                    box = shapes.rectangle(x - width / 2, y - height / 2, width, height)
                    found.append(Annotation(box, shapes.named(each["label"]), place=place))
            images.append(StatedImage(name, None, found))
        return Contents(images)
