"""Whole detectors, imported from the configs that Model Garden built its own from."""

import json
import re

import jax
import numpy as np
import pytest
from parity.shaped_weights import shaped_weights
from support import blueprint_of, garden, reference

from seedbed.backbones.spinenet import SpineNetConfig
from seedbed.nn import Blueprint, Mode
from seedbed.tasks.detection.preparation import Placement

STORED = reference("garden_detectors")
BASES = [name for name in STORED if name.endswith("_coco")]
IMAGES = np.random.default_rng(0).normal(size=(2, 128, 128, 3)).astype(np.float32)


def imported(base, *overrides):
    changes = f"task.model={json.dumps(STORED[base]['changes'])}"
    experiment = garden(changes, "task.losses.l2_weight_decay=1", *overrides, base=base).experiment
    backbone = experiment.task.backbone
    if isinstance(backbone, SpineNetConfig):
        backbone = backbone.replace(width_scale=0.125, output_width=8, stochastic_depth=0)
    return experiment.replace(task=experiment.task.replace(backbone=backbone))


def outputs_of(experiment, training):
    blueprint, task = blueprint_of(experiment), experiment.task.build()
    params, buffers = (
        {path: shaped_weights(path.rpartition("/")[2], x.shape) for path, x in shapes.items()}
        for shapes in (blueprint.param_shapes, blueprint.buffer_shapes)
    )
    mean, deviation = 255 * np.float32([experiment.task.image.mean, experiment.task.image.std])
    batch = {name: np.stack([x, x]) for name, x in task.blank_example().items()}
    batch["image"] = IMAGES * deviation + mean

    @jax.jit
    def forward(params, buffers, batch):
        mode = Mode(training, jax.random.key(0), np.arange(2))
        outputs = task.forward(blueprint.assemble(params, buffers), batch, mode)
        return outputs if hasattr(outputs, "logits") else task.predictions(outputs, batch)

    return forward(params, buffers, batch)


@pytest.mark.parametrize(
    ("base", "training"),
    [
        ("retinanet_resnetfpn_coco", False),
        pytest.param("retinanet_resnetfpn_coco", True, marks=pytest.mark.slow),
        pytest.param("retinanet_spinenet_coco", False, marks=pytest.mark.slow),
    ],
)
def test_retinanets_outputs(base, training):
    experiment, expected = imported(base), STORED[base]["training" if training else "evaluation"]
    outputs = outputs_of(experiment, training)
    for ours, theirs in zip(outputs, ("cls_outputs", "box_outputs"), strict=True):
        # In training the top levels normalise two or eight values, which magnifies rounding.
        for level, span in list(experiment.task.spans().items())[: 3 if training else None]:
            found = ours[:, span][:, :2].reshape(2, -1)
            np.testing.assert_allclose(found, expected[theirs][str(level)], rtol=1e-3, atol=1e-3)


def test_mask_rcnns_detections():
    expected = STORED[base := "maskrcnn_resnetfpn_coco"]
    found = outputs_of(imported(base), False)
    assert (found["classes"] + 1).tolist() == expected["classes"]
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-4)
    np.testing.assert_allclose(found["boxes"], expected["boxes"], atol=1e-2)
    np.testing.assert_allclose(found["masks"] / 255, expected["masks"], atol=0.003)


@pytest.mark.parametrize("base", BASES)
def test_the_l2_loss_and_patterns_over_keras_names_select_the_same_tensors(base):
    patterns = ["batch_norm", "-bn", "lateral", "post_hoc.*bias", "scores", "classnet", "rpn-conv"]
    optimizer = {"type": "lars", "lars": {"exclude_from_layer_adaptation": patterns}}
    experiment = imported(base, f"trainer.optimizer_config.optimizer={json.dumps(optimizer)}")
    shapes = blueprint_of(experiment).param_shapes
    kernels = [shaped_weights("kernel", x.shape) for k, x in shapes.items() if k.endswith("kernel")]
    assert sum((x**2).sum() for x in kernels) / 2 == pytest.approx(STORED[base]["l2"], 1e-4)
    ours = [x for x in shapes if re.fullmatch("|".join(experiment.optimizer.unadapted), x)]
    assert len(ours) == sum(bool(re.search("|".join(patterns), x)) for x in STORED[base]["names"])


@pytest.mark.parametrize(("depth", "size"), STORED["spinenet_sizes"].items())
def test_spinenets_sizes(depth, size):
    blueprint = Blueprint(lambda rngs: SpineNetConfig(depth=int(depth)).build(3, rngs))
    assert sum(x.size for x in blueprint.param_shapes.values()) == size


def test_a_true_mask_is_cut_to_its_box():
    mask = (np.random.default_rng(1).random((30, 50)) < 0.5).astype(np.uint8)
    placed = Placement.fitting((30, 50), (64, 64))
    (box,) = placed.boxes(np.array([[3.0, 10, 24, 45]]))
    np.testing.assert_allclose(box, STORED["true_mask"]["box"], atol=1e-4)
    np.testing.assert_allclose(
        placed.mask(mask, box, 6) / 255, STORED["true_mask"]["mask"], atol=0.003
    )
