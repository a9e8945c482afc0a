"""The types that every detection format is read into, and the one rule for bad boxes."""

import abc
import collections
import functools
import hashlib
import logging
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from seedbed.data import findings
from seedbed.data.catalogue import Catalogue, Category
from seedbed.data.digests import digest_of
from seedbed.data.groups import groups_by_pattern
from seedbed.data.images import read_image
from seedbed.data.objects.recordings import evident_groups, frame_numbers
from seedbed.data.source import Record, Source
from seedbed.errors import DataError, UnreadableRecordError, some_of

logger = logging.getLogger(__name__)

Size = tuple[int, int]
"""Height and width."""

LARGEST_FRACTION = 1.5
"""A box may stick out of its image, but past this its numbers are pixels."""

_ROUNDING = 0.5  # Pixels by which a box may stick out without a report.
_NOMINAL_SIZE = 1000  # Boxes in fractions are judged before any image is decoded.


class Objects(NamedTuple):
    """The annotated objects of one image."""

    boxes: Float[np.ndarray, "n 4"]
    """The corners (y0, x0, y1, x1), in pixels of the upright image."""
    categories: Sequence[Category]
    is_crowd: Bool[np.ndarray, " n"]
    areas: Float[np.ndarray, " n"]
    """The stated areas, for the scores by size. NaN means that the box's area is used."""
    masks: Sequence[Any]
    """Each is an input of `masks.decode`, or None. An index of records holds hashes instead."""

    @classmethod
    def of(cls, found: Sequence["Annotation"]) -> Self:
        """Stacks single annotations into arrays."""
        return cls(
            np.array([each.box for each in found], np.float64).reshape(-1, 4),
            [each.category for each in found],
            np.array([each.is_crowd for each in found], bool),
            np.array([each.area for each in found], np.float64),
            [each.mask for each in found],
        )

    def where(self, kept: Bool[np.ndarray, " n"]) -> "Objects":
        """Returns the objects that a boolean mask selects."""
        rows = np.flatnonzero(kept).tolist()
        categories = [self.categories[row] for row in rows]
        masks = [self.masks[row] for row in rows]
        return Objects(self.boxes[rows], categories, self.is_crowd[rows], self.areas[rows], masks)

    def within(self, size: Size | None) -> "Objects":
        """Clips each box to the image, and drops those that are then empty or inverted."""
        boxes, kept = _clipped(self.boxes, size)
        return self._replace(boxes=boxes).where(kept)

    def in_pixels(self, size: Size) -> "Objects":
        """Turns boxes and polygons that are fractions of the image into pixels."""
        masks = [polygons_in_pixels(mask, size) for mask in self.masks]
        areas = np.where(self.areas <= 1, self.areas * size[0] * size[1], self.areas)
        return self._replace(boxes=self.boxes * np.tile(size, 2), areas=areas, masks=masks)

    def digest(self) -> int:
        """Returns a hash of the objects' classes, boxes, crowd flags, areas and masks."""
        classes = ascii([each.name or each.id for each in self.categories]).encode()
        columns = (column.tobytes() for column in (self.boxes, self.is_crowd, self.areas))
        masks = np.array([_mask_digest(mask) for mask in self.masks], "<u8")
        return digest_of(classes, *columns, masks.tobytes())


class Annotation(NamedTuple):
    """One object, with the fields of a row of `Objects`."""

    box: Sequence[float]
    category: Category
    is_crowd: bool = False
    area: float = np.nan
    mask: Any = None
    place: str = ""
    """Where its file has it, for messages."""


class BadBoxes:
    """Collects the boxes that `Objects.within` drops or clips, to warn once per split."""

    def __init__(self) -> None:
        self._places: dict[str, list[tuple[str, str]]] = collections.defaultdict(list)

    def add(
        self, boxes: np.ndarray, size: Size | None, places: Sequence[str], image: str = ""
    ) -> None:
        """Checks one image's boxes, in pixels. `image` names it if `places` do not."""
        clipped, kept = _clipped(boxes, size)
        has_area = np.isfinite(boxes).all(1) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        outcomes = {
            "dropped as empty or inverted": ~has_area,
            "dropped as outside the image": has_area & ~kept,
            "clipped to the image": kept & (np.abs(clipped - boxes) > _ROUNDING).any(1),
        }
        for outcome, rows in outcomes.items():
            self._places[outcome] += [(places[row], image) for row in np.flatnonzero(rows).tolist()]

    def add_fractions(self, boxes: np.ndarray, places: Sequence[str]) -> None:
        """Checks one image's boxes, given as fractions of its size."""
        self.add(boxes * _NOMINAL_SIZE, (_NOMINAL_SIZE, _NOMINAL_SIZE), places)

    def report(self, source: object) -> None:
        """Logs a warning and records a finding for each kind of bad box."""
        for outcome, found in self._places.items():
            if places := [place for place, _ in found]:
                described = (
                    f"{source}: {place}, of {image}" if image else f"{source}: {place}"
                    for place, image in found
                )
                findings.note("bad_box", described, f"the box is {outcome}")
                count = "1 box is" if len(places) == 1 else f"{len(places):,} boxes are"
                logger.warning("%s: %s %s: %s.", source, count, outcome, some_of(places))


class AnnotatedImage(NamedTuple):
    """An image file with its annotations."""

    key: str
    path: str
    size: Size | None
    """The size that the annotations state."""
    objects: Objects
    video: Hashable | None = None
    """The recording that the annotations say it is a frame of."""


class ObjectSource(Source):
    """A source whose objects are all known when it is opened."""

    def __init__(self, objects: Sequence[Objects], listed: Iterable[Category] | None) -> None:
        """`listed` holds the categories, if the format lists them."""
        self._objects = objects
        order = tuple(listed or ())
        used = {category for each in objects for category in each.categories}
        self.catalogue = Catalogue(
            categories=frozenset(used if listed is None else order),
            used=frozenset(used),
            is_listed=listed is not None,
            counts=np.array([(~each.is_crowd).sum() for each in objects], np.int64),
            masks=np.array([_masks_in(each) for each in objects], np.int64),
            order=order,
            contents=[each.categories for each in objects],
        )

    def __len__(self) -> int:
        return len(self._objects)

    @abc.abstractmethod
    def read(self, index: int) -> Record: ...

    def fingerprint(self) -> str:
        digest = hashlib.blake2b(digest_size=8)
        for index, each in enumerate(self._objects):
            digest.update(f"{self.key(index)}\0{each.categories}".encode(errors="surrogatepass"))
            digest.update(each.boxes.tobytes() + each.is_crowd.tobytes())
        return digest.hexdigest()

    def target_digests(self) -> np.ndarray:
        return self._target_digests

    def groups(self, by: str | None) -> np.ndarray | None:
        if by is not None:
            return groups_by_pattern(by, [self.image_name(index) for index in range(len(self))])
        assert self.catalogue is not None
        classes = [category.name for category in self.catalogue.categories if category.name]
        return evident_groups(self._paths(), self.videos(), classes)

    def times(self) -> np.ndarray | None:
        return frame_numbers(self._paths(), self.videos())

    def image_name(self, index: int) -> str:
        """Returns the name that `data.group_by` is matched against."""
        return self.key(index)

    def videos(self) -> Sequence[Hashable | None] | None:
        """Returns each image's recording, if the format states any."""
        return None

    def _paths(self) -> list[str]:
        return [self.file(index) or self.image_name(index) for index in range(len(self))]

    @functools.cached_property
    def _target_digests(self) -> np.ndarray:
        return np.fromiter((each.digest() for each in self._objects), np.uint64, len(self))


class AnnotatedFiles(ObjectSource):
    """The source for the formats that store one image per file."""

    def __init__(
        self,
        images: Sequence[AnnotatedImage],
        listed: Iterable[Category] | None,
        in_fractions: bool = False,
    ) -> None:
        """`in_fractions` says that the boxes are fractions of their images, and not pixels."""
        super().__init__(
            [x.objects.within((1, 1) if in_fractions else x.size) for x in images], listed
        )
        self._images = images
        self._in_fractions = in_fractions

    def read(self, index: int) -> Record:
        stated = self._images[index]
        image = read_image(stated.path)
        refuse_another_size(image, stated.size)
        size, objects = image.shape[:2], self._objects[index]
        objects = objects.in_pixels(size) if self._in_fractions else objects.within(size)
        return {"image": image, "objects": objects}

    def key(self, index: int) -> str:
        return self._images[index].key

    def place(self, index: int) -> str:
        return self.file(index)

    def file(self, index: int) -> str:
        return self._images[index].path

    def videos(self) -> Sequence[Hashable | None]:
        return [image.video for image in self._images]


def polygons_in_pixels(mask: Any, size: Size) -> Any:
    """Scales polygons whose points are fractions of the image. Any other mask is returned as is."""
    if not isinstance(mask, list) or any(part.max() > LARGEST_FRACTION for part in mask):
        return mask
    return [(part.reshape(-1, 2) * size[::-1]).ravel() for part in mask]


def refuse_no_labels(objects: Sequence[Objects], where: object, hint: str) -> None:
    """Raises a DataError if no image has an object, since the labels must then be misplaced."""
    if objects and not any(len(each.boxes) for each in objects):
        raise DataError(f"{where}: none of its images has a labelled object. {hint}")


def refuse_another_size(image: np.ndarray, stated: Size | None) -> None:
    """Raises UnreadableRecordError if an image is not of the size that its annotations state."""
    height, width = image.shape[:2]
    if stated and stated != (height, width):
        is_rotated = stated == (width, height)
        hint = "remove its EXIF orientation, which they ignore" if is_rotated else "correct them"
        raise UnreadableRecordError(
            f"is {width}x{height}, but its annotations are for {stated[1]}x{stated[0]}; {hint}"
        )


def _clipped(boxes: np.ndarray, size: Size | None) -> tuple[np.ndarray, np.ndarray]:
    clipped = np.clip(boxes, 0, np.tile(size or (np.inf, np.inf), 2))
    return clipped, np.isfinite(boxes).all(1) & (clipped[:, 2:] > clipped[:, :2]).all(1)


def _mask_digest(mask: Any) -> int:
    if mask is None:
        return 0
    if isinstance(mask, int):
        return mask
    if isinstance(mask, dict):
        return digest_of(mask["counts"].encode())
    return digest_of(*(len(part).to_bytes(8, "little") + part.tobytes() for part in mask))


def _masks_in(objects: Objects) -> int:
    pairs = zip(objects.masks, objects.is_crowd, strict=True)
    return sum(mask is not None and not is_crowd for mask, is_crowd in pairs)
