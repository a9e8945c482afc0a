"""Reads the Pascal VOC format, which has one XML file per image."""

import os
import unicodedata
from pathlib import Path
from typing import ClassVar
from xml.etree import ElementTree
from xml.parsers import expat

from seedbed.config import setting
from seedbed.config.text import read_bytes, read_text
from seedbed.data import findings
from seedbed.data.catalogue import Category
from seedbed.data.images import is_image
from seedbed.data.listing import visible_entries
from seedbed.data.objects.annotations import (
    AnnotatedFiles,
    AnnotatedImage,
    Annotation,
    BadBoxes,
    Objects,
    Size,
    refuse_no_labels,
)
from seedbed.data.paths import LocalPath
from seedbed.data.source import Source, SourceConfig
from seedbed.errors import DataError

_MAX_MIB = 16
_CORNERS = ("ymin", "xmin", "ymax", "xmax")


class Voc(SourceConfig):
    """Boxes in Pascal VOC's XML files."""

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "quick_retinanet"

    annotations: LocalPath = setting("The folder of XML files.")
    images: LocalPath = setting("The folder of images. It may be the same one.")
    listed: LocalPath | None = setting(
        "A text file with one image name per line. Unset: every XML file.", default=None
    )

    def open(self) -> Source:
        files = {file.stem: file for file in xml_files(Path(self.annotations))}
        pictures = {
            os.path.splitext(entry.name)[0]: entry.name
            for entry in visible_entries(self.images)
            if not entry.name.lower().endswith(".xml") and is_image(entry.path)
        }
        images = []
        bad = BadBoxes()
        read = findings.read_each("bad_label", self._stems(files), lambda stem: _read(files[stem]))
        for stem, (named, size, objects) in read.items():
            places = [f"{files[stem].name}, object {n + 1}" for n in range(len(objects.boxes))]
            bad.add(objects.boxes, size, places)
            # The stated name is often stale, since files get renamed in pairs.
            path = os.path.join(self.images, pictures.get(stem) or named or f"{stem}.jpg")
            images.append(AnnotatedImage(stem, path, size, objects))
        bad.report(self.annotations)
        hint = (
            "A VOC file has an <object> element per object. Annotate some, or leave this split out."
        )
        refuse_no_labels([each.objects for each in images], self.listed or self.annotations, hint)
        return AnnotatedFiles(images, None)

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


def xml_files(folder: Path) -> list[Path]:
    """Returns the XML files directly inside a folder."""
    return [Path(x.path) for x in visible_entries(folder) if x.name.lower().endswith(".xml")]


def _read(file: Path) -> tuple[str, Size | None, Objects]:
    """Returns the image's stated name and size, and its objects."""
    root = _parse(file)
    stated = root.find("size")
    height, width = (
        _number(file, "size", stated, side) if _text(stated, side) else 0
        for side in ("height", "width")
    )
    found = []
    for number, element in enumerate(root.findall("object"), 1):
        box = [_number(file, f"object {number}", element.find("bndbox"), x) for x in _CORNERS]
        name = unicodedata.normalize("NFC", _text(element, "name"))
        if not name:
            raise DataError(f"{file}: object {number} has no name. Give it its class.")
        is_difficult = _text(element, "difficult").lower() in ("1", "true")
        found.append(Annotation(box, Category(None, name), is_difficult))
    size = (int(height), int(width)) if 1 <= height < 2**31 and 1 <= width < 2**31 else None
    return _text(root, "filename"), size, Objects.of(found)


def _parse(file: Path) -> ElementTree.Element:
    """Parses the file from its bytes, so that the encoding that it declares holds."""

    def refuse_entity(*_: object) -> None:
        raise DataError(f"{file}: declares XML entities, which VOC files do not. Remove them.")

    raw = read_bytes(file, _MAX_MIB).removesuffix(b"\x1a")
    start = len(raw) - len(raw.lstrip())  # XML allows no blank lines above the declaration.
    builder = ElementTree.TreeBuilder()
    parser = expat.ParserCreate(namespace_separator="}")
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity  # Nested entities can expand without bound.
    parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(raw[start:], True)
    except expat.ExpatError as error:
        line = error.lineno + raw.count(b"\n", 0, start)
        fault = expat.ErrorString(error.code)
        raise DataError(f"{file}:{line}: is not XML: {fault}. Fix or remove it.") from None
    except (LookupError, ValueError):
        raise DataError(
            f"{file}: declares an encoding that cannot be read. Save it as UTF-8, and declare that."
        ) from None
    root = builder.close()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise DataError(f"{file}: is not a VOC file, which starts with <annotation>. Move it away.")
    return root


def _text(parent: ElementTree.Element | None, name: str) -> str:
    return "" if parent is None else (parent.findtext(name) or "").strip()


def _number(file: Path, place: str, parent: ElementTree.Element | None, name: str) -> float:
    text = _text(parent, name)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        fault = f"is {text[:40]!r}" if text else "is missing"
        raise DataError(f"{file}: {place}: {name} {fault}. Give a number of pixels.") from None
