"""Each key that the two seeds' ledgers call `mapped` is changed, and the run must change too."""

import collections
import functools
import re
import shutil
import subprocess
import sys

import jax
import pytest
from support import logged

import seedbed
from seedbed.data.loader import Loader
from seedbed.data.splits import Splits
from seedbed.devices.mesh import Layout
from seedbed.errors import DataError, UnsupportedError
from seedbed.seeding import key_data
from seedbed.training.dispatch import batch_shapes
from seedbed.training.job import fill_in_from_data
from seedbed.training.step import StepInputs, TrainStep

SHRUNK = [
    {
        "model.backbone.hidden_dim": 2,
        **{f"model.backbone.num_blocks_per_stage[{n}]": 1 for n in range(4)},
        "input.batcher.global_batch_size": 4,
    },
    {
        "task.model.backbone.darknet.width_scale": 0.0625,
        "task.model.backbone.darknet.max_level": 2,
        "task.model.input_size": [16, 16, 3],
        "task.train_data.global_batch_size": 4,
    },
]
OTHER_VALUES = {
    "activation": ("nn.silu", "relu"),
    "aug_policy": "randaug",
    "aug_type": "{type: randaug}",
    "block.klass": "axlearn.vision.resnet.BasicBlock",
    "backbone.type": "resnet",
    "color_jitter": 0.4,
    "depth_scale": 1.5,
    "distribution": "uniform",
    "downsample_op": "maxpool",
    "dropout_rate": 0.5,
    "ema": "{average_decay: 0.5}",
    "eval_dtype": "jax.numpy.float32",
    "fan": "fan_in",
    "init_checkpoint": "weights",
    "input_size": [8, 8, 3],
    "kernel_initializer": "zeros",
    "learning_rate.type": "constant",
    "loss_scale": 128,
    "mixed_precision_dtype": "float32",
    "mixup_and_cutmix": "{prob: 1}",
    "model_id": "cspdarknet53",
    "num_classes": 1002,
    "optimizer.type": "adam",
    "random_erasing": "{probability: 1}",
    "scale_by_path[0][0]": ".*bias",
    "split": "train[1:]",
    "train_dtype": "jax.numpy.float32",
    "warmup.type": "null",
}
NAMING_WHAT_IS_NOT_THERE = (
    "klass",
    "fn",
    "dataset_name",
    "input_key",
    "tfds_name",
    "tfds_data_dir",
)


class Behaviour:
    """What a run does, from the cheapest view to the dearest."""

    def __init__(self, experiment):
        self.splits = Splits(experiment.data)
        self.experiment = fill_in_from_data(experiment, self.splits)
        self.clock = self.experiment.clock()

    @functools.cached_property
    def loop(self):
        experiment, clock = self.experiment, self.clock
        steps = [
            *range(1, 9),
            12_511,
            *(n * 5 for n in (1251, 2000, 2502, 4000)),
            clock.total_steps - 1,
        ]
        return (
            clock.total_steps,
            [experiment.schedule.rate(n, clock) for n in (*steps, clock.total_steps * 2)],
            [experiment.checkpoint.is_due(n, clock) for n in steps],
            experiment.checkpoint.expired(steps, clock),
            [clock.is_due(experiment.log.every, n) for n in steps],
            [
                (clock.steps(x.every), x.batch_size, x.max_examples)
                for x in experiment.eval_sets().values()
            ],
            [
                experiment.recovery.divergence_in(loss, n, clock)
                for loss in (1e6, 2e6)
                for n in (0, 1)
            ],
            (experiment.recovery.max_retries, experiment.init.weights),
        )

    @functools.cached_property
    def batches(self):
        task, seed, size = (
            self.experiment.task.build(),
            self.experiment.seed,
            self.experiment.train.batch_size,
        )
        streams = [Loader(self.splits["train"], task, seed, size).training(range(1))]
        for each in self.experiment.eval_sets().values():
            streams.append(Loader(self.splits[each.split], task, seed, 1).evaluation())
        found = []
        for stream in streams:
            with stream as batches:
                found.append(next(batches).batch["image"].tobytes())
        return found

    @functools.cached_property
    def train_step(self):
        return TrainStep(self.experiment, Layout(self.experiment.mesh))

    @functools.cached_property
    def weights(self):
        return {path: x.tobytes() for path, x in self.train_step.blueprint.initial(0)[0].items()}

    @functools.cached_property
    def evaluation(self):
        weights = self.train_step.state_shapes.averaged()
        return str(jax.make_jaxpr(self.train_step.network.eval_step)(weights, *self._inputs))

    @functools.cached_property
    def step(self):
        return str(
            jax.make_jaxpr(self.train_step.step)(
                self.train_step.state_shapes, *self._inputs, StepInputs(0, 0.0)
            )
        )

    @property
    def _inputs(self):
        return batch_shapes(self.train_step.task, self.experiment.train.batch_size), key_data(0, "")


def other_value(key, value, number):
    for ending, other in OTHER_VALUES.items():
        if key.endswith(ending):
            return other[number] if isinstance(other, tuple) else other
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return value * 2 if "scale" in key and value else value / 2 or 0.25
    return f"{value}x" if isinstance(value, str) else (value or 0) + 1


@pytest.mark.parametrize("number", [0, 1])
def test_every_mapped_key_changes_the_run(number, seeds, shared, tmp_path, monkeypatch):
    data = shared / "reference/model_garden/files/tfds_tfrecord"
    shutil.copytree(data, tmp_path / "tensorflow_datasets", copy_function=shutil.copyfile)
    monkeypatch.setenv("HOME", str(tmp_path))

    def imported(changes):
        return seedbed.import_config(
            seeds[number], *(f"{k}={x}" for k, x in (SHRUNK[number] | changes).items())
        )

    # What upstream repeats for each layer or each input is one setting here, and changes together.
    groups = collections.defaultdict(dict)
    for finding in seedbed.import_config(seeds[number]).findings:
        if finding.status == "mapped":
            value = SHRUNK[number].get(finding.key, finding.value)
            is_shared = re.search(r"norm\.|activation|image_size|eval_dtype", finding.key)
            group = finding.key.rpartition(".")[2] if is_shared else finding.key
            groups[group][finding.key] = other_value(finding.key, value, number)
    assert len(groups) > 50

    before, unchanged = Behaviour(imported({}).experiment), []
    views = ("loop", "batches", "weights", "step", "evaluation")
    for group, changes in groups.items():
        if group.endswith(NAMING_WHAT_IS_NOT_THERE) and not group.endswith("block.klass"):
            with pytest.raises((UnsupportedError, DataError)):
                Behaviour(imported(changes).experiment).batches  # noqa: B018
            continue
        after = Behaviour(imported(changes).experiment)
        if all(getattr(after, view) == getattr(before, view) for view in views):
            unchanged.append(changes)
    assert not unchanged
    again = Behaviour(imported({}).experiment)
    assert all(getattr(again, view) == getattr(before, view) for view in views)


@pytest.mark.parametrize("number", [0, 1])
def test_the_seeds_train_and_evaluate_on_a_tfds_folder(number, seeds, shared, tmp_path):
    """Shrunk. `benchmarks/imports.py` runs them at full size."""
    data = shared / "reference/model_garden/files/tfds_array_record"
    settings = [f"{key}={value}" for key, value in SHRUNK[number].items()]
    run = seedbed.train(
        seeds[number], *settings, "eval.batch_size=4", data=data, stop_at=2, out=tmp_path
    )
    expected = [("eval_train", 12)] * (1 - number) + [("validation", 5)]
    assert [(each["split"], each["examples"]) for each in run.evaluate()] == expected
    assert (len(run.labels), run.config.task.num_classes) == (1000, 1000 + number)


@pytest.mark.slow
def test_a_dump_of_each_seed_means_the_same_in_another_process(seeds, tmp_path):
    """One of them also trains. `n_layers` is a gin macro."""
    small = [f"{key}={value}" for key, value in SHRUNK[1].items()]
    small.append("task.model.backbone.darknet.max_level=1")
    on_nothing = ("data.train={type: fake, examples: 8}", "eval.sets={}", "train.precision=float32")
    overrides = {
        0: ["model.backbone.hidden_dim=2", "seed=7"],
        1: [*small, "seed=7", *on_nothing],
        3: ["n_layers=5", "seed=7"],
    }
    dumps = {n: seedbed.show(seeds[n], *settings) for n, settings in overrides.items()}
    for number, text in dumps.items():
        (tmp_path / f"{number}.yaml").write_text(text)
    script = (
        "import seedbed\n"
        "for n in '013': print(seedbed.show(f'{n}.yaml'), end='')\n"
        "seedbed.train('1.yaml', out='there', stop_at=1)"
    )
    here = seedbed.train(seeds[1], *overrides[1], out=tmp_path / "here", stop_at=1).path
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "".join(dumps.values())
    assert (printed.count("\nseed: 7\n"), "depth: 5\n" in dumps[3]) == (3, True)
    assert logged(tmp_path / "there")[0]["loss"] == logged(here)[0]["loss"] > 0
