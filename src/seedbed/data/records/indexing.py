"""Indexes the shards of a data set in parallel, and only once."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from seedbed.data.records.cached import Columns, cached
from seedbed.storage import Location

logger = logging.getLogger(__name__)

_THREADS = 16
_SECONDS_BETWEEN_REPORTS = 10


def index_shards(
    paths: Sequence[Location], purpose: tuple[str, ...], scan: Callable[[Location], Columns]
) -> list[Columns]:
    """Returns `scan(path)` for each shard, from the cache unless that shard has changed.

    `purpose` names the scan and every setting that its result depends on. Scans run on other
    threads, and in a run of several hosts on only one of them, so a scan must return all that it
    finds as arrays of numbers or text: it can neither log nor use `findings`. If scans raise
    errors, that of the first shard is raised here.
    """
    pool = ThreadPoolExecutor(_THREADS, "seedbed-index")
    try:
        indexes = []
        reported = time.monotonic()
        for index in pool.map(lambda path: cached(path, purpose, lambda: scan(path)), paths):
            indexes.append(index)
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                logger.info("Indexing, once: file %d of %d", len(indexes), len(paths))
                reported = time.monotonic()
        return indexes
    finally:
        pool.shutdown(cancel_futures=True)
