"""Builds HTML in which every string is escaped, unless it was made here."""

import base64
import html
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

# Control characters, bytes of a file name that are not UTF-8, and text direction overrides.
_UNSHOWABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_VOID = ("img", "meta")
_CRISP_PIXELS = 64


class Html(str):
    """A string of markup, which `tag` does not escape again."""


def tag(name: str, /, *children: str, **attributes: Any) -> Html:
    """Returns an element. `name` may include CSS classes, as in `p.note`."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = "".join(f' {key}="{_escaped(str(value))}"' for key, value in attributes.items())
    if name in _VOID:
        return Html(f"<{name}{pairs}>")
    return Html(f"<{name}{pairs}>{joined(children)}</{name}>")


def joined(parts: Iterable[str]) -> Html:
    """Concatenates the parts, and escapes those that are not `Html`."""
    return Html("".join(part if isinstance(part, Html) else _escaped(part) for part in parts))


def number(value: float | None) -> str:
    """Formats a score or a count, with a dash for one that is missing or not finite."""
    if value is None or not math.isfinite(value):
        return "-"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return f"{value:.4f}" if abs(value) < 1e5 else f"{value:.3e}"


def section(title: str, *parts: str) -> Html:
    """Returns a section of the page under a heading."""
    return tag("section", tag("h2", title), *parts)


def note(text: str) -> Html:
    """Returns a paragraph in small print."""
    return tag("p.note", text)


def warning(text: str) -> Html:
    """Returns a highlighted paragraph."""
    return tag("p.warning", text)


def swatch(colour: str) -> Html:
    """Returns a small patch of colour."""
    return tag("i.swatch", style=f"background:{colour}")


def legend(colours: Iterable[tuple[str, str]]) -> Html:
    """Returns the legend for (name, colour) pairs."""
    return tag("ul.legend", *(tag("li", swatch(colour), name) for name, colour in colours))


def folded(title: str, *children: str) -> Html:
    """Returns content that is hidden until the reader clicks on its title."""
    return tag("details", tag("summary", title), *children)


def tiles(scores: Mapping[str, float | None]) -> Html:
    """Shows scores in large print, and leaves out those that are None."""
    defined = ((name, x) for name, x in scores.items() if x is not None)
    pairs = (tag("div", tag("dt", name), tag("dd", number(x))) for name, x in defined)
    return tag("dl.tiles", *pairs)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Html:
    """Returns a table that scrolls sideways if it must. Each row's first cell names the row."""
    rows = list(rows)
    text_columns = [any(isinstance(row[n], str) for row in rows) for n in range(len(header))]
    head = (
        _cell("th", x) if is_text else tag("th", x)
        for x, is_text in zip(header, text_columns, strict=True)
    )
    body = (tag("tr", _cell("th", name), *(_cell("td", x) for x in rest)) for name, *rest in rows)
    return tag("div.scroll", tag("table", tag("thead", tag("tr", *head)), tag("tbody", *body)))


def shrunk(pixels: np.ndarray, longest: int) -> np.ndarray:
    """Scales an image down, if necessary, so that neither side exceeds `longest`."""
    image = Image.fromarray(pixels)
    image.thumbnail((longest, longest))
    return np.asarray(image)


def picture(pixels: np.ndarray, alt: str) -> Html:
    """Embeds an image in the page. A tiny one is stored losslessly and shown with sharp pixels."""
    is_tiny = max(pixels.shape[:2]) <= _CRISP_PIXELS
    kind = "png" if is_tiny else "jpeg"
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, kind, quality=85)
    source = f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
    return tag("img.crisp" if is_tiny else "img", src=source, alt=alt)


def _cell(kind: str, value: Any) -> Html:
    if isinstance(value, str):
        return tag(f"{kind}.text", tag("span.cell", value))
    return tag(kind, number(value))


def _escaped(text: str) -> str:
    return html.escape(_UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text))
