"""Seedbed's side: runs that are killed and resumed, the bare step and the full loop."""

import hashlib
import os
import signal
import time
from pathlib import Path

import jax
import numpy as np
from PIL import Image

import seedbed
from gpu.cases import FAMILIES
from gpu.timing import seconds_per_step
from seedbed.checkpoints import open_store
from seedbed.data.loader import Loader
from seedbed.devices import runtime
from seedbed.devices.mesh import Layout
from seedbed.resolve.experiment import load_config, resolve
from seedbed.seeding import key_data
from seedbed.training.dispatch import CompiledStep
from seedbed.training.job import fill_in_from_data
from seedbed.training.step import StepInputs, TrainStep

STEPS, SAVE_EVERY = 16, 4
_NO_EVALUATION = ("eval.sets={}", "checkpoint.best=null")
_STEADY_RATE = "schedule={type: constant, learning_rate: 0.001}"
_PHOTOS, _CLASSES = 1024, 8


def device():
    """Returns the platform and the name of the first device."""
    runtime.configure()
    return jax.default_backend(), jax.devices()[0].device_kind


def family_settings(family, batch_size):
    recipe, *settings = FAMILIES[family]
    length = (f"train.steps={STEPS}", f"checkpoint.every={SAVE_EVERY}")
    return (
        recipe,
        "init.weights=null",
        f"train.batch_size={batch_size}",
        *settings,
        *length,
        *_NO_EVALUATION,
        _STEADY_RATE,
    )


def train(family, is_tiny, out, dies):
    """Trains or resumes, and returns the first step taken and a hash of the final state.

    With `dies`, the process is killed between two steps once it has a checkpoint.
    """
    store, steps = open_store(Path(out, "checkpoints")), []

    def on_step(report):
        steps.append(report.step)
        if dies and report.step > SAVE_EVERY:
            time.sleep(0.5)  # The save runs in the background.
            if store.steps():
                os.kill(os.getpid(), signal.SIGKILL)

    settings = family_settings(family, batch_size=2 if is_tiny else 16)
    seedbed.train(*settings, out=out, fake_data=True, on_step=on_step)
    digest = hashlib.sha256()
    for name, array in sorted(store.newest().arrays.items()):
        digest.update(name.encode() + np.asarray(array).tobytes())
    return {"first_step": steps[0] if steps else None, "state": digest.hexdigest()}


def timed_settings(model, shape):
    """Returns a recipe and the overrides that make it the same model as PyTorch's."""
    common = (f"train.batch_size={shape['batch']}", "train.precision=bfloat16")
    if model == "dlrm":
        return "dlrm_criteo", *common, f"task.table_rows={[shape['rows']] * 26}"
    common += (f"task.image.size={shape['side']}", "ema=null")
    if model == "resnet":
        sizes = [f"task.backbone.{key}={shape[key]}" for key in ("blocks", "width")]
        return "resnet50_imagenet", *common, *sizes, "task.backbone.block=bottleneck"
    sizes = ", ".join(f"{key}: {shape[key]}" for key in ("depth", "width", "heads"))
    backbone = f"{{type: vit, {sizes}, mlp_width: {4 * shape['width']}, activation: exact_gelu}}"
    return "resnet50_imagenet", *common, "optimizer={type: adamw}", f"task.backbone={backbone}"


def time_step(model, shape, steps, deterministic):
    """Returns the seconds of a train step on a batch that is on the device already."""
    runtime.configure()
    recipe, *settings = timed_settings(model, shape)
    settings.append(f"train.deterministic={deterministic}")
    experiment, splits = resolve(load_config(recipe, settings), [], None, True)
    experiment = fill_in_from_data(experiment, splits)
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    compiled, state = CompiledStep(train_step), train_step.initial_state(0)
    with Loader(splits["train"], train_step.task, 0, shape["batch"]).training(range(1)) as batches:
        placed = [jax.device_put(compiled.place(next(batches)[0]))]
    key, inputs = key_data(0, "benchmark"), [StepInputs(0, 1e-4, embedding_rate=0.1)]

    def step():
        nonlocal state
        state, _ = compiled.launch(state, placed, key, inputs)

    return seconds_per_step(step, lambda: jax.block_until_ready(state), steps)


def time_loop(shape, steps, folder):
    """Returns the seconds of a ResNet's step in `seedbed.train`, reading JPEG files."""
    photos = Path(folder, "photos")
    _write_photos(photos, min(_PHOTOS, 8 * shape["batch"]), shape["side"])
    warm_up, times = max(steps // 4, 2), {}
    seedbed.train(
        *timed_settings("resnet", shape),
        *(f"train.steps={warm_up + steps}", _STEADY_RATE),
        *("checkpoint.every=null", "data.holdout=0", *_NO_EVALUATION),
        data=photos,
        out=Path(folder, "loop"),
        on_step=lambda report: times.setdefault(report.step, time.perf_counter()),
    )
    return (times[warm_up + steps] - times[warm_up]) / steps


def _write_photos(folder, count, side):
    """Writes smooth noise, at twice the model's size as ImageNet's photos roughly are."""
    rng = np.random.default_rng(0)
    for number in range(count):
        file = folder / f"class{number % _CLASSES}" / f"{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(256, size=(side // 2, side // 2, 3), dtype=np.uint8))
        coarse.resize((2 * side, 2 * side), Image.Resampling.BILINEAR).save(file, quality=85)
