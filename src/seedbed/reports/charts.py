"""Draws charts with matplotlib, as inline SVG.

Titles and legends are HTML, so that class and run names never reach matplotlib, which would hide
`_a` from a legend and lacks the glyphs of most scripts.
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
from seedbed.task.panels import Chart, ConfusionMatrix, ReliabilityDiagram

COLOURS = ("#3b7ddd", "#ef8a17", "#1fa37a", "#e0475b", "#9467d8", "#1cb0cc", "#b5a000", "#e377c2")
GREY = "#9aa3ae"

_INK = "#123456"  # Stands for the page's text colour, which is light on a dark screen.
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "text.parse_math": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.15,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left", "bottom")},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
    "grid.color": _INK,
}
_MAX_POINTS = 600
_MAX_MARKERS = 25
_WIDE_RATIO = 100


class Line(NamedTuple):
    """A named line with its colour."""

    name: str
    colour: str
    x: np.ndarray
    y: np.ndarray


def colour_of(rank: int) -> str:
    """Returns a colour of the palette, or grey beyond it, as more could not be told apart."""
    return COLOURS[rank] if rank < len(COLOURS) else GREY


def over_steps(title: str, lines: Sequence[Line]) -> Html:
    """Draws logged values against the training step."""
    with _axes("step", "", height=2.5) as axes:
        for line in reversed(lines):  # The best run lies on top.
            marker = "o" if len(line.x) <= _MAX_MARKERS else ""
            axes.plot(*thinned(line.x, line.y), color=line.colour, lw=1.4, marker=marker, ms=3.5)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=(1, 2, 5, 10)))
        if title.rpartition(" ")[2] == "loss":
            title += _scale_for_loss(axes, lines)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(ticker.FuncFormatter(_tick))
        return _chart(axes, title, ())


def line_chart(chart: Chart) -> Html:
    """Draws a task's curves, with a legend."""
    lines = []
    for position, curve in enumerate(chart.curves):
        colour = colour_of(position if curve.colour is None else curve.colour)
        lines.append(Line(curve.name, colour, np.asarray(curve.x), np.asarray(curve.y)))
    if chart.unit_square:
        frame = _unit_axes(chart.x_label, chart.y_label, chart.diagonal)
    else:
        frame = _axes(chart.x_label, chart.y_label, height=3.4)
    with frame as axes:
        if chart.marked_x is not None:
            axes.axvline(chart.marked_x, color=GREY, lw=1, ls="--")
        for line in reversed(lines):
            axes.plot(*thinned(line.x, line.y), color=line.colour, lw=1.6)
        return _chart(axes, chart.title, lines)


def reliability(diagram: ReliabilityDiagram) -> Html:
    """Draws the accuracy in each bin of confidence, over bars that show the bins' sizes."""
    bins = diagram.bins
    with _unit_axes(diagram.x_label, diagram.y_label, diagonal=True) as axes:
        shares = bins.counts / bins.counts.sum()
        axes.bar(bins.centres, shares, 0.9 / CALIBRATION_BINS, color=GREY, alpha=0.45)
        axes.plot(bins.confidence, bins.accuracy, color=COLOURS[0], lw=1)
        sizes = 6 + 70 * bins.counts / bins.counts.max()  # A bin of few examples says little.
        axes.scatter(bins.confidence, bins.accuracy, sizes, COLOURS[0], zorder=3, clip_on=False)
        name = f"{diagram.y_label}, ece {bins.ece:.4f}"
        key = [(name, COLOURS[0]), ("share of the examples", GREY)]
        return tag("figure", tag("figcaption", "Reliability diagram"), _svg(axes), legend(key))


def confusions(matrix: ConfusionMatrix) -> Html:
    """Draws a large confusion matrix as a picture, where bad labels show as a line or a block."""
    classes = len(matrix.names)
    cells = min(classes, 100)
    counts = np.histogram2d(matrix.actual, matrix.predicted, cells, [(0, classes)] * 2)[0]
    shares = np.ma.masked_equal(counts, 0) / counts.sum(1, keepdims=True).clip(1)
    with _axes("predicted class id", "true class id", height=3.8) as axes:
        frame = (0, classes, classes, 0)
        axes.imshow(shares, "Blues", vmin=-0.5, vmax=1, extent=frame, interpolation="none")
        title = "Confusion matrix"
        if cells < classes:
            title += f", in {cells} groups"
        return _chart(axes, title, ())


def thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shortens a curve to its ends and the extremes of each stretch, so no spike is lost."""
    if len(x) <= _MAX_POINTS:
        return x, y
    stretches = np.array_split(np.arange(len(x)), _MAX_POINTS // 2 - 1)
    extremes = [part[pick(y[part])] for part in stretches for pick in (np.argmin, np.argmax)]
    kept = np.unique([0, *extremes, len(x) - 1])
    return x[kept], y[kept]


def _scale_for_loss(axes: Axes, lines: Sequence[Line]) -> str:
    """Keeps a diverged run from flattening the others. Returns a suffix for the title."""
    finite = [line.y[np.isfinite(line.y)] for line in lines]
    values = np.concatenate(finite)
    start = statistics.median_low(y[0] for y in finite if len(y))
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
def _axes(x_label: str, y_label: str, height: float) -> Iterator[Axes]:
    """Makes a figure about as wide as a phone, so that its text has its true size there."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure((4.2, height))
        bottom = 0.45 / height
        # The left margin has room for a tick such as 0.000125.
        frame = (0.17, bottom, 0.785, 1 - bottom - 0.1 / height)
        yield figure.add_axes(frame, xlabel=x_label, ylabel=y_label)


@contextlib.contextmanager
def _unit_axes(x_label: str, y_label: str, diagonal: bool) -> Iterator[Axes]:
    with _axes(x_label, y_label, height=3.4) as axes:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        if diagonal:
            axes.plot((0, 1), (0, 1), color=GREY, lw=1, ls="--")
        yield axes


def _chart(axes: Axes, title: str, named: Sequence[Line]) -> Html:
    key = [legend((line.name, line.colour) for line in named)] if named else []
    return tag("figure", tag("figcaption", title), _svg(axes), *key)


def _svg(axes: Axes) -> Html:
    assert isinstance(axes.figure, Figure)
    stream = io.StringIO()
    axes.figure.savefig(stream, format="svg", transparent=True)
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
