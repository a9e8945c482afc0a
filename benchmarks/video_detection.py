"""Measures the peak memory of `seedbed predict` on a short and a long video.

    python benchmarks/video_detection.py RUN PHOTO

The videos pan across the photo, which should show something that the detector in RUN finds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

WIDTH, HEIGHT, MARGIN = 1280, 720, 200


def write_pan(file: Path, photo: Path, frames: int) -> None:
    """Writes a video in which the photo drifts to the left, again and again."""
    pixels = np.asarray(Image.open(photo).convert("RGB").resize((WIDTH + MARGIN, HEIGHT)))
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast"})
        stream.width, stream.height = WIDTH, HEIGHT
        for number in range(frames):
            left = number % MARGIN
            view = np.ascontiguousarray(pixels[:, left : left + WIDTH])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view)))
        container.mux(stream.encode())


def measure(run: str, video: Path, folder: Path) -> str:
    """Runs the command in a process of its own, and describes what that used."""
    command = [sys.executable, "-m", "seedbed", "predict", run, video, "--json", "-o", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        lines = sum(1 for _ in process.stdout or ())
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"seedbed predict failed on {video}.")
    seconds = usage.ru_utime + usage.ru_stime
    return f"{lines:,} frames: peak {usage.ru_maxrss / 1024:,.0f} MiB, {seconds:.0f} CPU seconds"


def main() -> None:
    """Prints a line for each length."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--frames", type=int, nargs="+", default=[300, 3000])
    arguments = parser.parse_args()
    for frames in arguments.frames:
        with tempfile.TemporaryDirectory() as folder:
            video = Path(folder, "pan.mp4")
            write_pan(video, arguments.photo, frames)
            print(measure(arguments.run, video, Path(folder, "found")), flush=True)


if __name__ == "__main__":
    main()
