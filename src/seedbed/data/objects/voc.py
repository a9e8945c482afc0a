"""Reads the Pascal VOC format, which has one XML file per image."""

import math
from pathlib import Path
from typing import ClassVar
from xml.etree import ElementTree

from seedbed.config import setting
from seedbed.config.text import read_text
from seedbed.data import findings
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.objects import left_out, shapes, unread
from seedbed.data.objects.annotation_files import StatedImage, assemble
from seedbed.data.objects.annotations import Annotation
from seedbed.data.objects.documents import explained, read_xml
from seedbed.data.objects.image_finder import ImageFinder, names_of_pairs
from seedbed.data.paths import LocalPath
from seedbed.data.source import Source, SourceConfig
from seedbed.errors import DataError

_MAX_MIB = 16


class Voc(SourceConfig):
    """Boxes in Pascal VOC's XML files."""

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "finetune_detector"

    annotations: LocalPath = setting("The folder of XML files.")
    images: LocalPath = setting("The folder of images. It may be the same one.")
    listed: LocalPath | None = setting(
        "A text file with one image name per line. Unset: every XML file.", default=None
    )

    def open(self) -> Source:
        folder, pictures = Path(self.annotations), Path(self.images)
        files = {x.relative_to(folder).with_suffix("").as_posix(): x for x in _xml_files(folder)}
        read = findings.read_each("bad_label", self._stems(files), lambda stem: _read(files[stem]))
        # The files of other splits have a claim to their images too.
        stated = {stem: read[stem].name if stem in read else "" for stem in files}
        choices = names_of_pairs(folder, [(files[stem], name) for stem, name in stated.items()])
        by_stem = dict(zip(files, choices, strict=True))
        paths = ImageFinder(folder, [pictures], pictures).find([by_stem[stem] for stem in read])
        images = [image._replace(name=stem) for stem, image in read.items()]
        source = assemble(folder, images, paths, None)
        left_out.report_unannotated(paths, Path(self.listed or folder))
        return source

    def has_files(self) -> bool:
        """Returns whether any image of the list has an XML file."""
        stems = {file.stem for file in _xml_files(Path(self.annotations))}
        names = read_text(Path(self.listed), _MAX_MIB).split("\n") if self.listed else stems
        return any(
            x.strip() in stems or Path(x.strip().replace("\\", "/")).stem in stems for x in names
        )

    def _stems(self, files: dict[str, Path]) -> list[str]:
        if not self.listed:
            return list(files)
        stems = []
        hint = "Add it, or remove the line."
        for number, line in enumerate(read_text(Path(self.listed), _MAX_MIB).split("\n"), 1):
            if name := line.strip():
                stems.append(name if name in files else Path(name.replace("\\", "/")).stem)
                if stems[-1] not in files:
                    fault = f"there is no {name[:200]}.xml in {self.annotations}"
                    findings.refuse("unreadable", [f"{self.listed}:{number}: {fault}. {hint}"])
        return [stem for stem in dict.fromkeys(stems) if stem in files]


def _xml_files(folder: Path) -> list[Path]:
    """Returns the XML files directly inside a folder, or else those in its sub-folders."""
    files = [entry.path for entry in visible_entries(folder) if _is_xml(entry.name)]
    return [Path(file) for file in files or filter(_is_xml, files_under(folder))]


def _is_xml(name: str) -> bool:
    return name.lower().endswith(".xml")


def _read(file: Path) -> StatedImage:
    root = read_xml(file, _MAX_MIB)
    if root.tag != "annotation":
        raise DataError(f"{file}: is not a VOC file, which starts with <annotation>. Move it away.")
    stated = root.find("size")
    height, width = (
        _number(file, "size", stated, side) if _text(stated, side) else 0
        for side in ("height", "width")
    )
    found = []
    for number, element in enumerate(root.findall("object"), 1):
        if shapes.is_set(_text(element, "deleted")):
            continue
        place = f"object {number}"
        if not _text(element, "name"):
            raise DataError(f"{file}: {place} has no name. Give it its class.")
        with explained(file, place):
            each = _annotation(file, place, element)
        is_difficult = shapes.is_set(_text(element, "difficult"))
        found.append(each._replace(is_crowd=is_difficult, place=f"{file.name}, {place}"))
    size = (int(height), int(width)) if 1 <= height < 2**31 and 1 <= width < 2**31 else None
    return StatedImage(_text(root, "filename").replace("\\", "/"), size, found)


def _annotation(file: Path, place: str, element: ElementTree.Element) -> Annotation:
    """Reads a box, which CVAT or roLabelImg may have rotated, or else a polygon."""

    def numbers(parent: ElementTree.Element | None, *names: str) -> list[float]:
        return [_number(file, place, parent, name) for name in names]

    category = shapes.named(_text(element, "name"))
    upright, rotated = element.find("bndbox"), element.find("robndbox")
    if upright is None and rotated is not None:
        x, y, width, height, radians = numbers(rotated, "cx", "cy", "w", "h", "angle")
        box = shapes.rectangle(x - width / 2, y - height / 2, width, height, math.degrees(radians))
        return Annotation(box, category)
    if upright is None and (points := element.findall("polygon/pt")):
        return shapes.polygon(shapes.points_of([numbers(x, "x", "y") for x in points]), category)
    if upright is None and element.find("segm") is not None:
        raise unread.refusal(file, "the scribbled masks of LabelMe's web tool")
    top, left, bottom, right = numbers(upright, "ymin", "xmin", "ymax", "xmax")
    for attribute in element.findall("attributes/attribute"):
        if _text(attribute, "name") == "rotation" and (degrees := numbers(attribute, "value")[0]):
            box = shapes.rectangle(left, top, right - left, bottom - top, degrees)
            return Annotation(box, category)
    return Annotation((top, left, bottom, right), category)


def _text(parent: ElementTree.Element | None, name: str) -> str:
    return "" if parent is None else (parent.findtext(name) or "").strip()


def _number(file: Path, place: str, parent: ElementTree.Element | None, name: str) -> float:
    text = _text(parent, name)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        fault = f"is {text[:40]!r}" if text else "is missing"
        raise DataError(f"{file}: {place}: {name} {fault}. Give a number of pixels.") from None
