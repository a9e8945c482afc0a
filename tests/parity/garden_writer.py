"""Has Model Garden's own trainer write a checkpoint, for reference/garden_checkpoints.

`test_garden_checkpoints.py` converts every file in that folder, so a new model needs only a call
of `write_case`. Run such a script with NO_GCE_CHECK=true and TF_USE_LEGACY_KERAS=1, in an
environment that has tf-models-official 2.20.
"""

import math
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from official.core import base_trainer, exp_factory, task_factory, train_utils
from official.projects.yolo.common import registry_imports as yolo_imports  # noqa: F401
from official.vision import registry_imports  # noqa: F401
from packed_checkpoints import pack, probed, seeded

FOLDER = Path(__file__).parent / "reference/garden_checkpoints"
SOURCE = {"package": "tf-models-official", "version": "2.20.0", "tensorflow": tf.__version__}
LABELS = [1, 2]


class Seeder:
    """Gives variables values that `pack` need not store. `gain` scales the kernels' variance."""

    def __init__(self, gain):
        self.gain, self.recipes, self.seeds = gain, [], {}

    def fill(self, variable, kind=None, seed=None):
        seed = self.seeds[variable.ref()] = seed or len(self.recipes) + 1
        self.recipes.append((seed, tuple(variable.shape), kind or self.kind_of(variable)))
        variable.assign(seeded(*self.recipes[-1]))

    def fill_average(self, average, variable):
        """It is near the weights, so that the gain suits it too."""
        kind = self.kind_of(variable)
        near = f"wider {kind}" if isinstance(kind, str) else 1.05 * kind
        self.fill(average, near, self.seeds[variable.ref()])

    def kind_of(self, variable):
        if "gamma" in variable.name or "variance" in variable.name:
            return "scale"
        if "depthwise_kernel" in variable.name:
            return self.gain / math.prod(variable.shape[:2])
        return self.gain / math.prod(variable.shape[:-1]) if "kernel" in variable.name else "offset"


def save(name, checkpoint, step, params, recipes, about):
    """Saves as Model Garden's training loop does, and packs the folder."""
    with tempfile.TemporaryDirectory() as folder:
        tf.train.CheckpointManager(checkpoint, folder, 1).save(checkpoint_number=step)
        train_utils.serialize_config(params, folder)
        Path(folder, "checkpoint").unlink()  # It holds the folder's path.
        about = {"source": SOURCE, "step": step, **about}
        pack(folder, recipes, about, FOLDER / f"{name}.json.xz")


def outputs_of(model, inputs):
    """The outputs by name, with those of a pyramid's levels in the order of their anchors."""

    def by_anchor(levels):
        ordered = [levels[level] for level in sorted(levels, key=int)]
        return np.concatenate([np.reshape(x, (len(inputs), -1)) for x in ordered], 1)

    kind = type(model).__name__
    sizes = tf.constant([inputs.shape[1:3]] * len(inputs), tf.float32)
    if kind == "RetinaNetModel":
        found = model(inputs, image_shape=sizes, training=False)
        return {"logits": by_anchor(found["cls_outputs"]), "codes": by_anchor(found["box_outputs"])}
    if kind == "MaskRCNNModel":
        found = model(inputs, image_shape=sizes, training=False)
        outputs = {"scores": found["detection_scores"], "classes": found["detection_classes"] - 1}
        outputs["boxes"] = found["detection_boxes"] / max(inputs.shape[1:3])
        return outputs | ({"masks": found["detection_masks"]} if "detection_masks" in found else {})
    if kind == "Yolo":
        return {"logits": by_anchor(model(inputs, training=False)["raw_output"])}
    return {"logits": model({"image": inputs} if inputs.ndim == 5 else inputs, training=False)}


def write_case(
    name, experiment, changes, *, overrides=(), gain=None, trains=False, steps=0, optimizer=None
):
    """Writes one checkpoint with its params.yaml, and what the model computes from it.

    `changes` override the experiment's config, and `overrides` are for `seedbed convert`. `gain`
    scales the kernels' variance, and is by default searched for. A classifier that `trains` takes
    three steps after the checkpoint, and `steps` before it. `optimizer` replaces the task's own.
    """
    tf_keras.backend.clear_session()
    params = exp_factory.get_exp_config(experiment)
    params.override(changes)
    task = task_factory.get_task(params.task)
    model = task.build_model()
    config = params.trainer.optimizer_config
    optimizer = optimizer(config) if optimizer else task.create_optimizer(config, params.runtime)
    shape = getattr(params.task.model, "input_size", None) or params.task.train_data.feature_shape
    inputs = seeded(0, (len(LABELS), *shape), 1.0)
    outputs_of(model, inputs)  # Some layers make their variables in the first call.
    seeder = _seeded_model(model, gain or _gain_for(model, inputs))
    trainer = base_trainer.Trainer(params, task, model, optimizer, train=False, evaluate=False)

    def train_step():
        trainer.global_step.assign_add(1)
        return float(task.train_step((inputs, tf.constant(LABELS)), model, optimizer)["loss"])

    for _ in range(steps):
        train_step()
    if not steps:
        _invent_history(trainer, seeder)
    step = int(trainer.global_step)
    about = {"overrides": list(overrides), "shape": inputs.shape, "labels": LABELS}
    about["outputs"] = _evaluated(trainer, inputs)
    if trains:
        with tempfile.TemporaryDirectory() as folder:
            before = trainer.checkpoint.write(f"{folder}/before")
            about["losses"] = [train_step() for _ in range(3)]
            about["outputs_after"] = _evaluated(trainer, inputs)
            trainer.checkpoint.read(before).assert_consumed()
    save(name, trainer.checkpoint, step, params, seeder.recipes, about)
    for output, values in about["outputs"].items():
        largest, spread = np.abs(values).max(), np.abs(np.subtract(*values)).max()
        print(f"{name}: {output} reach {largest:.3g}, and differ between inputs by {spread:.3g}")


def _seeded_model(model, gain):
    seeder = Seeder(gain)
    for variable in model.variables:
        seeder.fill(variable)
    return seeder


def _gain_for(model, inputs):
    """The gain at which the input neither fades nor grows, so that every layer shows at the end."""
    low, high = 0.25, 4.0
    for _ in range(7):
        gain = math.sqrt(low * high)
        _seeded_model(model, gain)
        first, second = probed(next(iter(outputs_of(model, inputs).values())))
        low, high = (low, gain) if np.abs(first - second).max() > 0.03 else (gain, high)
    return high


def _invent_history(trainer, seeder):
    """Gives the optimizer a step count, slots and averages, without the cost of training."""
    optimizer, variables = trainer.optimizer, trainer.model.trainable_variables
    inner = getattr(optimizer, "_optimizer", optimizer)
    inner._create_all_weights(variables)
    for variable in variables:
        for slot in inner.get_slot_names():
            seeder.fill(inner.get_slot(variable, slot), "slot")
    for variable in getattr(optimizer, "_model_weights", ()):
        seeder.fill_average(optimizer.get_slot(variable, "average"), variable)
    trainer.global_step.assign(7)
    inner.iterations.assign(7)


def _evaluated(trainer, inputs):
    """Upstream evaluates the averages. Its `swap_weights` would round them, so this assigns."""
    optimizer = getattr(trainer.optimizer, "inner_optimizer", trainer.optimizer)
    variables = getattr(optimizer, "_model_weights", ())
    raw = [variable.numpy() for variable in variables]
    for variable in variables:
        variable.assign(optimizer.get_slot(variable, "average"))
    outputs = outputs_of(trainer.model, inputs)
    for variable, value in zip(variables, raw, strict=True):
        variable.assign(value)
    return {name: probed(x).round(7).tolist() for name, x in outputs.items()}
