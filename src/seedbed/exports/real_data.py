"""Samples of a run's own data, on which an export is checked or calibrated. None is stored."""

import contextlib
import functools
import logging
from collections.abc import Callable, Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np

from seedbed.data.source import Record, Source, Subset
from seedbed.data.splits import Splits
from seedbed.errors import DataError, explained
from seedbed.plurals import counted
from seedbed.seeding import generator

logger = logging.getLogger(__name__)

Purpose = Literal["check", "calibrate"]


class DataSample(NamedTuple):
    """Some records of one split."""

    split: str
    source: Source

    def describe(self, count: int | None = None) -> str:
        """Names the records for a message. `count` says how many of them could be read."""
        return f"{counted(count or len(self.source), 'example')} of the {self.split} split"


class RealData:
    """Opens the data when a sample is first wanted, since safetensors needs none.

    A run's own data may have stayed on another machine, and an export does without it. Data that
    the user names `is_required`. `open_files` opens it if it is only files, without labels.
    """

    def __init__(
        self,
        open_splits: Callable[[], Splits],
        is_required: bool = False,
        open_files: Callable[[], Source] | None = None,
    ) -> None:
        self._open_splits, self._open_files = open_splits, open_files
        self.is_required = is_required

    def sample(self, purpose: Purpose, count: int) -> DataSample | None:
        """Returns up to `count` records, drawn at random but always alike, or None without data."""
        with self.if_available():
            if (whole := self._whole(purpose)) and not whole.source.is_fake:
                size = len(whole.source)
                chosen = generator(0, "export").choice(size, min(count, size), replace=False)
                return whole._replace(source=Subset(whole.source, np.sort(chosen)))
        return None

    @contextlib.contextmanager
    def if_available(self) -> Iterator[None]:
        """Ends the block with a note if the run's own data fails it."""
        try:
            yield
        except Exception as error:
            if self.is_required or not (known := explained(error)):
                raise
            logger.info("The run's data cannot be read here. %s", known)

    @functools.cached_property
    def _splits(self) -> Splits:
        return self._open_splits()

    def _whole(self, purpose: Purpose) -> DataSample | None:
        try:
            names = self._splits.config.split_names
        except DataError:
            if self._open_files is None:
                raise
            return DataSample("given", self._open_files())
        order = ["train", "validation"] if purpose == "calibrate" else ["validation", "train"]
        # Calibration fits the export to its sample, so it takes a test split only if told to.
        if self.is_required or purpose == "check":
            order += names
        return next((DataSample(x, self._splits[x]) for x in order if x in names), None)


class WithKnownLabels(Subset):
    """Leaves out the labels that are not the model's, since an export reads only the inputs."""

    def __init__(self, source: Source, known: Collection[str]) -> None:
        super().__init__(source, np.arange(len(source)))
        self._known = set(known)

    def read(self, index: int) -> Record:
        record = super().read(index)
        label = record.get("label")
        names = label if isinstance(label, tuple) else [label]
        if self._known and any(isinstance(x, str) and x not in self._known for x in names):
            return {key: x for key, x in record.items() if key != "label"}
        return record
