"""What several test modules share."""

import contextlib
import gc
import io
import json
import logging
import lzma
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from PIL import Image

import seedbed
from seedbed.checkpoints import open_store
from seedbed.cli import main
from seedbed.config.imports import fallback_folders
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
CPU_DEVICES = 4
"""The test process has this many. A test sees one, unless it uses `visible_devices`."""
_all_devices = jax.devices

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
    file = TESTS / "parity" / "reference" / f"{name}.json"
    packed = file.with_suffix(".json.xz")
    return json.loads(lzma.decompress(packed.read_bytes()) if packed.exists() else file.read_text())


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


def run_cli_process(*arguments, **options):
    """Runs a command in a new interpreter, which costs seconds. Prefer `run_cli`."""
    with start_cli(*arguments, **options) as process:
        stdout, stderr = process.communicate(timeout=600)
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def run_cli(*arguments, cwd=".", env=None):
    """Runs a command in this process, and returns what `subprocess.run` would.

    A command with `env` gets a process of its own, because libraries read their variables on
    import. So does one with `--processes`, whose workers write to the real standard streams.
    """
    if env or "--processes" in arguments:
        return run_cli_process(*arguments, cwd=cwd, env=env or {})
    stdout, stderr = io.StringIO(), io.StringIO()
    code = 0
    with (
        contextlib.chdir(cwd),
        _restoring_imports(),
        restoring_logging(),
        # This process goes on after the command, and must keep its signals.
        mock.patch("seedbed.cli.commands.expect_exit_after_training"),
        warnings.catch_warnings(),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        mock.patch.object(sys, "argv", ["seedbed", *map(str, arguments)]),
        mock.patch.object(sys, "excepthook", sys.excepthook),  # Typer replaces it.
    ):
        warnings.showwarning = _print_warning
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    assert "Traceback" not in stderr.getvalue(), stderr.getvalue()
    return subprocess.CompletedProcess(arguments, code, stdout.getvalue(), stderr.getvalue())


def _print_warning(message, category, filename, lineno, file=None, line=None):
    """Shows the warnings that a user would see, which pytest would otherwise keep to itself."""
    if not issubclass(category, DeprecationWarning | PendingDeprecationWarning | ResourceWarning):
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno, line))


@contextlib.contextmanager
def restoring_logging():
    """Undoes the command line's changes to Seedbed's logger."""
    logger = logging.getLogger("seedbed")
    handlers, propagate, level = logger.handlers[:], logger.propagate, logger.level
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


@contextlib.contextmanager
def _restoring_imports():
    """Forgets the working directory, and the user's modules that a command imported from it."""
    path, folders, modules = sys.path[:], fallback_folders[:], set(sys.modules)
    try:
        yield
    finally:
        added_folders = set(sys.path) - set(path)
        for name in set(sys.modules) - modules:
            file = getattr(sys.modules[name], "__file__", None) or ""
            stem = name.partition(".")[0]
            if any(file.startswith(os.path.join(folder, stem)) for folder in added_folders):
                del sys.modules[name]
        sys.path[:], fallback_folders[:] = path, folders


@contextlib.contextmanager
def visible_devices(count):
    """Shows the code in the block only the first `count` of this process's CPU devices."""
    assert count <= CPU_DEVICES

    def devices(*args, **kwargs):
        return _all_devices()[:count]

    def device_count(*args, **kwargs):
        return count

    with mock.patch.multiple(
        jax,
        devices=devices,
        local_devices=devices,
        device_count=device_count,
        local_device_count=device_count,
    ):
        yield
