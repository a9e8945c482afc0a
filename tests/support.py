"""What several test modules share."""

import contextlib
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import seedbed
from seedbed.checkpoints import open_store
from seedbed.devices.mesh import Layout
from seedbed.nn import Blueprint
from seedbed.seeding import key_data
from seedbed.storage import locate
from seedbed.training.dispatch import CompiledStep
from seedbed.training.step import StepInputs, TrainStep

TESTS = Path(__file__).parent
DOCS = TESTS.parent / "docs"
HUB = TESTS / "parity" / "reference" / "hub"
_CHILD_PATH = os.pathsep.join([str(TESTS), str(Path(seedbed.__file__).parents[1])])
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

TINY_VIT = "task.backbone={type: vit, width: 16, depth: 1, heads: 2, mlp_width: 16, patch: 4}"


def write_class_folders(root, count, colours=COLOURS):
    rng = np.random.default_rng(count)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = np.clip(rng.normal(colour, 25, (10, 12, 3)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def stepping(experiment, **params):
    """A state, with these parameters if any are given, and a function that takes one step."""
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    state, compiled = train_step.initial_state(experiment.seed), CompiledStep(train_step)
    state = state._replace(params=state.params | {k: np.float32(x) for k, x in params.items()})

    def step(state, batch, rate, number=0, ema_decay=0, embedding_rate=None):
        size = experiment.train.batch_size
        batch = {"valid": np.ones(size, bool), "id": np.arange(size)} | batch
        turn = StepInputs(number, rate, ema_decay, embedding_rate=embedding_rate or rate)
        state, (measured,) = compiled(state, [batch], key_data(0, ""), [turn])
        return state, measured

    return state, step


def blueprint_of(experiment):
    return Blueprint(experiment.task.build().build_model)


@contextlib.contextmanager
def taking_less_than(seconds):
    """Of this thread's own work: other threads, the garbage collector and waiting do not count."""
    gc.disable()
    started = time.thread_time()
    try:
        yield
    finally:
        gc.enable()
    assert time.thread_time() - started < seconds


def status(run):
    return json.loads((locate(run) / "status.json").read_text())


def saved_steps(run):
    return open_store(locate(run) / "checkpoints").steps()


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def has_logged(run, step):
    file = run / "metrics.jsonl"
    return file.exists() and f'{{"step": {step},' in file.read_text()


def reference(name):
    return json.loads((TESTS / "parity" / "reference" / f"{name}.json").read_text())


def logged(run, split=None):
    """The rows of metrics.jsonl, without what the wall clock decides."""
    rows = map(json.loads, (locate(run) / "metrics.jsonl").read_text().splitlines())
    timed = ("time", "examples_per_second", "flops_per_second", "input_wait")
    return [
        {key: value for key, value in row.items() if key not in timed}
        for row in rows
        if split in (None, row["split"])
    ]


def garden(*overrides, base="resnet_imagenet", **options):
    """The report for a Model Garden experiment with these overrides."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "params.yaml")).write_text("runtime: {}\n")
        return seedbed.import_config(file, *overrides, base=base, **options)


def approximately(rows, tolerance):
    def loose(x):
        if isinstance(x, dict):
            return {name: loose(value) for name, value in x.items()}
        return pytest.approx(x, rel=tolerance, abs=1e-6) if isinstance(x, float) else x

    return [loose(row) for row in rows]


def saved_bytes(run):
    arrays = open_store(locate(run) / "checkpoints").newest().arrays
    return {name: np.asarray(array).tobytes() for name, array in arrays.items()}


def start_cli(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": _CHILD_PATH} | options.pop("env", {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [sys.executable, "-m", "seedbed", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, text=True, **options)


def run_cli(*arguments, **options):
    with start_cli(*arguments, **options) as process:
        stdout, stderr = process.communicate(timeout=600)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def train_on_devices(count, runs):
    """Each run is the arguments of `seedbed.train`, then its keywords. They share one process."""
    script = (
        "import json, sys, seedbed\n"
        "for *arguments, options in json.load(sys.stdin): seedbed.train(*arguments, **options)"
    )
    environment = os.environ | {"PYTHONPATH": _CHILD_PATH, "JAX_NUM_CPU_DEVICES": str(count)}
    request = json.dumps(runs, default=str)
    subprocess.run(
        [sys.executable, "-c", script], input=request, env=environment, text=True, check=True
    )
