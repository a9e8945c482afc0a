"""How long a command takes to start, first with an empty cache and then with the cache it left.

python benchmarks/startup.py step
python benchmarks/startup.py check [RECIPE ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import seedbed

RESNET = ("resnet50_imagenet", "train.batch_size=8", "task.image.size=128", "--fake-data")
# This recipe names no data, so its classes are not known.
SETTINGS = {"video_classification": ["task.num_classes=400"]}


def seconds_until(arguments: list[str], text: str | None = None) -> float:
    """Runs a command to its end, and returns when it first printed `text`, or else ended."""
    command, started, seen = [sys.executable, "-m", "seedbed", *arguments], time.monotonic(), None
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout:
            lines.append(line)
            if text and seen is None and text in line:
                seen = time.monotonic()
    if process.returncode:
        sys.exit("".join(lines))
    return (seen or time.monotonic()) - started


def first_step(precision: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        options = [f"train.precision={precision}", "--stop-at", "1", "--out", out]
        return seconds_until(["train", *RESNET, *options], "step 1/")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=["step", "check"])
    parser.add_argument("recipes", nargs="*", help="for check; all of them by default")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"XDG_CACHE_HOME": cache, "PYTHONUNBUFFERED": "1"}
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        if options.case == "step":
            for precision in ("float32", "bfloat16"):
                times = [first_step(precision) for _ in range(4)]
                print(f"{precision}: {times[0]:.1f} s, then {sorted(times[1:])[1]:.1f} s")
            return
        for recipe in options.recipes or seedbed.list_recipes():
            command = ["check", recipe, *SETTINGS.get(recipe, ())]
            first, second = (seconds_until(command) for _ in range(2))
            print(f"{recipe}: {first:.1f} s, then {second:.1f} s", flush=True)


if __name__ == "__main__":
    main()
