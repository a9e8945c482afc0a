"""Reads Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages."""

from pathlib import Path
from typing import Any, ClassVar

from seedbed.data.images import is_image_name
from seedbed.data.objects import left_out, shapes
from seedbed.data.objects.annotation_files import AnnotationFormat, Contents, StatedImage, file_name
from seedbed.data.objects.annotations import Annotation, Size
from seedbed.data.objects.documents import explained, read_json, reading_entry


class LabelStudio(AnnotationFormat):
    """Boxes and masks in a JSON export of Label Studio."""

    marks: ClassVar[tuple[str, ...]] = ('"original_width"', 'labels"')

    def read(self, file: Path) -> Contents:
        tree = read_json(file)
        images: dict[str, StatedImage] = {}
        unused = []
        for number, task in enumerate(tree if isinstance(tree, list) else [tree], 1):
            place = f"task {number}"
            with reading_entry(file, place):
                name, versions = _image_name(task.get("data", task)), _versions(task)
                if len(versions) != 1 or name in images:
                    unused.append(f"{file}: {place}")
                if versions:
                    images[name] = _image(file, place, name, versions[-1])
        left_out.report(
            unused,
            "has no annotation, or several of which only one is read",
            "Tasks have no annotation, or several of which only one is read",
        )
        return Contents(list(images.values()))


def _image_name(data: dict[str, Any]) -> str:
    texts = [value for value in data.values() if isinstance(value, str)]
    names = [x for x in texts if is_image_name(x) or is_image_name(x.partition("?")[0])]
    return file_name(names[0] if len(names) == 1 else data["image"])


def _versions(task: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Returns the regions of each annotation of a task, ending with the one to trust most."""
    if "data" not in task:  # JSON-MIN has one entry for each annotation.
        values = (each for value in task.values() if isinstance(value, list) for each in value)
        return [[each for each in values if isinstance(each, dict) and "original_width" in each]]
    stated = task.get("annotations") or task.get("completions") or []
    finished = [each for each in stated if not each.get("was_cancelled")]
    finished.sort(key=lambda each: bool(each.get("ground_truth")))
    return [[x | x["value"] for x in each["result"] if "original_width" in x] for each in finished]


def _image(file: Path, task: str, name: str, regions: list[dict[str, Any]]) -> StatedImage:
    found, skipped, size = [], [], None
    # A region's shape, its class and its other fields may be separate results with one id.
    merged: dict[Any, dict[str, Any]] = {}
    for index, region in enumerate(regions):
        merged.setdefault(region.get("id", index), {}).update(region)
    for index, region in enumerate(merged.values(), 1):
        place = f"{task}, region {index}"
        with explained(file, place):
            size = shapes.size_of(region["original_height"], region["original_width"])
            if "rle" in region:
                raise ValueError("Label Studio's brush masks are not read; draw polygons")
            if size is None:
                raise ValueError("it does not state its image's size")
            if region.keys().isdisjoint(("points", "radiusX", "height")):
                skipped.append(place)
            else:
                found.append(_annotation(region, size)._replace(place=place))
    return StatedImage(name, size, found, skipped)


def _annotation(region: dict[str, Any], size: Size) -> Annotation:
    labels = [label for key, value in region.items() if key.endswith("labels") for label in value]
    if len(labels) != 1:
        raise ValueError(f"it has {len(labels)} classes, not one")
    category = shapes.named(labels[0])
    scale = (size[1] / 100, size[0] / 100)
    if "points" in region:
        return shapes.polygon(
            shapes.points_of(shapes.points_of(region["points"]) * scale), category
        )
    degrees = float(region.get("rotation") or 0)
    is_ellipse = "radiusX" in region
    keys = ("x", "y", "radiusX", "radiusY") if is_ellipse else ("x", "y", "width", "height")
    start, extent = (shapes.points_of([region[key] for key in keys]) * scale).tolist()
    if is_ellipse:
        return shapes.ellipse(start, extent, degrees, category)
    box = shapes.rectangle(start[0], start[1], extent[0], extent[1], degrees, on_corner=True)
    return Annotation(box, category)
