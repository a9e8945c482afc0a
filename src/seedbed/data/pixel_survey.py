"""Finds from a sample of a split how its images must be decoded, and whether the settings fit."""

import contextlib
import logging
import math
import os
from collections.abc import Sequence

import numpy as np

from seedbed.data import findings
from seedbed.data.image_decoding import ImageDecoding, StoredPixels, decoding_as, observing
from seedbed.data.source import Source
from seedbed.errors import UnreadableRecordError

logger = logging.getLogger(__name__)

_FIRST_LOOK = 8
"""If none of this many images has more than 8 bits or a fourth band, no more are read."""
_MAX_IMAGES = 256
_MAX_PIXELS = 2**28
_PIXELS_KEPT = 4096
_NO_DATA = 1e30
"""Maps mark a gap with the largest float."""
_FEW_LEVELS = 16
_MANY_CLIPPED = 0.25
_FEW_OPAQUE = 0.05


class Summary:
    """What a survey keeps of one image: its extremes, a few of its values, and its band's role."""

    def __init__(self, stored: StoredPixels) -> None:
        colours, alpha = stored
        self.pixels = colours.shape[0] * colours.shape[1]
        self.values: np.ndarray | None = None
        """Evenly spaced values, if it has more than 8 bits."""
        if colours.dtype != np.uint8:
            values = colours.ravel()
            if values.dtype.kind == "f":
                values = values[np.abs(values) < _NO_DATA]
            if values.size:
                self.low, self.high = float(values.min()), float(values.max())
                self.values = values[:: values.size // _PIXELS_KEPT | 1].copy()
        self.is_transparency = None if alpha is None else _is_transparency(colours, alpha)


def fitted_decoding(stated: ImageDecoding, summaries: Sequence[Summary]) -> dict[str, object]:
    """Returns the settings that `stated` leaves open and the training images call for."""
    found: dict[str, object] = {}
    if stated.value_range is None and (value_range := _range_of(summaries)):
        found["value_range"] = value_range
    if stated.fourth_band is None and _has_another_band(summaries):
        found["fourth_band"] = "ignored"
    return found


def check_decoding(
    decoding: ImageDecoding | None, source: Source, summaries: Sequence[Summary] | None = None
) -> None:
    """Warns, or records a finding, if the settings turn a split's images into poor pixels."""
    if decoding is None:
        return
    if problem := misfit(decoding, survey_images(source) if summaries is None else summaries):
        place = source.place(0)
        message = f"The split of {place} has images with {problem}."
        findings.add([findings.Finding("bad_pixels", message, [place], len(source))])
        if not findings.are_collected():
            logger.warning("%s", message)


def misfit(decoding: ImageDecoding, summaries: Sequence[Summary]) -> str | None:
    """Describes what the settings do to most of these images, if it is likely a mistake."""
    if decoding.fourth_band is None and _has_another_band(summaries):
        return (
            "a fourth band in which hardly any pixel is opaque, so the colours fade to white. If "
            f"it is not transparency, set {decoding.key}.fourth_band=ignored"
        )
    deep = [each.values for each in summaries if each.values is not None]
    if decoding.value_range is None:
        deep = [values for values in deep if values.itemsize == 2]  # The others are unreadable.
    if not deep:
        return None
    spans = np.array([np.percentile(values, (0.1, 99.9)) for values in deep])
    low, high = decoding.value_range or (np.iinfo(deep[0].dtype).min, np.iinfo(deep[0].dtype).max)
    clipped = np.median([((values < low) | (values > high)).mean() for values in deep])
    if clipped > _MANY_CLIPPED:
        effect = f"{clipped:.0%} of the values are clipped"
    elif 256 * np.median(spans[:, 1] - spans[:, 0]) < _FEW_LEVELS * (high - low):
        effect = f"the result is nearly black or flat, with under {_FEW_LEVELS} levels"
    else:
        return None
    return (
        f"values from about {np.median(spans[:, 0]):g} to {np.median(spans[:, 1]):g}, but the "
        f"model's range is {low:g} to {high:g}, so {effect}. Set {decoding.key}.value_range to "
        "the values that mean black and white"
    )


def survey_images(source: Source) -> list[Summary]:
    """Decodes evenly spaced records, and summarises the images that the settings can affect."""
    summaries: list[Summary] = []
    if source.is_fake:
        return summaries
    with decoding_as(None), observing(lambda stored: summaries.append(Summary(stored))):
        first = _evenly_spaced(source, _FIRST_LOOK)
        for index in first:
            _decode(source, index)
        if summaries:
            count = min(_MAX_IMAGES, _MAX_PIXELS // max(each.pixels for each in summaries))
            for index in sorted(set(_evenly_spaced(source, count)) - set(first)):
                _decode(source, index)
    return summaries


def _evenly_spaced(source: Source, count: int) -> list[int]:
    count = min(count, len(source))
    return [(2 * n + 1) * len(source) // (2 * count) for n in range(count)]


def _decode(source: Source, index: int) -> None:
    if source.has_videos and not os.path.isdir(source.file(index) or ""):
        return  # A video file states its own depth, and is slow to open.
    with contextlib.suppress(UnreadableRecordError):  # The loader reports it.
        if video := source.read(index).get("video"):
            next(video.frames([len(video) // 2]))


def _range_of(summaries: Sequence[Summary]) -> tuple[float, float] | None:
    """Returns the range of the fewest bits that hold all values, or a closer one if that is loose.

    Rounding to whole bits leaves room for the images outside the sample, and gives all data from
    one camera the same scale.
    """
    deep = [each for each in summaries if each.values is not None]
    if not deep:
        return None
    least, most = min(each.low for each in deep), max(each.high for each in deep)
    are_floats = any(each.values is not None and each.values.dtype.kind == "f" for each in deep)
    low = -(2.0 ** math.ceil(math.log2(-least))) if least < 0 else 0.0
    if are_floats and most <= 1:
        high = 1.0
    else:
        high = 2.0 ** math.ceil(most).bit_length() - 1 if most > 0 else 1.0
        high = high if are_floats else max(high, 255.0)
    span = most - least
    if 0 < 4 * span < high - low and high != 255:  # A thermal camera's values lie close together.
        return max(least - span / 4, low), min(most + span / 4, high)
    return low, high


def _has_another_band(summaries: Sequence[Summary]) -> bool:
    votes = [each.is_transparency for each in summaries if each.is_transparency is not None]
    return 2 * sum(votes) < len(votes)


def _is_transparency(colours: np.ndarray, alpha: np.ndarray) -> bool:
    """Tells a cut-out, whose pixels are mostly opaque or clear, from a band of measurements."""
    if (colours == colours[0, 0]).all():  # The picture is drawn in the alpha band alone.
        return True
    opaque = np.mean(alpha == np.iinfo(alpha.dtype).max)
    clear = np.mean(alpha == 0)
    return bool(opaque >= _FEW_OPAQUE or (opaque + clear >= 0.5 and clear < 1))
