"""Seedbed's side: its recipes, in float32, at each case's shape."""

import os
import tempfile
from pathlib import Path

import jax
import numpy as np

import seedbed
from seedbed.data.loader import Loader, mark_rows
from seedbed.devices import runtime
from seedbed.devices.mesh import Layout
from seedbed.resolve.experiment import load_config, resolve
from seedbed.seeding import key_data
from seedbed.training.dispatch import CompiledStep
from seedbed.training.job import fill_in_from_data
from seedbed.training.step import StepInputs, TrainStep

_AS_GARDEN = ("task.backbone.padding=same", "task.backbone.shortcut=strided", "ema=null")
_WITH_ADAMW = ("resnet50_imagenet", "ema=null", "optimizer={type: adamw}")
_REFORMER = ("width=256", "mlp_width=1024", "depth=2", "heads=4", "positions={type: axial}")
_LSH = "{type: lsh, chunk: 64, rounds: 2, key_width: 64}"
RECIPES = {
    "resnet50": ("resnet50_imagenet", "ema=null"),
    "resnet50_garden": ("resnet50_imagenet", *_AS_GARDEN, "task.num_classes=1001"),
    "darknet53": ("darknet53_imagenet",),
    "retinanet": ("retinanet_resnetfpn_coco", "init.weights=null"),
    "maskrcnn": ("maskrcnn_resnetfpn_coco", "init.weights=null"),
    "vit": (*_WITH_ADAMW, "task.backbone={type: vit, size: S, activation: exact_gelu}"),
    "convnext": (*_WITH_ADAMW, "task.backbone={type: convnext}"),
    "efficientnet": (*_WITH_ADAMW, "task.backbone={type: efficientnet, model: b0}"),
    "gpt2": ("finetune_lm", "init.weights=null", "task.model.depth=12"),
    "resnet3d": ("video_classification_kinetics600",),
    "reformer": (
        *("reformer_imagenet64", f"task.model.attention=[{_LSH}]", "task.model.dropout=0"),
        *(f"task.model.{each}" for each in _REFORMER),
    ),
    "dlrm": ("dlrm_criteo_small",),
}


def train_step_for(model, batch, side=None, frames=None, tokens=None, rows=None):
    recipe, *settings = RECIPES[model]
    settings += [f"train.batch_size={batch}", "train.precision=float32"]
    settings += [f"task.image.size={side}"] if side else []
    settings += [f"task.clip.frames={frames}"] if frames else []
    settings += [f"task.tokens={{type: ids, length: {tokens}}}"] if tokens else []
    settings += [f"task.table_rows={[rows // 26] * 26}"] if rows else []
    runtime.configure()
    experiment = load_config(recipe, settings)
    experiment = experiment.replace(task=experiment.task.for_fake_data())
    return TrainStep(experiment, Layout(experiment.mesh))


def stepper(train_step, compiled):
    state, rng = train_step.initial_state(0), np.random.default_rng(0)
    task, size = train_step.task, train_step.config.batch_size
    examples = [task.fake_example(rng) for _ in range(size)]
    batch = {name: np.stack([x[name] for x in examples]) for name in examples[0]}
    batch = task.finish_batch(mark_rows(batch, np.arange(size), np.ones(size, bool)), True)

    def take():
        nonlocal state
        state, _ = compiled(
            state, [batch], key_data(0, ""), [StepInputs(0, 1e-4, embedding_rate=0.1)]
        )
        jax.block_until_ready(state)

    return take


def step(turns, **shape):
    train_step = train_step_for(**shape)
    parameters = sum(x.size for x in train_step.trained_shapes.values())
    compiled = CompiledStep(train_step)
    turns.take(stepper(train_step, compiled), parameters=parameters, flops=compiled.flops)


def matmul(turns):
    runtime.configure()
    product, x = jax.jit(lambda a, b: a @ b), jax.numpy.ones((2048, 2048))
    turns.take(lambda: product(x, x).block_until_ready(), flops=2 * 2048**3)


def jpeg(turns, batch, side):
    runtime.configure()
    settings = [
        f"task.image.size={side}",
        "task.augment=[random_resized_crop, flip]",
        "data.holdout=0",
    ]
    experiment, splits = resolve("resnet50_imagenet", settings, os.environ["BENCH_JPEGS"])
    task, source = fill_in_from_data(experiment, splits).task.build(), splits["train"]
    loader = Loader(source, task, 0, batch)

    def epoch():
        with loader.training(range(len(source) // batch)) as batches:
            for _ in batches:
                pass

    turns.take(epoch)


def generate(turns, name, prompt, tokens):
    run = seedbed.load(f"hf:{name}")
    turns.take(lambda: run.sample(prompt, length=tokens, temperature=0, ignore_end=True))


def predict(turns, name, calls):
    run = seedbed.load(f"hf:{name}")
    files = sorted(Path(os.environ["BENCH_JPEGS"]).rglob("*.jpg"))[:calls]
    turns.take(lambda: [run.predict(file) for file in files])


def loop(turns, steps):
    def on_step(report):
        if report.step % steps == 1:
            turns.pass_on()

    with tempfile.TemporaryDirectory() as out:
        seedbed.train("quick_resnet", data=os.environ["BENCH_PHOTOS"], out=out, on_step=on_step)


def bare_steps(turns, steps):
    runtime.configure()
    experiment = fill_in_from_data(*resolve("quick_resnet", [], os.environ["BENCH_PHOTOS"]))
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    take = stepper(train_step, CompiledStep(train_step))
    turns.take(lambda: [take() for _ in range(steps)])
