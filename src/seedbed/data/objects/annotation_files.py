"""What the formats share whose annotation files name their images.

A format only parses its files. Finding the images, the unit of the boxes and the reports about
what is left out are the same for all.
"""

import abc
import re
import urllib.parse
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
from PIL import ExifTags, Image

from seedbed.config import setting
from seedbed.data import findings
from seedbed.data.catalogue import Category
from seedbed.data.images import FORMATS
from seedbed.data.listing import files_under
from seedbed.data.objects import left_out, units
from seedbed.data.objects.annotations import (
    AnnotatedFiles,
    AnnotatedImage,
    Annotation,
    BadBoxes,
    Objects,
    Size,
    refuse_no_labels,
)
from seedbed.data.objects.image_finder import ImageFinder, default_root, names_of_pairs
from seedbed.data.paths import LocalPath, PathOrUrl, require_local
from seedbed.data.source import Source, SourceConfig
from seedbed.data.split_names import split_named
from seedbed.errors import DataError, did_you_mean

_IMAGES_TO_MEASURE = 1000  # Training checks this many against their boxes, if no size is stated.
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")


class StatedImage(NamedTuple):
    """An image as an annotation file describes it."""

    name: str
    size: Size | None
    objects: list[Annotation]
    skipped: Sequence[str] = ()
    """The places of the shapes that are no objects, such as lines and points."""
    video: Hashable | None = None
    split: str = ""
    """The split that the file assigns it to, as the file spells it."""


class Contents(NamedTuple):
    """What one annotation file holds."""

    images: list[StatedImage]
    categories: Iterable[Category] | None = None
    """All the classes, if the format lists them."""


class AnnotationFormat(SourceConfig):
    """A format whose annotation files name their images."""

    data_kind: ClassVar[str] = "boxes"
    default_recipe: ClassVar[str] = "finetune_detector"

    suffixes: ClassVar[tuple[str, ...]] = (".json",)
    marks: ClassVar[tuple[str, ...]] = ()
    """Pieces of text that every file of the format has, and that together no other has."""
    may_be_per_image: ClassVar[bool] = False
    """Whether a data set may have one file for each image."""
    states_pixels: ClassVar[bool] = True
    """Whether the format is defined in pixels, so that fractions deserve a warning."""

    annotations: PathOrUrl = setting(
        "The annotation file. For LabelMe and Create ML, also a folder of them."
    )
    images: PathOrUrl | None = setting(
        "The folder that file names are relative to. Unset: it is searched for in the data set.",
        default=None,
    )
    root: LocalPath | None = setting(
        "The folder outside which no image is searched for. Unset: that of the annotations if it "
        "has images, and else the one above.",
        default=None,
    )

    @abc.abstractmethod
    def read(self, file: Path) -> Contents:
        """Parses one annotation file."""

    @classmethod
    def matches(cls, file: Path, text: str) -> bool:
        """Returns whether a file with this text is in the format."""
        return all(mark in text for mark in cls.marks)

    def fitted(self) -> Self:
        """Returns the source with the settings that `--data` can tell from its file."""
        return self

    def by_split(self) -> dict[str, SourceConfig]:
        """Returns a source for each split that the file itself assigns, if it assigns any."""
        return {}

    def open(self) -> Source:
        require_local(self.annotations)
        require_local(self.images or "")
        path = Path(self.annotations)
        if self.may_be_per_image and path.is_dir():
            return self._open_folder(path)
        return self._open_file(path)

    def _open_file(self, file: Path) -> Source:
        images, categories = self.read(file)
        paths = self._finder().find([_spellings(image.name) for image in images])
        source = assemble(file, images, paths, categories, self.states_pixels)
        left_out.report_unannotated(paths, file)
        return source

    def _open_folder(self, folder: Path) -> Source:
        files = [Path(x) for x in files_under(folder) if x.lower().endswith(self.suffixes)]
        contents = findings.read_each("bad_label", files, self.read)
        stated = [(file, image) for file, each in contents.items() for image in each.images]
        images = [_placed_in(file.relative_to(folder), image) for file, image in stated]
        choices = names_of_pairs(folder, [(file, image.name) for file, image in stated])
        paths = self._finder().find(choices)
        source = assemble(folder, images, paths, None, self.states_pixels)
        left_out.report_unannotated(paths, folder)
        return source

    def _finder(self, split: str | None = None) -> ImageFinder:
        path = Path(self.annotations)
        if self.images:
            return ImageFinder(path, [Path(self.images)], Path(self.images), split)
        root = Path(self.root) if self.root else default_root(path)
        return ImageFinder(path, [path if path.is_dir() else path.parent, root], root, split)


class PartitionedFormat(AnnotationFormat):
    """A format in which one file may assign its images to splits."""

    split: str | None = setting(
        "Only the images that the file assigns to this split. Unset: all.", default=None
    )

    def by_split(self) -> dict[str, SourceConfig]:
        names = dict.fromkeys(_standard(x.split) for x in self.read(Path(self.annotations)).images)
        if len(names) < 2:
            return {}
        if "" in names or "train" not in names:
            fault = "some images to no split" if "" in names else "no image to train"
            raise DataError(
                f"{self.annotations}: has the splits {', '.join(sorted(filter(None, names)))}, "
                f"but assigns {fault}. Give each image one of train, val and test."
            )
        return {name: self.replace(split=name) for name in names}

    def _open_file(self, file: Path) -> Source:
        images, categories = self.read(file)
        by_split: dict[str, list[StatedImage]] = {}
        for image in images:
            by_split.setdefault(_standard(image.split), []).append(image)
        if self.split and _standard(self.split) not in by_split:
            hint = did_you_mean(self.split, by_split)
            raise DataError(f"{file}: assigns no image to {self.split}. {hint}")
        paths = {}
        for split, group in by_split.items():
            choices = [_spellings(image.name) for image in group]
            if self.split is None or split == _standard(self.split):
                paths[split] = self._finder(split_named(split)).find(choices)
        kept = [image for split in paths for image in by_split[split]]
        used = [path for group in paths.values() for path in group]
        source = assemble(file, kept, used, categories, self.states_pixels)
        left_out.report_unannotated(used, file, is_shared=len(paths) < len(by_split))
        return source


def file_name(stated: object) -> str:
    """Returns a stated file name with forward slashes. Raises ValueError if it is none."""
    if not isinstance(stated, str) or "\0" in stated:
        raise ValueError("its image's name is not a valid file name")
    return stated.replace("\\", "/")


def assemble(
    where: Path,
    images: Sequence[StatedImage],
    paths: Sequence[str],
    categories: Iterable[Category] | None,
    states_pixels: bool = True,
) -> Source:
    """Returns the source of these images, and reports their bad boxes and skipped shapes."""
    if not images:
        raise DataError(f"{where}: annotates no image. Export it again, or leave this split out.")
    is_per_image = where.is_dir()
    objects = [Objects.of(image.objects) for image in images]
    boxes = np.concatenate([each.boxes for each in objects])
    in_fractions = units.are_fractions(boxes)
    if not in_fractions:
        units.refuse_mixed_units(boxes, [x.place for each in images for x in each.objects], where)
    elif states_pixels:
        units.note_fractions(where)
    bad = BadBoxes()
    for index, (image, each) in enumerate(zip(images, objects, strict=True)):
        places = [annotation.place for annotation in image.objects]
        if in_fractions:
            bad.add_fractions(each.boxes, places)
            continue
        size = image.size
        if size is None and places and (index < _IMAGES_TO_MEASURE or findings.are_collected()):
            size = _upright_size(paths[index])
        bad.add(each.boxes, size, places, "" if is_per_image else image.name)
    bad.report(where)
    left_out.report(
        [f"{where}: {place}" for image in images for place in image.skipped],
        "is left out, as it is not the box or outline of an object",
        "Shapes that are no objects, such as lines and points, are left out",
    )
    hint = "Export the annotations again with their boxes, or leave this split out."
    refuse_no_labels(objects, where, hint)
    annotated = [
        AnnotatedImage(image.name, path, image.size, each, image.video)
        for image, path, each in zip(images, paths, objects, strict=True)
    ]
    return AnnotatedFiles(annotated, categories, in_fractions)


def _upright_size(path: str) -> Size | None:
    """Returns an image's size from its header, or None if that cannot be read."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            # Pillow decodes a whole PNG to look for its EXIF, unless that comes first.
            exif = image.getexif() if "exif" in image.info else {}
            is_turned = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.width, image.height) if is_turned else (image.height, image.width)
    except Exception:  # Reading the image reports it.
        return None


def _standard(split: str) -> str:
    return split_named(split) or split.strip()


def _spellings(name: str) -> list[str]:
    """Returns a name, and then what it may have been before a web tool stored the image."""
    if not re.search(r"[%?]|[0-9a-f]{8}-", name):
        return [name]
    decoded = urllib.parse.unquote(name.rpartition("?d=")[2].partition("?")[0]).replace("\0", "")
    return list(dict.fromkeys([name, decoded, _UPLOAD_PREFIX.sub("", decoded)]))


def _placed_in(file: Path, image: StatedImage) -> StatedImage:
    """Names an image and its shapes after their own annotation file."""
    return image._replace(
        name=file.with_suffix("").as_posix(),
        objects=[each._replace(place=f"{file}, {each.place}") for each in image.objects],
        skipped=[f"{file}, {place}" for place in image.skipped],
    )
