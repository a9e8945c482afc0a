"""What a clip costs, and whether motion is learned from files.

python benchmarks/video.py seeking    # a clip from 300 frames against one from 3,000
python benchmarks/video.py motion     # quick_video on files that differ only in their direction
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np

import seedbed
from seedbed.data.video.frames import open_video
from seedbed.tasks.classification.video.sampling import Clip

DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}


def write_sliding(path: Path, size, frames: int, step, rng: np.random.Generator) -> Path:
    """A random texture that wraps around."""
    texture = cv2.resize(rng.integers(256, size=(8, 8, 3), dtype=np.uint8), size[::-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, options={"preset": "veryfast"})
        (stream.height, stream.width), stream.gop_size = size, 30
        for number in range(frames):
            pixels = np.roll(texture, number * np.array(step), (0, 1))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def seeking(folder: Path) -> None:
    os.environ["XDG_CACHE_HOME"] = str(folder)
    rng, clip = np.random.default_rng(0), Clip(frames=16, stride=2)
    files = [write_sliding(folder / f"{n}.mp4", (240, 320), n, (1, 2), rng) for n in (300, 3000)]

    def seconds(file: Path, is_new: bool) -> float:
        if is_new:
            file.touch()  # Its cached index then no longer counts.
        started = time.perf_counter()
        video = open_video(file)
        list(video.frames(clip.indices(len(video), rng).tolist()))
        return time.perf_counter() - started

    for is_new in (True, False):
        pairs = [[seconds(file, is_new) for file in files] for _ in range(60)]
        short, long = (statistics.median(x) for x in zip(*pairs, strict=True))
        found = {"short_ms": round(1000 * short, 1), "ratio": round(long / short, 2)}
        print(json.dumps({"with_indexing": is_new} | found))


def motion(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for split, count in {"train": 20, "validation": 25}.items():
        for name, step in DIRECTIONS.items():
            for number in range(count):
                file = folder / "clips" / split / name / f"{number}.mp4"
                write_sliding(file, (64, 64), 20, rng.integers(1, 4) * np.array(step), rng)
    started = time.perf_counter()
    run = seedbed.train("quick_video", data=folder / "clips", out=folder / "run")
    print(
        json.dumps(
            {"top1": run.metrics[-1]["top1"], "seconds": round(time.perf_counter() - started)}
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=("seeking", "motion"))
    with tempfile.TemporaryDirectory() as scratch:
        {"seeking": seeking, "motion": motion}[parser.parse_args().case](Path(scratch))
