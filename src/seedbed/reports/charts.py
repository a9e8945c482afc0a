"""Charts by matplotlib, as inline SVG.

Titles and legends are HTML, so a user's names never reach matplotlib: it would read `$a$` as
mathematics, hide `_a` from a legend, and lack the glyphs of most scripts.
"""

import contextlib
import io
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seedbed.metrics.classes import CALIBRATION_BINS
from seedbed.reports.markup import Html, legend, tag

COLOURS = ("#3b7ddd", "#ef8a17", "#1fa37a", "#e0475b", "#9467d8", "#1cb0cc", "#b5a000", "#e377c2")
GREY = "#9aa3ae"

_INK = "#123456"  # Stands for the page's text colour, which is light on a dark screen.
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.15,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left", "bottom")},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
    "grid.color": _INK,
}
_MAX_POINTS, _MAX_MARKERS = 600, 25
_WIDE_RATIO = 100


class Line(NamedTuple):
    name: str
    colour: str
    x: np.ndarray
    y: np.ndarray


class Bins(NamedTuple):
    """The bins of confidence that hold any example. They are those of the score `ece`."""

    centres: np.ndarray
    counts: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @classmethod
    def of(cls, confidence: np.ndarray, correct: np.ndarray) -> "Bins":
        edges = np.linspace(0, 1, CALIBRATION_BINS + 1, dtype=np.float32)
        used, places = np.unique(np.digitize(confidence, edges[1:-1]), return_inverse=True)
        counts = np.bincount(places)
        means = (np.bincount(places, each) / counts for each in (confidence, correct))
        return cls((used + 0.5) / CALIBRATION_BINS, counts, *means)

    @property
    def ece(self) -> float:
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.counts))


def colour_of(rank: int) -> str:
    """More colours than these could not be told apart."""
    return COLOURS[rank] if rank < len(COLOURS) else GREY


def over_steps(title: str, lines: Sequence[Line]) -> Html:
    with _axes("step", "", height=2.5) as axes:
        for line in reversed(lines):  # The best run lies on top.
            marker = "o" if len(line.x) <= _MAX_MARKERS else ""
            axes.plot(*thinned(line.x, line.y), color=line.colour, lw=1.4, marker=marker, ms=3.5)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=(1, 2, 5, 10)))
        title += _scale_for_loss(axes, lines) if title.rpartition(" ")[2] == "loss" else ""
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(ticker.FuncFormatter(_tick))
        return _chart(axes, title, ())


def in_unit_square(
    title: str, across: str, up: str, lines: Sequence[Line], diagonal: bool = False
) -> Html:
    with _unit_axes(across, up, diagonal) as axes:
        for line in reversed(lines):
            axes.plot(*thinned(line.x, line.y), color=line.colour, lw=1.6)
        return _chart(axes, title, lines)


def reliability(bins: Bins, across: str, up: str) -> Html:
    with _unit_axes(across, up, diagonal=True) as axes:
        shares = bins.counts / bins.counts.sum()
        axes.bar(bins.centres, shares, 0.9 / CALIBRATION_BINS, color=GREY, alpha=0.45)
        axes.plot(bins.confidence, bins.accuracy, color=COLOURS[0], lw=1)
        sizes = 6 + 70 * bins.counts / bins.counts.max()  # A bin of few examples says little.
        axes.scatter(bins.confidence, bins.accuracy, sizes, COLOURS[0], zorder=3, clip_on=False)
        key = [(f"{up}, ece {bins.ece:.4f}", COLOURS[0]), ("share of the examples", GREY)]
        return tag("figure", tag("figcaption", "Reliability diagram"), _svg(axes), legend(key))


def confusions(actual: np.ndarray, guessed: np.ndarray, classes: int) -> Html:
    """For more classes than a table can hold. A fault in the labels shows as a line or a block."""
    cells = min(classes, 100)
    counts = np.histogram2d(actual, guessed, cells, [(0, classes)] * 2)[0]
    shares = np.ma.masked_equal(counts, 0) / counts.sum(1, keepdims=True).clip(1)
    with _axes("predicted class id", "true class id", height=3.8) as axes:
        frame = (0, classes, classes, 0)
        axes.imshow(shares, "Blues", vmin=-0.5, vmax=1, extent=frame, interpolation="none")
        return _chart(axes, "Confusion matrix" + f", in {cells} groups" * (cells < classes), ())


def thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the ends, and the lowest and highest point of each stretch, so no spike is lost."""
    if len(x) <= _MAX_POINTS:
        return x, y
    stretches = np.array_split(np.arange(len(x)), _MAX_POINTS // 2 - 1)
    extremes = [part[pick(y[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    kept = np.unique([0, *extremes, len(x) - 1])
    return x[kept], y[kept]


def _scale_for_loss(axes: Axes, lines: Sequence[Line]) -> str:
    """Keeps one run that explodes from flattening the rest. Returns what the title must add."""
    finite = [y for line in lines if len(y := line.y[np.isfinite(line.y)])]
    values, start = np.concatenate(finite), statistics.median_low(y[0] for y in finite)
    if values.max() > _WIDE_RATIO * start > 0:
        low, high = values.min(), values[values <= 2 * start].max()
        axes.set_ylim(low - 0.05 * (high - low), 1.2 * high)
        return " (cut off)"
    if values.max() > _WIDE_RATIO * values.min() > 0:
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        return " (log scale)"
    return ""


@contextlib.contextmanager
def _axes(across: str, up: str, height: float) -> Iterator[Axes]:
    """About as wide as a phone, so that the text has its size there."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, bottom = Figure((4.2, height)), 0.45 / height
        frame = (0.135, bottom, 0.82, 1 - bottom - 0.1 / height)
        yield figure.add_axes(frame, xlabel=across, ylabel=up)


@contextlib.contextmanager
def _unit_axes(across: str, up: str, diagonal: bool) -> Iterator[Axes]:
    with _axes(across, up, height=3.4) as axes:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        if diagonal:
            axes.plot((0, 1), (0, 1), color=GREY, lw=1, ls="--")
        yield axes


def _chart(axes: Axes, title: str, named: Sequence[Line]) -> Html:
    key = [legend((line.name, line.colour) for line in named)] if named else []
    return tag("figure", tag("figcaption", title), _svg(axes), *key)


def _svg(axes: Axes) -> Html:
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(stream := io.StringIO(), format="svg", transparent=True)
    # The prologue names hosts, and the groups' ids would repeat from chart to chart.
    head, _, body = stream.getvalue().partition("</metadata>")
    body = re.sub(r'(?<=<g) id="[^"]*"', "", re.sub(r"\s+", " ", body))
    frame = re.findall(r'viewBox="[^"]*"', head)[0]
    return Html(f'<svg role="img" {frame}>{body.replace(_INK, "currentColor")}')


def _tick(value: float, _: int) -> str:
    for size, suffix in {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k"}.items():
        if 1 <= abs(value) / size < 1000:
            return f"{value / size:.5g}{suffix}"
    return f"{value:.5g}"
