"""Keeps count of a split's corrupt records."""

import logging
import math
from collections.abc import Iterable, Mapping

from seedbed.data.source import Source
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)


class UnreadableRecords:
    """Names each one once, and stops the run when there are too many."""

    def __init__(self, source: Source, share: float, fate: str, known: Iterable[int] = ()) -> None:
        self._source, self._share, self._fate = source, share, fate
        self.indices = {index for index in known if index < len(source)}

    def add(self, causes: Mapping[int, str]) -> None:
        for index in sorted(causes.keys() - self.indices):
            logger.warning("%s %s. It is %s.", self._source.place(index), causes[index], self._fate)
            self.indices.add(index)
        limit = min(math.ceil(round(self._share * len(self._source), 6)), len(self._source) - 1)
        if len(self.indices) > limit:
            places = some_of([self._source.place(index) for index in sorted(self.indices)])
            raise DataError(
                f"{len(self.indices):,} of {len(self._source):,} records are unreadable, and the "
                f"limit is {limit:,}: {places}. Mend or remove them, or raise "
                f"data.max_unreadable from {self._share:g}."
            )
