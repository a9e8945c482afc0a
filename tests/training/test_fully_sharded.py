"""Steps in which blocks gather their own weights, against the same steps on one device."""

import jax
import numpy as np
import pytest
from sequences import TINY_REFORMER
from support import TINY, stepping, visible_devices

from seedbed.devices.mesh import Layout
from seedbed.resolve.experiment import load_config
from seedbed.training.dispatch import CompiledStep
from seedbed.training.step import TrainStep

pytestmark = pytest.mark.slow

RESNET = ("digits", *TINY, "task.num_classes=3")
TRANSFORMER = (
    *("quick_reformer", TINY_REFORMER[0]),
    "task.model={type: transformer, width: 16, depth: 2, heads: 2, mlp_width: 16}",
)


def experiment_of(config, *overrides):
    experiment = load_config(config, [*overrides, "train.batch_size=8", "optimizer=sgd"])
    return experiment.replace(task=experiment.task.for_fake_data())


def after_one_step(experiment):
    task, rng = experiment.task.build(), np.random.default_rng(0)
    examples = [task.fake_example(rng) for _ in range(8)]
    batch = jax.tree.map(lambda *rows: np.stack(rows), *examples)
    state, step = stepping(experiment)
    state, _ = step(state, batch, 0.5)
    return state.params | state.buffers


@pytest.mark.parametrize(
    "settings",
    [(*RESNET, "train.remat=true"), (*TRANSFORMER, "train.microbatches=2")],
    ids=["recomputed blocks", "looped blocks"],
)
def test_a_two_by_two_mesh_takes_the_same_step(settings):
    expected = after_one_step(experiment_of(*settings))
    with visible_devices(4):
        found = after_one_step(experiment_of(*settings, "mesh={model: 2, fully_sharded: true}"))
    for path, x in expected.items():
        np.testing.assert_allclose(found[path], x, atol=1e-5, err_msg=path)


def test_a_recomputed_block_does_not_exchange_its_statistics_again():
    def pooled_sums(*overrides):
        experiment = experiment_of(*RESNET, *overrides)
        with visible_devices(2):
            step = CompiledStep(TrainStep(experiment, Layout(experiment.mesh)), will_run=False)
        return sum(x.dtype == "f64" for each in step.program().collectives for x in each.results)

    assert pooled_sums("train.remat=true") == pooled_sums() > 0
