"""Draws the contact sheet."""

import colorsys
import functools
import io
import itertools
import math
from collections.abc import Sequence
from importlib import resources

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from seedbed.task import Outline, Tile

_SHEET_WIDTH = 1600
_GAP = 8
_CAPTION_HEIGHT = 20
_FONT_SIZE = 12
_PLAIN_SIDE = 192
_OUTLINED_SIDE = 384
_MASK_OPACITY = 0.45
_GOLDEN_TURN = 0.618  # Keeps neighbouring classes' hues apart.


def draw_sheet(tiles: Sequence[Tile]) -> Image.Image:
    """Lays out the tiles in a grid, with a caption under each."""
    cells = [_cell(tile) for tile in tiles]
    width, height = (side + _GAP for side in cells[0].size)
    columns = min(max(_SHEET_WIDTH // width, 1), len(cells))
    rows = math.ceil(len(cells) / columns)
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    for number, cell in enumerate(cells):
        row, column = divmod(number, columns)
        sheet.paste(cell, (_GAP + column * width, _GAP + row * height))
    return sheet


def has_sheet_layout(picture: Image.Image) -> bool:
    """Whether a picture is a grid as `draw_sheet` lays it out, with captions and white gaps."""
    if picture.mode != "RGB":
        return False
    is_white = np.asarray(picture.convert("L")) > 235  # JPEG leaves the gaps a little uneven.
    white_rows, white_columns = is_white.min(axis=1), is_white.min(axis=0)
    for width, height in itertools.product(_cell_sizes(white_columns), _cell_sizes(white_rows)):
        frame_height = height - _CAPTION_HEIGHT
        columns = picture.width // (width + _GAP)
        has_usual_size = frame_height > 0 and any(
            frame_height == side or (frame_height < side and width % side == 0)
            for side in (_PLAIN_SIDE, _OUTLINED_SIDE)
        )
        most_columns = max(_SHEET_WIDTH // (width + _GAP), 1)
        is_one_row = picture.height == height + 2 * _GAP
        if has_usual_size and (columns == most_columns or (is_one_row and columns < most_columns)):
            caption = is_white[_GAP + frame_height : _GAP + height]
            if caption[1].all() and 0.6 < caption.mean() < 1:
                return True
    return False


def _cell_sizes(is_white: np.ndarray) -> list[int]:
    """Returns the cell sizes that would put every gap along one axis on white lines."""
    length = len(is_white) - _GAP
    places = np.arange(len(is_white))
    pitches = [pitch for pitch in range(_GAP + 1, length + 1) if length % pitch == 0]
    return [pitch - _GAP for pitch in pitches if is_white[places % pitch < _GAP].all()]


def _cell(tile: Tile) -> Image.Image:
    shape = np.array(tile.frames[0].shape[:2])
    zoom = (_PLAIN_SIDE if tile.outlines is None else _OUTLINED_SIDE) / shape.max()
    height, width = np.maximum(np.rint(zoom * shape), 1).astype(int).tolist()
    # Enlarged pixels stay square, to show exactly what the model sees.
    method = Image.Resampling.NEAREST if zoom >= 2 else Image.Resampling.BILINEAR
    cell = Image.new("RGB", (width * len(tile.frames), height + _CAPTION_HEIGHT), "white")
    for number, frame in enumerate(tile.frames):
        picture = Image.fromarray(np.rint(frame).clip(0, 255).astype(np.uint8))
        cell.paste(picture.resize((width, height), method), (number * width, 0))
    _draw_outlines(cell, [each._replace(box=zoom * each.box) for each in tile.outlines or ()])
    ImageDraw.Draw(cell).text((0, height + 3), _one_line(tile.caption), "black", _font())
    return cell


def _draw_outlines(picture: Image.Image, outlines: Sequence[Outline]) -> None:
    for each in outlines:
        top, left, bottom, right = np.rint(each.box).astype(int).tolist()
        if each.mask is not None and bottom > top and right > left:
            cover = Image.fromarray((_MASK_OPACITY * each.mask).astype(np.uint8))
            picture.paste(_colour(each), (left, top), cover.resize((right - left, bottom - top)))
    pen = ImageDraw.Draw(picture)
    for each in outlines:
        top, left, bottom, right = each.box.tolist()
        name = _one_line(each.name)
        pen.rectangle((left, top, right, bottom), outline=_colour(each), width=2)
        above = (left, max(top - _FONT_SIZE, 0))  # Inside, it would hide a small object.
        pen.rectangle(pen.textbbox(above, name, _font(), "lt"), _colour(each))
        pen.text(above, name, "black", _font(), "lt")


def _colour(outline: Outline) -> tuple[int, ...]:
    hue = outline.class_id * _GOLDEN_TURN % 1
    return tuple(int(255 * x) for x in colorsys.hsv_to_rgb(hue, 0.7, 1))


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text[:100])


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    """Loads matplotlib's font, since Pillow's own has no accents, Greek or Cyrillic."""
    file = resources.files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(io.BytesIO(file.read_bytes()), _FONT_SIZE)
