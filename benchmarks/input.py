"""Measures what making ResNet-50's batches costs the trainer's own process.

    python benchmarks/input.py [--workers N] [--batch 256] [--batches 16]

It writes JPEG files of ImageNet's usual size, and reads them with threads and with processes. The
trainer's CPU time is `time.process_time`, which counts all its threads and none of its workers, so
other load on the machine hardly changes it. The rate of images does depend on that load.
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from seedbed.data.image_folder import ImageFolder
from seedbed.data.loader import Loader, Workers
from seedbed.recipes.classification import resnet50_imagenet

TARGET_MS = 0.03
_PHOTOS = 256
_WARM_UP_BATCHES = 3


def write_photos(folder: Path) -> None:
    """Writes smooth noise with some grain, which compresses about as a photo does."""
    rng = np.random.default_rng(0)
    for number in range(_PHOTOS):
        smooth = cv2.resize(
            255 * rng.random((24, 32, 3)), (500, 375), interpolation=cv2.INTER_CUBIC
        )
        pixels = np.clip(smooth + rng.normal(0, 12, (375, 500, 1)), 0, 255).astype(np.uint8)
        (folder / str(number % 2)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / str(number % 2) / f"{number}.jpg", quality=90)


def measure(loader: Loader, batches: int) -> tuple[float, float, float]:
    """Returns the trainer's CPU milliseconds per image, images per second and MB per batch."""
    with loader.training(range(10**6)) as loaded:  # Without an end, the work ahead is constant.
        for _ in range(_WARM_UP_BATCHES):
            next(loaded)
        cpu, wall = time.process_time(), time.perf_counter()
        for _ in range(batches):
            batch = next(loaded).batch
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    images = batches * len(batch["image"])
    return 1000 * cpu / images, images / wall, batch["image"].nbytes / 1e6


def main() -> None:
    """Prints a row for each kind of worker and of pixel, and fails if processes miss the target."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, help="By default, as in training.")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--batches", type=int, default=16)
    options = parser.parse_args()
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder))
        source = ImageFolder(path=folder).open()
        print("Workers    Pixels   Trainer's CPU ms/image  Images/s  MB/batch")
        for kind, rounds in (("threads", False), ("processes", False), ("processes", True)):
            task = resnet50_imagenet().task.replace(round_pixels=rounds).for_data(source).build()
            loader = Loader(source, task, 0, options.batch, Workers(options.workers, kind))
            cpu, rate, size = measure(loader, options.batches)
            pixels = "uint8" if rounds else "float32"
            print(f"{kind:10} {pixels:8} {cpu:22.4f} {rate:9,.0f} {size:9.1f}")
            if kind == "processes":
                worst = max(worst, cpu)
    if worst > TARGET_MS:
        raise SystemExit(f"Processes cost the trainer more than {TARGET_MS} ms per image.")


if __name__ == "__main__":
    main()
