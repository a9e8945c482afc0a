"""Keeps count of a split's corrupt records."""

import logging
import math
from collections.abc import Iterable, Mapping

from seedbed.data.source import Source
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)


class UnreadableRecords:
    """Warns once about each corrupt record, and stops the run when there are too many.

    `share` is the limit, and `fate` tells the user what happens to such a record.
    """

    def __init__(self, source: Source, share: float, fate: str, known: Iterable[int] = ()) -> None:
        self._source = source
        self._share = share
        self._fate = fate
        self.indices = {index for index in known if index < len(source)}

    def add(self, causes: Mapping[int, str]) -> None:
        """Adds errors by record index. Raises DataError if the limit is then exceeded."""
        for index in sorted(causes.keys() - self.indices):
            logger.warning("%s %s. It is %s.", self._source.place(index), causes[index], self._fate)
            self.indices.add(index)
        limit = min(math.ceil(round(self._share * len(self._source), 6)), len(self._source) - 1)
        if len(self.indices) > limit:
            places = some_of([self._source.place(index) for index in sorted(self.indices)])
            raise DataError(
                f"{len(self.indices):,} of {len(self._source):,} records are unreadable, and the "
                f"limit is {limit:,}: {places}. Fix or remove them, or raise "
                f"data.max_unreadable from {self._share:g}."
            )
