"""The plain data that a task puts on the report page.

`seedbed report` turns these into HTML. Every string is shown as text, and never as markup.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from seedbed.data import Source
from seedbed.metrics.classes import CALIBRATION_BINS

COLOUR_COUNT = 8
"""The number of colours in the page's palette. A colour is given as an index into it."""

GREY = COLOUR_COUNT
"""The colour of whatever lies beyond the palette."""


class Heading(NamedTuple):
    """A heading for the panels that follow it."""

    text: str


class Note(NamedTuple):
    """A sentence or two in small print."""

    text: str


class KeyScores(NamedTuple):
    """A few scores in large print. Those that are None are left out."""

    scores: Mapping[str, float | None]


class Table(NamedTuple):
    """A table of texts and numbers, in which the first cell of each row names the row."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]
    collapsed: bool = False
    """Whether the page shows only the title until the reader clicks on it."""


class Curve(NamedTuple):
    """One line of a `Chart`."""

    name: str
    x: np.ndarray
    y: np.ndarray
    colour: int | None = None
    """An index into the palette. By default, it is the curve's position in its chart."""


class Chart(NamedTuple):
    """A line chart with a legend."""

    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    unit_square: bool = False
    """Whether both axes run from 0 to 1."""
    diagonal: bool = False
    """Whether a unit square has a dashed diagonal, as a ROC curve does."""
    marked_x: float | None = None
    """Where a dashed vertical line stands."""


class CalibrationBins(NamedTuple):
    """The confidence bins of the score `ece`, without the empty ones."""

    centres: np.ndarray
    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @classmethod
    def of(cls, confidence: np.ndarray, correct: np.ndarray) -> "CalibrationBins":
        """Sorts examples into bins, given the confidence of each and whether it was correct."""
        edges = np.linspace(0, 1, CALIBRATION_BINS + 1, dtype=np.float32)
        used, bin_of = np.unique(np.digitize(confidence, edges[1:-1]), return_inverse=True)
        counts = np.bincount(bin_of)
        return cls(
            centres=(used + 0.5) / CALIBRATION_BINS,
            counts=counts,
            confidence=np.bincount(bin_of, confidence) / counts,
            accuracy=np.bincount(bin_of, correct) / counts,
        )

    @property
    def ece(self) -> float:
        """Returns the expected calibration error."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.counts))


class ReliabilityDiagram(NamedTuple):
    """A chart of how often a model is right, against its confidence."""

    bins: CalibrationBins
    x_label: str
    y_label: str


class ConfusionMatrix(NamedTuple):
    """The true and the predicted class id of every example, and the class names by id."""

    actual: np.ndarray
    predicted: np.ndarray
    names: Sequence[str]
    has_background: bool = False
    """Whether the last class stands for no object, so that nothing can count as both."""
    note: str = ""


class Row(NamedTuple):
    """Figures that stand side by side, where the screen is wide enough."""

    figures: Sequence[Chart | ReliabilityDiagram | ConfusionMatrix | Table]


class Caption(NamedTuple):
    """One line under a picture, such as "predicted **cat** 0.93"."""

    prefix: str
    text: str
    value: float | None = None


class Card(NamedTuple):
    """One example in a `Gallery`."""

    content: np.ndarray | Sequence[np.ndarray] | str
    """The uint8 pixels of an image, a list of video frames, or a text in place of a picture."""
    name: str
    captions: Sequence[Caption] = ()


class Gallery(NamedTuple):
    """A grid of thumbnails with captions."""

    cards: Iterable[Card]


class Box(NamedTuple):
    """One object in a `Scene`."""

    bbox: Sequence[float]
    """Its left, top, width and height, in pixels."""
    label: str
    """With neither a label nor a score, only the outline is drawn."""
    score: float | None
    colour: int = 0
    mask: np.ndarray | None = None
    """Zeros and ones at the size of the image."""
    dashed: bool = False


class Scene(NamedTuple):
    """An image with its predicted and its true objects."""

    image: np.ndarray
    name: str
    boxes: Iterable[Box]
    """The predictions, drawn in order, so that the last one lies on top."""
    truth: Sequence[Sequence[float]] = ()
    """The left, top, width and height of each true object, which is drawn dashed."""
    caption: str = ""


class Scenes(NamedTuple):
    """A grid of large images with boxes on them."""

    scenes: Iterable[Scene]
    legend: Sequence[tuple[str, int]] = ()
    """What the boxes' colours mean, as pairs of a text and a colour."""
    large: bool = False
    """Whether fewer stand side by side, so that small objects can be seen."""


class Samples(NamedTuple):
    """What a model generated: either texts, or the uint8 pixels of pictures."""

    contents: Sequence[str | np.ndarray]


Panel = (
    Heading
    | Note
    | KeyScores
    | Table
    | Chart
    | ReliabilityDiagram
    | ConfusionMatrix
    | Row
    | Gallery
    | Scenes
    | Samples
)
"""Anything that a task can put on the page."""


def record_name(source: Source, index: int) -> str:
    """Returns the record's path within the data set, or its position if it has no path."""
    key = source.key(index)
    return source.place(index) if key.isdecimal() else key
