"""How long `train --data` takes to open a set of images, with a cold cache and a warm one.

python benchmarks/opening.py FOLDER    # makes 100,000 and 1,000,000 tiny images there, once
python benchmarks/opening.py FOLDER --format tar --counts 20000 200000    # or parquet, or list

Opening is all that training does with the data before it compiles: it lists the files, hashes them,
holds a tenth out, and prepares what the run stores. Each figure is from a new process.
"""

import argparse
import io
import itertools
import json
import multiprocessing
import os
import resource
import statistics
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from seedbed.resolve.experiment import resolve
from seedbed.training.job import fill_in_from_data

CLASSES = 1000
WARM_RUNS = 3
IMAGES_PER_SHARD = 10_000
PACKED_IMAGE_BYTES = 8192
"""Large enough that a reader which kept the images would show it in its peak memory."""


def tiny_png() -> bytes:
    picture = io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    return picture.getvalue()


def write_folders(folder: Path, count: int) -> None:
    """Every file has its own bytes, after the end of one small PNG."""
    picture = tiny_png()
    for label in range(CLASSES):
        (folder / f"class{label:04}").mkdir(exist_ok=True)
        for number in range(label, count, CLASSES):
            file = folder / f"class{label:04}" / f"{number:07}.png"
            file.write_bytes(picture + str(number).encode())


def write_list(folder: Path, count: int) -> None:
    write_folders(folder, count)
    rows = (f"class{n % CLASSES:04}/{n:07}.png,{n % CLASSES}\n" for n in range(count))
    (folder / "labels.csv").write_text("".join(itertools.chain(["file,label\n"], rows)))


def shards(count: int) -> Iterator[tuple[str, dict[int, bytes]]]:
    """Yields each shard's name, and its images by their numbers."""
    picture = tiny_png()
    for shard, start in enumerate(range(0, count, IMAGES_PER_SHARD)):
        numbers = range(start, min(start + IMAGES_PER_SHARD, count))
        yield f"train-{shard:06}", {n: picture + os.urandom(PACKED_IMAGE_BYTES) for n in numbers}


def write_tars(folder: Path, count: int) -> None:
    for name, images in shards(count):
        with tarfile.open(folder / f"{name}.tar", "w") as archive:
            for number, image in images.items():
                for suffix, content in (("cls", b"%d" % (number % CLASSES)), ("png", image)):
                    member = tarfile.TarInfo(f"{number:07}.{suffix}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def write_parquet(folder: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    for name, images in shards(count):
        cells = [{"bytes": image, "path": f"{number:07}.png"} for number, image in images.items()]
        table = pa.table({"image": cells, "label": [number % CLASSES for number in images]})
        pq.write_table(table, folder / f"{name}.parquet", row_group_size=100)


WRITERS = {
    "folders": write_folders,
    "list": write_list,
    "tar": write_tars,
    "parquet": write_parquet,
}


def make_images(folder: Path, count: int, form: str) -> None:
    if (folder / ".complete").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    WRITERS[form](folder, count)
    (folder / ".complete").touch()
    time.sleep(2)  # The hashes of files that have only just changed are not cached.


def open_images(folder: Path) -> dict[str, float]:
    started, cpu_started = time.perf_counter(), time.process_time()
    experiment, splits = resolve("quick_resnet", [], folder)
    fill_in_from_data(experiment, splits)
    splits["train"].fingerprint()
    splits["train"].content_fingerprint()
    splits.membership.to_bytes()
    splits.overlap("validation")
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - cpu_started,
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def in_a_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--format", choices=WRITERS, default="folders")
    parser.add_argument("--counts", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    for count in arguments.counts:
        folder = arguments.folder / f"{arguments.format}-{count}"
        # A child inherits its parent's peak memory, so the parent must not hold a shard.
        in_a_new_process(make_images, folder, count, arguments.format)
        with tempfile.TemporaryDirectory() as cache:
            os.environ["XDG_CACHE_HOME"] = cache
            cold, *warm = (in_a_new_process(open_images, folder) for _ in range(1 + WARM_RUNS))
        medians = {key: statistics.median(run[key] for run in warm) for key in cold}
        result = {"format": arguments.format, "images": count, "cold": cold, "warm": medians}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
