"""HTML in which every string is text, unless it was made here."""

import base64
import html
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

# Control characters, bytes of a file name that are no UTF-8, and what turns text around.
_UNSHOWABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_VOID = ("img", "meta")
_CRISP_PIXELS = 64


class Html(str):
    """Markup, which `tag` does not escape again."""


def tag(name: str, /, *children: str, **attributes: Any) -> Html:
    """`name` may have classes, as `p.note` does."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    pairs = "".join(f' {key}="{_escaped(str(value))}"' for key, value in attributes.items())
    return Html(f"<{name}{pairs}>" + ("" if name in _VOID else f"{joined(children)}</{name}>"))


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else _escaped(part) for part in parts))


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.4f}" if abs(value) < 1e5 else f"{value:.3e}"


def section(title: str, *parts: str) -> Html:
    return tag("section", tag("h2", title), *parts)


def note(text: str) -> Html:
    return tag("p.note", text)


def warning(text: str) -> Html:
    return tag("p.warning", text)


def swatch(colour: str) -> Html:
    return tag("i.swatch", style=f"background:{colour}")


def legend(colours: Iterable[tuple[str, str]]) -> Html:
    return tag("ul.legend", *(tag("li", swatch(colour), name) for name, colour in colours))


def folded(title: str, *children: str) -> Html:
    return tag("details", tag("summary", title), *children)


def tiles(scores: dict[str, float | None]) -> Html:
    defined = ((name, x) for name, x in scores.items() if x is not None)
    pairs = (tag("div", tag("dt", name), tag("dd", number(x))) for name, x in defined)
    return tag("dl.tiles", *pairs)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Html:
    """It scrolls by itself where it is wider than the screen. Each row's first cell names it."""
    rows = list(rows)
    texts = [any(isinstance(row[n], str) for row in rows) for n in range(len(header))]
    head = (
        _cell("th", x) if is_text else tag("th", x)
        for x, is_text in zip(header, texts, strict=True)
    )
    body = (tag("tr", _cell("th", name), *(_cell("td", x) for x in rest)) for name, *rest in rows)
    return tag("div.scroll", tag("table", tag("thead", tag("tr", *head)), tag("tbody", *body)))


def shrunk(pixels: np.ndarray, longest: int) -> np.ndarray:
    (image := Image.fromarray(pixels)).thumbnail((longest, longest))
    return np.asarray(image)


def picture(pixels: np.ndarray, alt: str) -> Html:
    """A tiny one is kept exact, and is shown as squares."""
    is_tiny = max(pixels.shape[:2]) <= _CRISP_PIXELS
    kind = "png" if is_tiny else "jpeg"
    Image.fromarray(pixels).save(stream := io.BytesIO(), kind, quality=85)
    source = f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
    return tag("img.crisp" if is_tiny else "img", src=source, alt=alt)


def _cell(kind: str, value: Any) -> Html:
    if isinstance(value, str):
        return tag(f"{kind}.text", tag("span.cell", value))
    return tag(kind, number(value))


def _escaped(text: str) -> str:
    return html.escape(_UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text))
