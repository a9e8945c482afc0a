"""Decodes a split's images, videos or documents, and keeps a hash and the sizes of each."""

import array
import collections
import hashlib
import itertools
import logging
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from seedbed.data import Record, Source
from seedbed.data.image_decoding import ImageDecoding, StoredPixels, decoding_as, observing
from seedbed.data.pixel_survey import Summary
from seedbed.data.sequences.documents import Documents
from seedbed.errors import UnreadableRecordError
from seedbed.inspection.report import Spread

logger = logging.getLogger(__name__)

_RECORDS_PER_JOB = 32
_MAX_UNUSUAL_IMAGES = 4096
_TOKENS_AT_ONCE = 2**22
_SECONDS_BETWEEN_REPORTS = 10

Sizes = dict[str, list[float]]


class Scan(NamedTuple):
    """What was learned from decoding the records of one split."""

    source: Source
    indices: np.ndarray
    """The indices of the records that could be read."""
    digests: np.ndarray
    """Hashes of their decoded content, so that neither a name nor a file format hides a copy."""
    unreadable: dict[int, str]
    """Why each of the other records could not be read, by index."""
    sizes: dict[str, Spread]
    unusual_images: list[Summary]
    """A sample of the images with more than 8 bits or a fourth band, however rare they are."""


def scan_records(
    name: str, source: Source, limit: int | None, workers: int, decoding: ImageDecoding | None
) -> Scan:
    """Decodes a split's records. A `limit` takes evenly spaced ones, to cover the classes."""
    count = min(limit or len(source), len(source))
    indices = np.arange(count) * len(source) // count
    jobs = np.split(indices, range(_RECORDS_PER_JOB, count, _RECORDS_PER_JOB))
    digests = bytearray()
    unreadable = {}
    reported = time.monotonic()
    sizes: dict[str, array.array[float]] = collections.defaultdict(lambda: array.array("d"))
    unusual: dict[int, Summary] = {}

    def job(part: np.ndarray) -> list[tuple[bytes, Sizes] | str]:
        def keep_the_first(stored: StoredPixels) -> None:
            if part[0] not in unusual and len(unusual) < _MAX_UNUSUAL_IMAGES:
                unusual[part[0]] = Summary(stored)

        with decoding_as(decoding), observing(keep_the_first):
            return _job(source, part)

    pool = ThreadPoolExecutor(workers, "seedbed-inspect")
    try:
        results = itertools.chain.from_iterable(pool.map(job, jobs))
        for done, (index, result) in enumerate(zip(indices.tolist(), results, strict=True)):
            if isinstance(result, str):
                unreadable[index] = result
                continue
            digest, record_sizes = result
            digests += digest
            for measure, values in record_sizes.items():
                sizes[measure].extend(values)
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                logger.info("Reading %s: %s of %s", name, f"{done:,}", f"{count:,}")
                reported = time.monotonic()
    finally:
        pool.shutdown(cancel_futures=True)  # Otherwise Ctrl-C would wait for the whole split.
    spreads = {measure: Spread.of(values) for measure, values in sizes.items() if values}
    readable = np.setdiff1d(indices, list(unreadable))
    return Scan(
        source,
        readable,
        np.frombuffer(digests, np.uint64),
        unreadable,
        spreads,
        [unusual[first] for first in sorted(unusual)],
    )


def _job(source: Source, indices: np.ndarray) -> list[tuple[bytes, Sizes] | str]:
    """Returns each record's hash and sizes, or the reason why it cannot be read."""
    results: list[tuple[bytes, Sizes] | str] = []
    for index in indices.tolist():
        try:
            if isinstance(source, Documents):
                results.append(_measure_document(source, index))
            else:
                results.append(_measure_pixels(source.read(index)))
        except UnreadableRecordError as error:
            results.append(str(error))
    return results


def _measure_document(documents: Documents, index: int) -> tuple[bytes, Sizes]:
    length = int(documents.lengths[index])

    def parts() -> Iterator[np.ndarray]:
        for start in range(0, length, _TOKENS_AT_ONCE):
            yield from documents.span(index, start, min(start + _TOKENS_AT_ONCE, length)).values()

    return _digest(parts()), {"length": [length]}


def _measure_pixels(record: Record) -> tuple[bytes, Sizes]:
    sizes: Sizes = {}
    if video := record.get("video"):
        frames = video.frames(list(range(len(video))))
        sizes["frames"] = [len(video)]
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
