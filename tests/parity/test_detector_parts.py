"""Separable heads, NAS-FPN, Cascade R-CNN and Scaled-YOLOv4 against Model Garden.

Their outputs are compared in test_garden_checkpoints.py, from checkpoints that upstream wrote.
"""

import json
import lzma
import re
from unittest import mock

import jax
import numpy as np
import pytest
from parity.shaped_weights import shaped_weights
from support import TESTS, blueprint_of, garden

import seedbed
from seedbed.data.augment_policies import POLICIES
from seedbed.data.distortions import RandAugment
from seedbed.importers.augmentation import operations_named
from seedbed.importers.garden.parse import leaves
from seedbed.nn import Mode
from seedbed.optim.update import Updater
from seedbed.resolve.experiment import load_config
from seedbed.tasks.detection.policies import warped_boxes
from seedbed.tasks.detection.yolo.augment import Augmenter, with_hsv_gains
from seedbed.tasks.detection.yolo.framing import Scene

STORED = json.loads(
    lzma.decompress((TESTS / "parity/reference/garden_detector_parts.json.xz").read_bytes())
)


def imported(base, task, *overrides):
    stated = [f"task.{'.'.join(path)}={json.dumps(x)}" for path, x in leaves(task)]
    return garden(*stated, *overrides, base=base).experiment


def batch_of(task, size):
    batch = {name: np.stack([x] * size) for name, x in task.blank_example().items()}
    return batch | {"valid": np.ones(size, bool), "id": np.arange(size)}


@pytest.mark.parametrize("name", STORED["sizes"])
def test_a_published_config_has_upstreams_size(name, shared, tmp_path):
    expected = STORED["sizes"][name]
    report = seedbed.import_config(shared / "configs/upstream" / name, base=expected["base"])
    shapes = blueprint_of(report.experiment).param_shapes
    assert sum(x.size for x in shapes.values()) == expected["parameters"]
    (tmp_path / "short.yaml").write_text(report.to_yaml())
    assert load_config(tmp_path / "short.yaml") == report.experiment


@pytest.mark.parametrize("case", STORED["variables"], ids=lambda case: case["base"])
def test_the_l2_loss_and_patterns_over_keras_names_select_the_same_tensors(case):
    patterns = [
        "depthwise_kernel",
        "gamma",
        "scores/pointwise",
        "separable.*bias",
        "detection-boxes",
    ]
    optimizer = {"type": "lars", "lars": {"exclude_from_layer_adaptation": patterns}}
    override = f"trainer.optimizer_config.optimizer={json.dumps(optimizer)}"
    experiment = imported(case["base"], {"model": case["changes"]}, override)
    shapes = blueprint_of(experiment).param_shapes
    decayed = Updater(experiment.optimizer, list(shapes)).decay_rates
    assert sum(shapes[path].size for path in decayed) == case["decayed"]
    ours = [x for x in shapes if re.fullmatch("|".join(experiment.optimizer.unadapted), x)]
    assert len(ours) == sum(bool(re.search("|".join(patterns), x)) for x in case["names"])


def test_a_cascades_losses_and_their_gradients():
    expected = STORED["cascade_loss"]
    restricted = "task.model.backbone.spinenet.max_level=4"
    experiment = imported("cascadercnn_spinenet_coco", expected["changes"], restricted)
    blueprint, task = blueprint_of(experiment), experiment.task.build()
    params, buffers = (
        {path: shaped_weights(path.rpartition("/")[2], x.shape) for path, x in shapes.items()}
        for shapes in (blueprint.param_shapes, blueprint.buffer_shapes)
    )
    mean, deviation = 255 * np.float32([experiment.task.image.mean, experiment.task.image.std])
    images = np.random.default_rng(0).normal(size=(2, 128, 128, 3)).astype(np.float32)
    batch = batch_of(task, 2) | {
        "image": images * deviation + mean,
        "boxes": np.float32(expected["gt_boxes"]),
        "classes": np.int32(expected["gt_classes"]),
        "masks": 255 * np.uint8(expected["gt_masks"]),
        "has_mask": np.ones((2, 3), bool),
    }

    def loss(trained, buffers):
        mode = Mode(True, jax.random.key(0), np.arange(2))
        outputs = task.forward(blueprint.assemble(params | trained, buffers), batch, mode)
        means = task.loss(outputs, batch)
        terms = {
            kind: sum(x.compute() for name, x in means.items() if name.startswith(kind))
            for kind in expected["terms"]
        }
        return sum(terms.values()), (terms, [(x.classes > 0).sum() for x in outputs.boxes])

    trained = {path: x for path, x in params.items() if not path.startswith("backbone/")}
    gradients, (terms, positives) = jax.jit(jax.grad(loss, has_aux=True))(trained, buffers)
    assert np.array(positives).tolist() == expected["positives"]
    assert len(set(expected["positives"]) - {0}) == 3
    assert jax.tree.map(float, terms) == pytest.approx(expected["terms"], rel=1e-4)
    stages = [f"(box_head|per_class/(scores|boxes)){number}/" for number in ("", 1, 2)]
    norms = [
        sum(np.square(x).sum() for path, x in gradients.items() if re.match(part, path)) ** 0.5
        for part in ("neck/", *stages, "mask_head/|per_class/masks/")
    ]
    np.testing.assert_allclose(norms, expected["gradient_norms"], rtol=1e-3)


@pytest.mark.parametrize("name", STORED["scaled_losses"])
def test_the_scaled_loss_and_its_gradient(name):
    expected, objects = STORED["scaled_losses"][name], STORED["objects"]
    task = imported("scaled_yolo", expected["changes"]).task.build()
    batch = batch_of(task, 3)
    for row, (boxes, classes) in enumerate(zip(objects["boxes"], objects["classes"], strict=True)):
        batch["boxes"][row, : len(boxes)] = np.reshape(boxes, (-1, 4))
        batch["classes"][row, : len(boxes)] = np.add(classes, 1)

    def loss(raw):
        terms = {name: term.compute() for name, term in task.loss(raw, batch).items()}
        return sum(terms.values()), terms

    raw = np.float32(np.random.default_rng(1).normal(-0.3, 1, (3, 90, 8)))
    (total, terms), gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))(raw)
    assert float(total) == pytest.approx(expected["total"], rel=1e-5)
    for ours, theirs in (("box", "box"), ("object", "conf"), ("class", "class")):
        found = sum(float(x) for name, x in terms.items() if name.startswith(ours))
        assert found == pytest.approx(3 * expected["terms"][theirs], rel=1e-5)  # It logs the mean.
    np.testing.assert_allclose(gradient, expected["gradient"], rtol=1e-4, atol=2e-6)


def test_batched_nms_takes_every_anchor_as_a_candidate():
    expected = STORED["batched_proposals"]

    def proposals(is_batched):
        generator = {"pre_nms_top_k": 20, "num_proposals": 8, "use_batched_nms": is_batched}
        task = imported("maskrcnn_spinenet_coco", {"model": {"roi_generator": generator}}).task
        inputs = np.float32(expected["boxes"]), np.float32(expected["logits"])
        return jax.jit(lambda *x: task.rpn.proposals.propose(*x, [slice(64)]))(*inputs).boxes

    np.testing.assert_allclose(proposals(True), expected["proposals"], atol=1e-4)
    assert proposals(False).any(1).sum() == 1


@pytest.mark.parametrize("name", ["Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"])
def test_a_warp_moves_boxes_as_upstream_does(name):
    """Upstream truncates to whole pixels, before and after it moves a corner."""
    (operation,) = operations_named([name])
    for level, expected in zip((-0.7, 0.7), STORED["moved_boxes"][name], strict=True):
        source_of = RandAugment(translate=50).warp_of(operation, level, (200, 300))
        found = warped_boxes(np.array(STORED["moved_boxes"]["boxes"]), source_of)
        np.testing.assert_allclose(found.clip(0, [200, 300] * 2), expected, atol=2)


def test_the_policy_for_detectors():
    def ours(name):
        (operation,) = operations_named([name.removesuffix("_BBox")])
        return operation.replace("TranslateY_Only_BBoxes", "shift_objects")

    policy = [[(ours(name), *rest) for name, *rest in steps] for steps in STORED["detection_v0"]]
    assert POLICIES["detection_v0"] == policy


@pytest.mark.parametrize("expected", STORED["mosaics"], ids=lambda case: case["draw"])
def test_a_mosaic_of_whole_images(expected):
    mosaic = {"mosaic_center": 0.25, "aug_scale_min": 0.4, "aug_scale_max": 1.2}
    parser = {"mosaic": mosaic, "aug_rand_translate": 0.1, "random_flip": False}
    parser |= {f"aug_rand_{name}": 0 for name in ("hue", "saturation", "brightness")}
    changes = {"model": {"input_size": [64, 64, 3]}, "train_data": {"parser": parser}}
    task = imported("scaled_yolo", changes).task
    first, *others = (
        Scene(
            np.full((*size, 3), 40 * number, np.uint8),
            np.array([[0.25, 0.25, 0.75, 0.875]]) * np.tile(size, 2),
            np.array([number]),
        )
        for number, size in enumerate([(48, 64), (64, 40), (32, 32), (20, 64)])
    )
    rng = mock.Mock(random=lambda: 0, choice=lambda choices: choices[0])
    rng.uniform = lambda low, high, shape=(): np.full(shape, low + expected["draw"] * (high - low))
    found = Augmenter(task.augment, task.image, True, rng)(first, iter(others).__next__)
    assert found.classes.tolist() == expected["classes"]
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=1)
    assert (np.abs(found.image[..., 0] - expected["red"]) <= 1).mean() > 0.88  # Edges are blurred.


@pytest.mark.parametrize("expected", STORED["hsv_gains"], ids=("up", "down"))
def test_hsv_gains(expected):
    """Upstream rounds the hue down to 180 steps, twice."""
    image = 255 * np.random.default_rng(4).random((4, 4, 3), np.float32)
    found = with_hsv_gains(image, np.array(expected["gains"])) / 255
    assert np.abs(found - expected["image"]).mean() < 0.012
    assert np.abs(image / 255 - expected["image"]).mean() > 0.1
