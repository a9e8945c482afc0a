"""Parses TFDS's split expressions, such as `train[:10%]+validation`."""

import logging
import re
from typing import NamedTuple

logger = logging.getLogger(__name__)

_BOUND = r"(-?[0-9][0-9_]{0,17}|-?[0-9]{1,3}(?:\.[0-9]{1,9})?%)?"
_PART = re.compile(rf"([\w-]+)(?:\[{_BOUND}:{_BOUND}\])?")


class Slice(NamedTuple):
    """One term of a split expression: a split's name, and the bounds as they were written."""

    split: str
    start: str | None
    stop: str | None

    def rows(self, size: int) -> range:
        """Returns the selected rows of a split of this size. Percentages are rounded as in TFDS."""

        def position(bound: str | None) -> int | None:
            if bound is None:
                return None
            is_share = bound.endswith("%")
            if is_share:
                value = round(float(bound[:-1]) * size / 100)
            else:
                value = int(bound.replace("_", ""))
            if abs(value) > size:
                logger.warning(
                    "%s has %d records, so its slice ends there and not at %s.",
                    self.split,
                    size,
                    bound,
                )
            if is_share and value == 0 and float(bound[:-1]) < 0:
                return size  # A negative bound that rounds to 0 still counts from the end.
            return value

        return range(size)[position(self.start) : position(self.stop)]


def parse_split(text: str) -> list[Slice]:
    """Returns the terms of a split expression. Raises ValueError if it is malformed."""
    parts = [_PART.fullmatch(part) for part in "".join(text.split()).split("+")]
    if not all(parts):
        raise ValueError(
            f"{text!r} is not a split. Write train, train[:50000], train[10%:20%] or train+test."
        )
    return [Slice(*part.groups()) for part in parts if part]
