"""RandAugment and AutoAugment for detectors."""

from typing import get_args

import numpy as np
import pytest
from detectors import TINY_DETR, TINY_MASK_RCNN, outlined, task_for, write_coco
from hypothesis import given
from hypothesis import strategies as st

from seedbed.data.catalogue import Category
from seedbed.data.distortions import AutoAugment, Operation, RandAugment
from seedbed.data.objects.annotations import Annotation, Objects
from seedbed.data.objects.coco import Coco
from seedbed.errors import ConfigError
from seedbed.resolve.experiment import load_config
from seedbed.tasks.detection.policies import distorted

WARPS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
NOT_WARPS = [name for name in get_args(Operation) if name not in WARPS]


def painted(size, box):
    """A black image with a white box, which is its object's mask too."""
    mask = np.zeros(size, np.uint8)
    mask[box[0] : box[2], box[1] : box[3]] = 1
    objects = Objects.of([Annotation(box, Category(1, "cat"), mask=mask)])
    return np.repeat(255 * mask[..., None], 3, 2), objects


@given(st.integers(40, 90), st.integers(40, 90), st.integers(1, 3), st.integers(0, 9999))
def test_boxes_and_masks_stay_on_their_pixels(height, width, layers, seed):
    policy = RandAugment(layers=layers, translate=30, exclude=NOT_WARPS)
    image, objects = distorted(
        policy, *painted((height, width), (12, 9, 30, 34)), np.random.default_rng(seed)
    )
    is_white = image[..., 0] == 255
    if not is_white.any():
        return
    ((box,), (mask,)) = objects.boxes, objects.masks
    np.testing.assert_array_equal(mask, is_white)
    rows, columns = np.nonzero(is_white)
    tight = np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1])
    assert ((tight - box) * [1, 1, -1, -1] > -layers).all()
    if layers == 1 and (box[:2] > 0).all() and (box[2:] < (height, width)).all():
        np.testing.assert_allclose(box, tight, atol=1.5)


def test_an_object_that_leaves_the_image_is_dropped():
    policy = RandAugment(layers=1, exclude=[*NOT_WARPS, *WARPS[:-1]])
    results = [
        distorted(policy, *painted((60, 60), (5, 5, 20, 20)), np.random.default_rng(seed))
        for seed in range(8)
    ]
    outcomes = {(len(objects.boxes), bool((image == 255).any())) for image, objects in results}
    assert outcomes == {(0, False), (1, True)}


def test_shifting_objects_changes_only_the_pixels_inside_their_boxes(monkeypatch):
    monkeypatch.setattr(AutoAugment, "draw", lambda *_: [("shift_objects", 6)])
    image, objects = painted((200, 50), (20, 10, 180, 30))
    policy, rng = AutoAugment(policy="detection_v0"), np.random.default_rng(0)
    results = [distorted(policy, image, objects, rng) for _ in range(200)]
    changed = np.array([(found != image).any(2) for found, _ in results])
    assert changed.any((1, 2)).mean() == pytest.approx(0.2, abs=0.07)
    assert changed.sum() == changed[:, 20:181, 10:31].sum()
    assert all((found.boxes == objects.boxes).all() for _, found in results)


@pytest.mark.parametrize(
    "model", [TINY_MASK_RCNN, (*TINY_DETR, "task.augment.crop=0")], ids=["mask_rcnn", "detr"]
)
def test_a_task_applies_its_policy_in_training_only(tmp_path, model):
    file = write_coco(tmp_path / "x.json", [[outlined(20, 12, 20, 16)]])
    source = Coco(annotations=str(file)).open()
    policy = f"task.augment.policy={{type: rand_augment, translate: 8, exclude: {NOT_WARPS}}}"
    only_the_policy = ("task.augment.scale=[1,1]", "task.augment.flip=false", policy)
    task = task_for(source, *model, *only_the_policy, "task.image.size=60")

    def boxes(training):
        rngs = map(np.random.default_rng, range(8))
        examples = [task.example(source.read, 0, rng, training) for rng in rngs]
        for example in examples:
            top, left, bottom, right = example["boxes"][0]
            assert example["image"][int(top + bottom) // 2, int(left + right) // 2, 0] > 250
            assert "masks" not in example or example["masks"][0, 4, 4] == 255
        return {example["boxes"].tobytes() for example in examples}

    assert (len(boxes(False)), len(boxes(True)) > 4) == (1, True)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.augment.policy=flip", "only rand_augment and auto_augment can move boxes"),
        ("task.box_head.cascade=[0.6]", "Set class_agnostic=true"),
        ("task.neck.kind=nas", r"Set levels to \[3, 7\]"),
    ],
)
def test_settings_that_cannot_work_say_what_to_change(override, message):
    with pytest.raises(ConfigError, match=message):
        load_config("maskrcnn_resnetfpn_coco", [override])
