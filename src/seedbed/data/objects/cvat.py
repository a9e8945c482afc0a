"""Reads CVAT's own XML format for images."""

from pathlib import Path
from typing import ClassVar
from xml.etree import ElementTree

import numpy as np

from seedbed.data.objects import shapes
from seedbed.data.objects.annotation_files import (
    Contents,
    PartitionedFormat,
    StatedImage,
    file_name,
)
from seedbed.data.objects.annotations import Annotation, Size
from seedbed.data.objects.documents import explained, read_xml, reading_entry
from seedbed.errors import DataError

_MAX_MIB = 512


class Cvat(PartitionedFormat):
    """Boxes and masks in the XML file of "CVAT for images"."""

    suffixes: ClassVar[tuple[str, ...]] = (".xml",)
    marks: ClassVar[tuple[str, ...]] = ("<annotations>", "<version>")

    def read(self, file: Path) -> Contents:
        root = read_xml(file, _MAX_MIB)
        if root.find("track") is not None:
            raise DataError(
                f'{file}: has tracks in the format "CVAT for video", which Seedbed does not read. '
                'Export the task as "CVAT for images" or as COCO.'
            )
        images = [_image(file, each, n) for n, each in enumerate(root.findall("image"), 1)]
        with explained(file, "a label"):
            listed = [shapes.named(x.text) for x in root.findall("meta/*/labels/label/name")]
        used = [each.category for image in images for each in image.objects]
        return Contents(images, dict.fromkeys(listed + used) if listed else None)


def _image(file: Path, image: ElementTree.Element, number: int) -> StatedImage:
    with explained(file, f"image {number}"):
        name = file_name(image.attrib["name"])
        size = shapes.size_of(image.get("height"), image.get("width"))
    found, skipped = [], []
    for index, shape in enumerate(image, 1):
        place = f"image {number}, {shape.tag} {index}"
        if shape.tag not in ("box", "polygon", "ellipse", "mask"):
            skipped.append(place)
            continue
        with reading_entry(file, place):
            flags = (x.text for x in shape if x.get("name") in ("iscrowd", "is_crowd", "difficult"))
            is_crowd = any(map(shapes.is_set, flags))
            group = None if shape.get("group_id") == "0" else shape.get("group_id")
            found.append((group, _annotation(shape, size)._replace(place=place, is_crowd=is_crowd)))
    objects = shapes.joined(found, size)
    return StatedImage(name, size, objects, skipped, split=image.get("subset", ""))


def _annotation(shape: ElementTree.Element, size: Size | None) -> Annotation:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    category = shapes.named(shape.get("label"))
    degrees = float(shape.get("rotation") or 0)
    if shape.tag == "box":
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        return Annotation(
            shapes.rectangle(left, top, right - left, bottom - top, degrees), category
        )
    if shape.tag == "ellipse":
        return shapes.ellipse(numbers("cx", "cy"), numbers("rx", "ry"), degrees, category)
    if shape.tag == "polygon":
        points = shape.attrib["points"].replace(";", ",").split(",")
        return shapes.polygon(shapes.points_of(points), category)
    size = shapes.size_for_bitmaps(size)
    row, column, height, width = map(int, numbers("top", "left", "height", "width"))
    runs = [int(run) for run in shape.attrib["rle"].split(",")]
    if min(runs) < 0 or sum(runs) != height * width or sum(runs) > size[0] * size[1]:
        raise ValueError("its run lengths do not add up to its width and height")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return shapes.bitmap(patch, row, column, size, category)
