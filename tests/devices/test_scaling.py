"""What steps exchange and store on many GPUs, by the word of XLA's GPU compiler."""

import jax
import numpy as np
import pytest
from compiling import needs_gpu_compiler
from detectors import TINY_MASK_RCNN, TINY_RETINANET, TINY_YOLO
from sequences import TINY_REFORMER

from seedbed.devices import runtime
from seedbed.devices.chips import Machine
from seedbed.devices.program import Program
from seedbed.inference.network import batch_shapes
from seedbed.resolve.experiment import load_config
from seedbed.training.plan import compile_for, planning
from seedbed.training.step import TrainStep

pytestmark = [needs_gpu_compiler, pytest.mark.slow]

_BLOCKS = "width: 512, depth: 6, heads: 2, mlp_width: 2048"
_LANGUAGE_MODEL = ("quick_reformer", TINY_REFORMER[0])
DEEP = {
    "ViT": ("digits", f"task.backbone={{type: vit, patch: 4, {_BLOCKS}}}"),
    "looped": (*_LANGUAGE_MODEL, f"task.model={{type: transformer, {_BLOCKS}}}"),
}


def experiment_of(config, *overrides):
    experiment = load_config(config, overrides)
    return experiment.replace(task=experiment.task.for_fake_data())


def test_dlrm_on_256_gpus_moves_at_most_25_megabytes():
    totals = compile_for(load_config("dlrm_criteo"), "h100:256").program().totals()
    assert set(totals) == {"all-reduce", "all-to-all"}
    assert sum(kind["bytes"] for kind in totals.values()) <= 25e6


@pytest.mark.parametrize("name", DEEP)
def test_fully_sharded_weights_are_never_all_whole(name):
    experiment = experiment_of(*DEEP[name], "train.batch_size=8", "mesh.fully_sharded=true")
    step = compile_for(experiment, "h100:8")
    memory, totals = step.memory(), step.program().totals()
    whole = 8 * memory["weights"]
    assert memory["scratch"] < whole
    assert totals["all-gather"]["bytes"] == pytest.approx(2 * whole, rel=0.05)  # Once each way.
    assert totals["reduce-scatter"]["bytes"] == pytest.approx(memory["weights"], rel=0.05)
    assert totals["all-reduce"]["bytes"] < whole / 100


@pytest.mark.parametrize(
    "settings", [TINY_RETINANET, TINY_MASK_RCNN, TINY_YOLO], ids=["RetinaNet", "Mask R-CNN", "YOLO"]
)
def test_a_detector_predicts_with_no_exchange_and_no_loop_over_boxes(settings):
    experiment = experiment_of(*settings)
    with planning(experiment, Machine.parse("h100:8")) as layout, runtime.without_caching():
        step = TrainStep(experiment, layout)
        batch = batch_shapes(step.task, 16, layout.rows, training=False)
        key = jax.ShapeDtypeStruct((2,), np.uint32)
        lowered = step.network.predict_step.lower(step.state_shapes.averaged(), batch, key)
        program = Program(lowered.compile().as_text())
    assert (program.collectives, program.longest_loop) == ([], 0)
