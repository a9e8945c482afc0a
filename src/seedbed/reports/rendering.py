"""Turns the plain panels that a task returns into HTML."""

import collections
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
from matplotlib.colors import to_rgb

from seedbed.reports import charts
from seedbed.reports.charts import COLOURS, colour_of
from seedbed.reports.markup import Html, folded, legend, note, picture, shrunk, table, tag, tiles
from seedbed.task import Panel, panels

_MAX_MATRIX_CLASSES = 25
_THUMBNAIL_SIDE = 224
_SCENE_SIDE = 640
_MASK_OPACITY = 0.45


def render(parts: Iterable[Panel]) -> Iterator[Html]:
    """Yields the HTML of each panel."""
    for panel in parts:
        match panel:
            case panels.Heading():
                yield tag("h3", panel.text)
            case panels.Note():
                yield note(panel.text)
            case panels.KeyScores():
                yield tiles(panel.scores)
            case panels.Table():
                yield _table(panel)
            case panels.Row():
                yield _row(panel.figures)
            case panels.Chart() | panels.ReliabilityDiagram() | panels.ConfusionMatrix():
                yield _row([panel])
            case panels.Gallery():
                yield tag("div.cards", *map(_card, panel.cards))
            case panels.Scenes():
                if panel.legend:
                    yield legend((text, colour_of(colour)) for text, colour in panel.legend)
                yield tag(
                    "div.scenes.large" if panel.large else "div.scenes", *map(_scene, panel.scenes)
                )
            case panels.Samples():
                yield _samples(panel.contents)
            case _:
                raise TypeError(f"A {type(panel).__name__} is not one of seedbed.task.panels.")


def _row(figures: Sequence[Panel]) -> Html:
    layout = "div.charts"
    parts: list[Html] = []
    for figure in figures:
        match figure:
            case panels.Chart():
                parts.append(charts.line_chart(figure))
            case panels.ReliabilityDiagram():
                parts.append(charts.reliability(figure))
            case panels.ConfusionMatrix() if len(figure.names) <= _MAX_MATRIX_CLASSES:
                layout = "div.beside"  # The matrix takes the width that it needs.
                parts.append(_matrix(figure))
            case panels.ConfusionMatrix():
                parts.append(charts.confusions(figure))
                parts.extend(_common_confusions(figure))
            case _:
                parts.extend(render([figure]))
    return tag(layout, *parts)


def _table(panel: panels.Table) -> Html:
    content = table(panel.header, panel.rows)
    if panel.collapsed:
        return folded(panel.title, content)
    return tag("figure", tag("figcaption", panel.title), content)


def _matrix(matrix: panels.ConfusionMatrix) -> Html:
    names = matrix.names
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (matrix.actual, matrix.predicted), 1)

    def cell(row: int, column: int) -> Html:
        count = counts[row, column]
        if matrix.has_background and row == column == len(names) - 1:
            return tag("td")
        if not count:
            return tag("td.none", "0")
        colour = COLOURS[0] if row == column else COLOURS[3]
        opacity = round(40 + 170 * count / counts[row].sum())
        return tag("td", str(count), style=f"--tint:{colour}{opacity:02x}")

    span = "span.turned" if max(map(len, names)) > 3 else "span"
    head = tag("tr", tag("th"), *(tag("th", tag(span, name, title=name)) for name in names))
    kind = "table.matrix.pinned" if matrix.has_background else "table.matrix"
    rows = []
    for row, name in enumerate(names):
        cells = (cell(row, column) for column in range(len(names)))
        rows.append(tag("tr", tag("th", tag("span", name, title=name)), *cells))
    return tag(
        "figure",
        tag("figcaption", "Confusion matrix"),
        tag("div.scroll", tag(kind, tag("thead", head), tag("tbody", *rows))),
        note(
            f"Rows are the true classes, and columns are the predicted ones. {matrix.note}".strip()
        ),
    )


def _common_confusions(matrix: panels.ConfusionMatrix) -> Iterator[Html]:
    pairs = zip(matrix.actual.tolist(), matrix.predicted.tolist(), strict=True)
    mistakes = collections.Counter(pair for pair in pairs if pair[0] != pair[1])
    rows = [
        (matrix.names[actual], matrix.names[predicted], count)
        for (actual, predicted), count in mistakes.most_common(10)
    ]
    if rows:
        header = ("true class", "predicted", "times")
        yield _table(panels.Table("Most common confusions", header, rows))


def _card(card: panels.Card) -> Html:
    if isinstance(card.content, str):
        content = note(card.content)
    elif isinstance(card.content, np.ndarray):
        content = picture(shrunk(card.content, _THUMBNAIL_SIDE), card.name)
    else:
        frames = (shrunk(frame, _THUMBNAIL_SIDE // 2) for frame in card.content)
        content = tag("div.frames", *(picture(frame, card.name) for frame in frames))
    return tag("figure", content, tag("figcaption", *map(_caption, card.captions), note(card.name)))


def _caption(caption: panels.Caption) -> Html:
    parts = [tag("small", f"{caption.prefix} "), tag("b", caption.text)]
    if caption.value is not None:
        parts.append(tag("small", f" {caption.value:.2f}"))
    return tag("p", *parts)


def _scene(scene: panels.Scene) -> Html:
    """Lays the boxes over the picture as HTML, so that their labels are text in any script."""
    height, width = scene.image.shape[:2]
    pixels = shrunk(scene.image, _SCENE_SIDE).astype(np.float32)

    def position(x: float, y: float, box_width: float, box_height: float) -> str:
        return (
            f"left:{x / width:.2%};top:{y / height:.2%};"
            f"width:{box_width / width:.2%};height:{box_height / height:.2%};"
        )

    boxes = [tag("i.truth", style=position(*bbox)) for bbox in scene.truth]
    for box in scene.boxes:
        colour = colour_of(box.colour)
        if box.mask is not None:
            mask = box.mask.astype(np.float32)
            cover = cv2.resize(mask, pixels.shape[1::-1], interpolation=cv2.INTER_AREA)[..., None]
            pixels += _MASK_OPACITY * cover * (255 * np.array(to_rgb(colour)) - pixels)
        # A label on the right half is aligned right, so that it stays inside the picture.
        is_on_right = box.bbox[0] + box.bbox[2] / 2 > width / 2
        span = "span.right" if is_on_right else "span"
        score = "" if box.score is None else f" {box.score:.2f}"
        label = tag(span, tag("b", box.label), score) if box.label or score else ""
        outline = "i.dashed" if box.dashed else "i"
        boxes.append(tag(outline, label, style=f"{position(*box.bbox)}--colour:{colour}"))
    image = picture(pixels.astype(np.uint8), "An image of the set")
    caption = tag("p.caption", scene.caption) if scene.caption else ""
    return tag("figure", tag("div.scene", image, *boxes), caption, note(scene.name))


def _samples(contents: Sequence[str | np.ndarray]) -> Html:
    shown = (tag("pre", x) if isinstance(x, str) else picture(x, "A sample") for x in contents)
    is_text = any(isinstance(content, str) for content in contents)
    return tag("div.texts" if is_text else "div.cards", *shown)
