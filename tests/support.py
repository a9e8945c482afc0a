"""What several test modules share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from seedbed.checkpoints import CheckpointStore

TESTS = Path(__file__).parent
COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}

TINY = (
    "task.backbone.blocks=[1]",
    "task.backbone.width=4",
    "train.steps=12",
    "train.batch_size=4",
    "log.every=1",
    "eval.every=null",
    "checkpoint.every=null",
)
"""Overrides that make `digits` train in a second."""


def write_class_folders(root, count, colours=COLOURS):
    rng = np.random.default_rng(count)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = np.clip(rng.normal(colour, 25, (10, 12, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def reference(name):
    return json.loads((TESTS / "parity" / "reference" / f"{name}.json").read_text())


def logged(run, split=None):
    """The rows of metrics.jsonl, without what the wall clock decides."""
    rows = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    timed = ("time", "examples_per_second")
    return [
        {key: value for key, value in row.items() if key not in timed}
        for row in rows
        if split in (None, row["split"])
    ]


def saved_bytes(run):
    arrays = CheckpointStore(Path(run) / "checkpoints").newest().arrays
    return {name: array.tobytes() for name, array in arrays.items()}


def start_cli(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(TESTS)} | options.pop("env", {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [sys.executable, "-m", "seedbed", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, **options)


def run_cli(*arguments, **options):
    with start_cli(*arguments, **options) as process:
        stdout, stderr = process.communicate(timeout=600)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
