"""Decodes a split's images, videos or documents, and keeps a few numbers of each."""

import array
import collections
import functools
import hashlib
import itertools
import logging
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from seedbed.data import Record, Source
from seedbed.data.sequences.documents import Documents
from seedbed.errors import UnreadableRecordError
from seedbed.inspection.report import Spread

logger = logging.getLogger(__name__)

_RECORDS_A_JOB = 32
_TOKENS_AT_ONCE = 2**22
_SECONDS_BETWEEN_REPORTS = 10

Sizes = dict[str, list[float]]


class Scan(NamedTuple):
    source: Source
    indices: np.ndarray
    """Of the records that could be read."""
    digests: np.ndarray
    """Of their decoded content, so that neither a name nor a lossless format hides a copy."""
    unreadable: dict[int, str]
    sizes: dict[str, Spread]


def scan_records(name: str, source: Source, limit: int | None, workers: int) -> Scan:
    """With a `limit`, the records are evenly spaced, and so cover the classes."""
    count = min(limit or len(source), len(source))
    indices = np.arange(count) * len(source) // count
    jobs = np.split(indices, range(_RECORDS_A_JOB, count, _RECORDS_A_JOB))
    digests, unreadable, reported = bytearray(), {}, time.monotonic()
    sizes: dict[str, array.array[float]] = collections.defaultdict(lambda: array.array("d"))
    pool = ThreadPoolExecutor(workers, "seedbed-inspect")
    try:
        results = itertools.chain.from_iterable(pool.map(functools.partial(_job, source), jobs))
        for done, (index, result) in enumerate(zip(indices.tolist(), results, strict=True)):
            if isinstance(result, str):
                unreadable[index] = result
                continue
            digests += result[0]
            for measure, values in result[1].items():
                sizes[measure].extend(values)
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                logger.info("Reading %s: %s of %s", name, f"{done:,}", f"{count:,}")
                reported = time.monotonic()
    finally:
        pool.shutdown(cancel_futures=True)  # Or Ctrl-C would wait for the whole split.
    spreads = {measure: Spread.of(values) for measure, values in sizes.items() if values}
    readable = np.setdiff1d(indices, list(unreadable))
    return Scan(source, readable, np.frombuffer(digests, np.uint64), unreadable, spreads)


def _job(source: Source, indices: np.ndarray) -> list[tuple[bytes, Sizes] | str]:
    results: list[tuple[bytes, Sizes] | str] = []
    for index in indices.tolist():
        try:
            if isinstance(source, Documents):
                results.append(_of_document(source, index))
            else:
                results.append(_of_pixels(source.read(index)))
        except UnreadableRecordError as error:
            results.append(str(error))
    return results


def _of_document(documents: Documents, index: int) -> tuple[bytes, Sizes]:
    length = int(documents.lengths[index])

    def parts() -> Iterator[np.ndarray]:
        for start in range(0, length, _TOKENS_AT_ONCE):
            yield from documents.span(index, start, min(start + _TOKENS_AT_ONCE, length)).values()

    return _digest(parts()), {"length": [length]}


def _of_pixels(record: Record) -> tuple[bytes, Sizes]:
    sizes: Sizes = {}
    if video := record.get("video"):
        frames, sizes["frames"] = video.frames(list(range(len(video)))), [len(video)]
    else:
        frames = iter([record["image"]] if "image" in record else record.values())
    first = next(frames)
    if first.ndim == 3:
        sizes = {"width": [first.shape[1]], "height": [first.shape[0]]} | sizes
    if objects := record.get("objects"):
        sides = objects.boxes[:, 2:] - objects.boxes[:, :2]
        sizes |= {"objects_each": [len(sides)], "box_side": np.sqrt(sides.prod(1)).tolist()}
    return _digest(itertools.chain([first], frames)), sizes


def _digest(arrays: Iterable[np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for each in arrays:
        digest.update(str(each.shape).encode())
        digest.update(np.ascontiguousarray(each).data)
    return digest.digest()[:8]
