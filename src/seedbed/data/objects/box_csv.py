"""Reads CSV files that have one row for each box."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np

from seedbed.config import setting
from seedbed.data import delimited, findings
from seedbed.data.catalogue import Category
from seedbed.data.images import is_image_name
from seedbed.data.objects import shapes, units
from seedbed.data.objects.annotation_files import Contents, PartitionedFormat, StatedImage
from seedbed.data.objects.annotations import Annotation, Size
from seedbed.data.objects.units import BoxFormat
from seedbed.data.source import SourceConfig
from seedbed.errors import DataError, InputError, did_you_mean

logger = logging.getLogger(__name__)

# Column names as `delimited.column_key` spells them. The first one that is present is used.
_IMAGE = (
    *("filename", "imagepath", "filepath", "imagename", "imagefile", "imgname", "imgpath"),
    *("image", "img", "file", "path", "imageid", "imgid", "frame"),
)
_LABEL = (
    *("classname", "labelname", "categoryname", "class", "label", "category", "name"),
    *("classes", "labels", "classid", "categoryid", "labelid"),
)
_OTHER_LABEL = re.compile(
    r".*(class|label|category|species|tag)(name|id)?"
    r"|(?!file|image|shape|b?box|data|set|annotation).*(type|kind)"
)
"""Less usual names, such as cell_type. `--data` states these in the config."""
_SPLIT = ("split", "subset", "set", "partition")
_CROWD = ("iscrowd", "isgroupof", "difficult", "ignore")
_ANGLE = ("rotation", "angle", "theta")
_CORNERS = (
    *("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom"),
    *("xtl ytl xbr ybr", "minx miny maxx maxy"),
)
_CENTRES = ("xcenter ycenter", "centerx centery", "xcentre ycentre", "cx cy", "xc yc")
_TOP_LEFTS = ("xmin ymin", "x1 y1", "left top", "bboxx bboxy")
_EXTENTS = ("bboxwidth bboxheight", "boxwidth boxheight", "bboxw bboxh", "w h", "width height")
_IMAGE_SIZES = ("imageheight imagewidth", "imgheight imgwidth", "height width")
_BOX_COLUMNS: list[tuple[str, tuple[BoxFormat, ...]]] = [
    *((names, ("xyxy",)) for names in _CORNERS),
    *((f"{start} {extent}", ("cxcywh",)) for start in _CENTRES for extent in _EXTENTS),
    *((f"{start} {extent}", ("xywh",)) for start in _TOP_LEFTS for extent in _EXTENTS),
    *((f"x y {extent}", ("xywh", "cxcywh")) for extent in _EXTENTS),
    *((name, ("xywh", "xyxy")) for name in ("bbox", "box")),
]
_NO_VALUE = ("", "nan", "#n/a", "n/a", "na", "null", "[]")
_MAY_HAVE_BOXES = re.compile(
    r"(?i)x[ _-]?(min|[01]|tl|c)|(min|center|c)[ _-]?x|left|box|\bx\b|\.[a-z]{3,4}\"?[,;\t| ]"
)
_PLAIN_WIDTH = 6  # The cells in a row of a file without a header.
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_EXPECTED = "Expected a row for each box, with the columns filename, class, xmin, ymin, xmax, ymax."


class _Columns(NamedTuple):
    """Where a row has each field."""

    header: list[str] | None
    image: int
    box: list[int]
    formats: tuple[BoxFormat, ...]
    """What the box's columns may mean, by their names."""
    label: int | None
    size: Sequence[int] = ()
    split: int | None = None
    crowd: int | None = None
    angle: int | None = None


class _Row(NamedTuple):
    line: int
    image: str
    split: str
    size: Size | None
    box: list[float]
    """The four numbers as the file has them, or none for an image without objects."""
    category: Category = shapes.UNNAMED
    is_crowd: bool = False


class BoxCsv(PartitionedFormat):
    """Boxes in a CSV file with one row for each, in pixels or as fractions of the image."""

    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv", ".txt")
    states_pixels: ClassVar[bool] = False

    box_format: BoxFormat | None = setting(
        "What a box's four numbers are: two corners, the top left corner and the size, or the "
        "centre and the size. Unset: as the columns' names and values show.",
        default=None,
    )
    label_column: str | None = setting(
        "The column of classes. Unset: the one that is named like `class` or `label`.", default=None
    )

    @classmethod
    def matches(cls, file: Path, text: str) -> bool:
        if not _MAY_HAVE_BOXES.search(text):  # This spares reading all of any other table.
            return False
        try:
            return _read_table(file) is not None
        except InputError:
            return False

    def fitted(self) -> Self:
        columns, _ = self._table(Path(self.annotations))
        if columns.label is not None or columns.header is None:
            return self
        names = [x for x in columns.header if _OTHER_LABEL.fullmatch(delimited.column_key(x))]
        return self.replace(label_column=names[0]) if len(names) == 1 else self

    def by_split(self) -> dict[str, SourceConfig]:
        columns, _ = self._table(Path(self.annotations))
        return {} if columns.split is None else super().by_split()

    def read(self, file: Path) -> Contents:
        columns, lines = self._table(file)
        stated = [row for row in lines if row.cells != columns.header]
        if columns.label is None:
            logger.warning(
                "%s: no column is named like class or label, so all boxes have the class %s. If "
                "one holds the classes, set the source's label_column.",
                file,
                shapes.UNNAMED.name,
            )
        numbers = (cell for row in stated for n, cell in enumerate(row.cells) if n in columns.box)
        has_decimal_commas = any("," in x and not _THOUSANDS.fullmatch(x) for x in numbers)
        rows = []
        for line, cells in stated:
            with findings.recording_errors("bad_label"):
                try:
                    rows.append(_parsed(line, cells, columns, has_decimal_commas))
                except (OverflowError, ValueError) as error:
                    raise DataError(f"{file}:{line}: {error}. Correct or remove it.") from None
        return Contents(self._images(file, rows, columns))

    def _table(self, file: Path) -> tuple[_Columns, Iterator[delimited.Row]]:
        if (table := _read_table(file)) is None:
            raise DataError(f"{file}: has no columns of boxes. {_EXPECTED}")
        columns, rows = table
        if self.label_column is not None:
            header = columns.header or []
            if self.label_column not in header:
                hint = did_you_mean(self.label_column, header)
                raise DataError(f"{file}: has no column {self.label_column}. {hint}")
            columns = columns._replace(label=header.index(self.label_column))
        return columns, rows

    def _images(self, file: Path, rows: list[_Row], columns: _Columns) -> list[StatedImage]:
        boxed = [row for row in rows if row.box]
        values = np.array([row.box for row in boxed], np.float64).reshape(-1, 4)
        sizes = [row.size for row in boxed]
        # Beside two corners, width and height are usually the image's, but may be the box's.
        extents = values[:, [3, 2]] - values[:, [1, 0]]
        are_box_sizes = np.allclose([size or (0, 0) for size in sizes] or 0, extents, atol=1.5)
        if are_box_sizes:
            sizes = [None] * len(boxed)
        box_format = self.box_format or _box_format(file, values, sizes, columns.formats)
        boxes = iter(units.corners_of(values, box_format).tolist())
        images: dict[tuple[str, str], StatedImage] = {}
        for row in rows:
            size = None if are_box_sizes else row.size
            image = images.setdefault(
                (row.split, row.image), StatedImage(row.image, size, [], split=row.split)
            )
            if row.box:
                place = f"line {row.line}"
                image.objects.append(
                    Annotation(next(boxes), row.category, row.is_crowd, place=place)
                )
        return list(images.values())


def _box_format(
    file: Path, values: np.ndarray, sizes: Sequence[Size | None], options: Sequence[BoxFormat]
) -> BoxFormat:
    """Returns the one meaning of the columns under which the boxes fit their images."""
    if len(options) == 1 or not len(values):
        return options[0]
    fitting = units.fitting_formats(values, sizes, options)
    if len(fitting) == 1:
        return fitting[0]
    # In pixels, x and y are a corner by convention. As fractions, they are as often YOLO's centre.
    if "cxcywh" in options and not units.are_fractions(values):
        return options[0]
    raise DataError(
        f"{file}: its boxes could be {' or '.join(options)}. Set the source's box_format to one, "
        "as in data.train.box_format=xywh, or name the columns xmin, ymin, xmax and ymax."
    )


def _read_table(file: Path) -> tuple[_Columns, Iterator[delimited.Row]] | None:
    """Returns the columns and the rows, or None if the file is no table of boxes."""
    has_other_header = False

    def understand(index: int, cells: list[str]) -> _Columns | None:
        nonlocal has_other_header
        has_other_header = has_other_header and index > 0  # Each separator starts again.
        columns = _from_header(cells) or (None if has_other_header else _from_first_row(cells))
        has_other_header |= sum(map(bool, cells)) >= _PLAIN_WIDTH - 1
        return columns

    return delimited.read_table(file, understand)


def _from_header(cells: list[str]) -> _Columns | None:
    keys = [delimited.column_key(cell) for cell in cells]

    def first(names: Sequence[str]) -> int | None:
        return next((keys.index(name) for name in names if name in keys), None)

    def every(names: str) -> list[int]:
        wanted = names.split()
        return [keys.index(name) for name in wanted] if set(wanted) <= set(keys) else []

    if (image := first(_IMAGE)) is None:
        return None
    for names, formats in _BOX_COLUMNS:
        if box := every(names):
            sizes = (x for x in map(every, _IMAGE_SIZES) if x and set(x).isdisjoint(box))
            others = first(_SPLIT), first(_CROWD), first(_ANGLE)
            return _Columns(cells, image, box, formats, first(_LABEL), next(sizes, ()), *others)
    return None


def _from_first_row(cells: list[str]) -> _Columns | None:
    """Recognises keras-retinanet's rows, which have no header, and those with the class second."""
    if len(cells) < _PLAIN_WIDTH or any(cells[_PLAIN_WIDTH:]) or not is_image_name(cells[0]):
        return None
    is_number = [
        re.fullmatch(r"-?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?", x) is not None for x in cells
    ]
    if all(is_number[2:_PLAIN_WIDTH]) and cells[1] and not is_number[1]:
        return _Columns(None, 0, [2, 3, 4, 5], ("xyxy", "xywh"), 1)
    # One faulty number must not hide the file, so that it can be reported.
    is_one_hot = set(cells[1:]) <= {"", "0", "1", "0.0", "1.0"}
    if (sum(is_number[1:5]) >= 3 and not is_one_hot) or not any(cells[1:]):
        return _Columns(None, 0, [1, 2, 3, 4], ("xyxy",), 5)
    return None


def _parsed(line: int, cells: list[str], columns: _Columns, has_decimal_commas: bool) -> _Row:
    def cell(index: int | None) -> str:
        text = cells[index] if index is not None and index < len(cells) else ""
        return "" if text.lower() in _NO_VALUE else text

    def number(text: str) -> float:
        if _THOUSANDS.fullmatch(text) and not has_decimal_commas:
            raise ValueError(f"the comma in {text} could mark decimals or thousands")
        try:
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        except ValueError:
            pass
        raise ValueError(f"{text[:40]!r} is not a number" if text else "a number is missing")

    width = len(columns.header) if columns.header else _PLAIN_WIDTH
    if any(cells[width:]):
        raise ValueError(f"it has {len(cells)} cells, not {width}")
    if not (image := cell(columns.image).replace("\\", "/")):
        raise ValueError("it names no image")
    sides = [number(cell(index) or "0") for index in columns.size]
    row = _Row(line, image, cell(columns.split), shapes.size_of(*sides) if sides else None, [])
    texts = [cell(index) for index in columns.box]
    if not any(texts):
        return row
    if len(texts) == 1:
        texts = re.findall(r"[^\s,;()\[\]]+", texts[0])
    if len(texts) != 4:
        raise ValueError(f"its box has {len(texts)} numbers, not 4")
    if number(cell(columns.angle) or "0"):
        raise ValueError(
            "its box is rotated, but a CSV file does not say in what unit or about what"
        )
    row = row._replace(box=list(map(number, texts)), is_crowd=shapes.is_set(cell(columns.crowd)))
    if columns.label is None:
        return row
    # A column of numbers with a gap is saved as 1.0, 2.0 and so on.
    return row._replace(category=shapes.named(re.sub(r"^([0-9]+)\.0$", r"\1", cell(columns.label))))
