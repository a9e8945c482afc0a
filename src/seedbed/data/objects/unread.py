"""Knows the annotation formats that Seedbed does not read, so that they are refused by name."""

import re
from pathlib import Path

from seedbed.errors import DataError

_NUMBER = r"-?[0-9.]+(?:e[-+]?[0-9]+)?"
_LINES = {
    "KITTI's labels": rf"[A-Za-z_]\S*(?: +{_NUMBER}){{14,15}}$",
    "DOTA's oriented boxes": rf"(?:{_NUMBER} +){{8}}[A-Za-z_]\S*(?: +[0-9])?$",
    "the box lists of YOLO for Keras": r".+\.(?:jpe?g|png)(?: +(?:[0-9]+,){4}[0-9]+)+$",
    "WIDER FACE's lists": r".+\.jpg\n[0-9]+\n(?:[0-9]+ ){4}",
}
_NUMBERS_WITH_COMMAS = rf"(?:{_NUMBER}, ?){{7,9}}{_NUMBER},?$"
_MARKS = {
    "Datumaro's JSON": ('"items"', '"categories"', '"annotations"'),
    "Supervisely's JSON": ('"classTitle"', '"objects"'),
    "BDD100K's JSON": ('"box2d"', '"labels"'),
    "VoTT's JSON": ('"asset"', '"boundingBox"'),
    "Labelbox's JSON": ('"data_row"', '"bounding_box"'),
    "CrowdHuman's ODGT": ('"gtboxes"',),
    "a SageMaker manifest": ('"source-ref"', '"image_size"'),
    "the VGG Image Annotator's CSV": ("region_shape_attributes",),
    "Label Studio's CSV": ('""original_width""',),
}


class UnreadFormatError(DataError):
    """The annotations are in a format that Seedbed knows, but does not read."""


def format_of(file: Path, text: str) -> str | None:
    """Returns the name of the unread format that a file with this text has, or None."""
    if file.suffix.lower() == ".txt":
        head = text.replace("\r", "")
        if file.name == "gt.txt" and re.match(_NUMBERS_WITH_COMMAS, head, re.MULTILINE):
            return "MOTChallenge's tracks"
        return format_of_line(re.sub(r"\A(?:(?:imagesource|gsd):.*\n)+", "", head))
    if '"file_name"' in text:  # COCO's names of classes could be any of the marks.
        return None
    return next((name for name, marks in _MARKS.items() if all(x in text for x in marks)), None)


def format_of_line(line: str) -> str | None:
    """Returns the name of the unread text format that starts in this way, or None."""
    start = re.sub(r" +$", "", line[:1000], flags=re.MULTILINE)
    return next((name for name, x in _LINES.items() if re.match(x, start, re.MULTILINE)), None)


def refusal(place: object, name: str) -> UnreadFormatError:
    """Returns the error for a file in an unread format."""
    return UnreadFormatError(
        f"{place}: holds {name}, a format that Seedbed does not read. Export or convert the "
        "annotations to COCO JSON, Pascal VOC or YOLO labels."
    )
