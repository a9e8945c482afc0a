"""How long `train --data` takes to open a folder of images, with a cold cache and a warm one.

python benchmarks/opening.py FOLDER    # makes 100,000 and 1,000,000 tiny images there, once

Opening is all that training does with the data before it compiles: it lists the files, hashes them,
holds a tenth out, and prepares what the run stores. Each figure is from a new process.
"""

import argparse
import io
import json
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

from seedbed.resolve.experiment import resolve
from seedbed.training.job import fill_in_from_data

CLASSES = 1000
WARM_RUNS = 3


def make_images(folder: Path, count: int) -> None:
    """Every file has its own bytes, after the end of one small PNG."""
    if (folder / ".complete").exists():
        return
    picture = io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    for label in range(CLASSES):
        (folder / f"class{label:04}").mkdir(parents=True, exist_ok=True)
        for number in range(label, count, CLASSES):
            file = folder / f"class{label:04}" / f"{number:07}.png"
            file.write_bytes(picture.getvalue() + str(number).encode())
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


def in_a_new_process(folder: Path) -> dict[str, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(open_images, folder).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for count in (100_000, 1_000_000):
        make_images(folder := root / str(count), count)
        with tempfile.TemporaryDirectory() as cache:
            os.environ["XDG_CACHE_HOME"] = cache
            cold, *warm = (in_a_new_process(folder) for _ in range(1 + WARM_RUNS))
        medians = {key: statistics.median(run[key] for run in warm) for key in cold}
        print(json.dumps({"images": count, "cold": cold, "warm": medians}), flush=True)


if __name__ == "__main__":
    main()
