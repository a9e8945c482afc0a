"""Narrow models of each family, compiled by XLA's GPU compiler and lowered for TPUs.

To add a model, list it in `NARROW`.
"""

import re

import jax
import jax.numpy as jnp
import pytest
from compiling import BATCH, compiled_for_gpus, needs_gpu_compiler, spread_activations
from detectors import TINY_DETR, TINY_MASK_RCNN, TINY_RETINANET, TINY_VARIANTS, TINY_YOLO
from rankers import MULTI_HOT, TINY_DLRM
from sequences import TINY_REFORMER
from support import CPU_DEVICES, TINY_VIT, visible_devices
from tiny_backbones import NARROW_TABLES, TINY_BACKBONES
from videos import TINY_VIDEO

from seedbed.devices.mesh import Layout
from seedbed.nn.ops.platform import targeting
from seedbed.resolve.experiment import load_config
from seedbed.task import TaskConfig
from seedbed.training.dispatch import TracedStep
from seedbed.training.plan import compile_for
from seedbed.training.step import TrainStep

_SMALL_IMAGES = ("task.image.size=32", "task.num_classes=10")
NARROW = {
    "ResNet": (
        *("resnet50_imagenet", *_SMALL_IMAGES, "task.backbone.blocks=[1]"),
        *("task.backbone.width=8", "task.backbone.block=bottleneck"),
    ),
    "Darknet": (
        *("darknet53_imagenet", *_SMALL_IMAGES),
        "task.backbone={type: darknet, blocks: [1], width: 8}",
    ),
    "ViT": (
        *("vit_b16_imagenet21k_heteroscedastic", *_SMALL_IMAGES, TINY_VIT),
        "task.heteroscedastic={factors: 2, samples: 6, chunk: 3}",
    ),
    **TINY_BACKBONES,
    **NARROW_TABLES,
    "RetinaNet": TINY_RETINANET,
    "Mask R-CNN": TINY_MASK_RCNN,
    "YOLO": TINY_YOLO,
    **TINY_VARIANTS,
    "DETR": TINY_DETR,
    "Reformer": ("quick_reformer", *TINY_REFORMER),
    "a decoder with LoRA": (
        *("quick_reformer", *TINY_REFORMER, "task.tokens.size=14", "task.lora.rank=2"),
        "task.model={type: decoder, width: 16, depth: 2, heads: 4, kv_heads: 2, mlp_width: 16}",
        "task.model.attention=[full]",
    ),
    "video": TINY_VIDEO,
    "DLRM": (*TINY_DLRM, "embeddings.optimizer=adagrad"),
    "multi-hot DCN": (*TINY_DLRM, *MULTI_HOT, "embeddings.optimizer=adam"),
}
SMOKE = ("ResNet", "DLRM")  # How scatters and pooling compile differs between releases of JAX.


def narrow(name):
    config, *overrides = NARROW[name]
    experiment = load_config(config, [*overrides, f"train.batch_size={BATCH}"])
    return experiment.replace(task=experiment.task.for_fake_data())


def test_every_built_in_task_is_listed():
    assert {narrow(name).task.type_name() for name in NARROW} >= set(TaskConfig.types)


@needs_gpu_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.smoke] if x in SMOKE else []) for x in NARROW]
)
def test_eight_h100s_keep_their_own_rows_and_scatter_in_parallel(name):
    experiment = narrow(name)
    assert experiment.train.deterministic
    program = compile_for(experiment, "h100:8").program()
    assert program.totals()["all-reduce"]["count"] > 0
    assert program.gathered_activations(BATCH) == []
    assert spread_activations(program) == []
    assert program.scatter_loops == []


@pytest.mark.slow
@pytest.mark.parametrize("name", NARROW)
def test_the_step_lowers_for_tpus(name):
    experiment = narrow(name)
    with visible_devices(CPU_DEVICES), targeting("tpu"):
        traced = TracedStep(TrainStep(experiment, Layout(experiment.mesh))).traced
        text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert f"mhlo.num_partitions = {CPU_DEVICES}" in text
    kernels = re.findall(r"custom_call @([\w.$]+)", text)
    assert not [x for x in kernels if re.match("_*cu|lapack|xla_ffi_python", x)]


@needs_gpu_compiler
@pytest.mark.smoke
def test_the_checks_find_a_gathered_batch():
    rows = jax.ShapeDtypeStruct((BATCH, 32), jnp.float32)
    own = compiled_for_gpus(lambda x: jnp.sin(x).sum(0), rows)
    assert (own.gathered_activations(BATCH), spread_activations(own)) == ([], [])
    # Every device needs all the rows, to compare its own with them.
    pairs = compiled_for_gpus(lambda x: jnp.sin(x @ x.T).sum(), rows)
    assert pairs.gathered_activations(BATCH)
    assert spread_activations(pairs)


@needs_gpu_compiler
@pytest.mark.smoke
def test_the_checks_find_a_serial_scatter():
    def histogram(ids, weights):
        return jnp.zeros(16).at[ids].add(weights)

    columns = [jax.ShapeDtypeStruct((800,), dtype) for dtype in (jnp.int32, jnp.float32)]
    assert compiled_for_gpus(histogram, *columns).scatter_loops == []
    serial = compiled_for_gpus(
        histogram, *columns, xla_disable_hlo_passes="scatter_determinism_expander"
    )
    assert [loop.trips for loop in serial.scatter_loops] == [100]
