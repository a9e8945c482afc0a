"""Samples of a run's own data, on which an export is checked or calibrated. None is stored."""

import functools
import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from seedbed.data.source import Source, Subset
from seedbed.data.splits import Splits
from seedbed.errors import InputError
from seedbed.seeding import generator

logger = logging.getLogger(__name__)

Purpose = Literal["check", "calibrate"]


class DataSample(NamedTuple):
    """Some records of one split."""

    split: str
    source: Source


class RealData:
    """Opens the data when a sample is first wanted, since most formats need none.

    A run's own data may have stayed on another machine, and an export does without it. Data that
    the user names is `required`, so its faults are errors.
    """

    def __init__(self, open_splits: Callable[[], Splits], required: bool = False) -> None:
        self._open_splits, self.is_required = open_splits, required

    def sample(self, purpose: Purpose, count: int) -> DataSample | None:
        """Returns up to `count` records, drawn at random but always alike, or None without data."""
        try:
            if (split := self._split_for(purpose)) is None:
                return None
            source = self._splits[split]
        except InputError as error:
            if self.is_required:
                raise
            logger.info("The run's data cannot be opened. %s", error)
            return None
        if source.is_fake:
            return None
        chosen = generator(0, "export").choice(len(source), min(count, len(source)), replace=False)
        return DataSample(split, Subset(source, np.sort(chosen)))

    @functools.cached_property
    def _splits(self) -> Splits:
        return self._open_splits()

    def _split_for(self, purpose: Purpose) -> str | None:
        """Calibration fits the export to its sample, so it takes a test split only if told to."""
        names = self._splits.config.split_names
        order = ["train", "validation"] if purpose == "calibrate" else ["validation", "train"]
        if self.is_required or purpose == "check":
            order += names
        return next((name for name in order if name in names), None)
