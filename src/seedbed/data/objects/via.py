"""Reads the JSON exports and project files of the VGG Image Annotator, versions 1 and 2."""

import math
from pathlib import Path
from typing import Any, ClassVar

from seedbed.config import setting
from seedbed.data.catalogue import Category
from seedbed.data.objects import shapes
from seedbed.data.objects.annotation_files import AnnotationFormat, Contents, StatedImage, file_name
from seedbed.data.objects.annotations import Annotation
from seedbed.data.objects.documents import explained, read_json, reading_entry
from seedbed.errors import DataError

_USUAL_ATTRIBUTES = ("class", "label", "category", "name", "names", "type", "object")


class Via(AnnotationFormat):
    """Boxes and masks from the VGG Image Annotator."""

    marks: ClassVar[tuple[str, ...]] = ('"shape_attributes"', '"regions"')

    label_attribute: str | None = setting(
        "The region attribute that holds the class. Unset: the only one, or the one that is "
        "named like `class`.",
        default=None,
    )

    def read(self, file: Path) -> Contents:
        tree = read_json(file)
        with explained(file, "the file"):
            entries = _values(tree.get("_via_img_metadata", tree) if type(tree) is dict else tree)
            regions = [_values(entry["regions"]) for entry in entries]
            stated = (region.get("region_attributes") or {} for x in regions for region in x)
            used = {name for each in stated for name, value in each.items() if value != ""}
        attribute = self.label_attribute or _label_attribute(file, used)
        images = []
        for number, (entry, drawn) in enumerate(zip(entries, regions, strict=True), 1):
            with explained(file, f"image {number}"):
                name = file_name(entry["filename"])
            found, skipped = [], []
            for index, region in enumerate(drawn, 1):
                place = f"image {number}, region {index}"
                with reading_entry(file, place):
                    if region["shape_attributes"]["name"] in ("point", "polyline"):
                        skipped.append(place)
                    else:
                        category = _category(region, attribute)
                        each = _annotation(region["shape_attributes"], category)
                        found.append(each._replace(place=place))
            images.append(StatedImage(name, None, found, skipped))
        return Contents(images)


def _values(entries: Any) -> list[Any]:
    return list(entries.values() if isinstance(entries, dict) else entries)


def _label_attribute(file: Path, used: set[str]) -> str | None:
    names = [name for name in used if name.lower() in _USUAL_ATTRIBUTES] or list(used)
    if len(names) > 1:
        raise DataError(
            f"{file}: the class could be any of the attributes {', '.join(sorted(names))}. Set "
            "the source's label_attribute to one."
        )
    return names[0] if names else None


def _category(region: dict[str, Any], attribute: str | None) -> Category:
    if attribute is None:
        return shapes.UNNAMED
    value = region["region_attributes"][attribute]
    if isinstance(value, dict):  # Check boxes.
        ticked = [name for name, is_ticked in value.items() if is_ticked]
        if len(ticked) != 1:
            raise ValueError(f"it has {len(ticked)} classes, not one")
        value = ticked[0]
    return shapes.named(value)


def _annotation(shape: dict[str, Any], category: Category) -> Annotation:
    kind = shape["name"]
    if kind == "rect":
        x, y, width, height = (float(shape[key]) for key in ("x", "y", "width", "height"))
        return Annotation(shapes.rectangle(x, y, width, height), category)
    if kind == "polygon":
        points = list(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
        return shapes.polygon(shapes.points_of(points), category)
    if kind in ("circle", "ellipse"):
        radii = (shape["r"], shape["r"]) if kind == "circle" else (shape["rx"], shape["ry"])
        degrees = math.degrees(shape.get("theta") or 0)
        return shapes.ellipse((shape["cx"], shape["cy"]), radii, degrees, category)
    raise ValueError(f"its shape {kind!r} is not one that Seedbed reads")
