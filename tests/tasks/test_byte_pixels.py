"""Pixels travel as bytes where that changes no number, or where `task.round_pixels` allows it."""

import numpy as np
import pytest

import seedbed
from seedbed.data.distortions import ColorJitter, RandAugment, RandomErasing
from seedbed.data.in_memory import images_in
from seedbed.data.loader import Loader
from seedbed.data.objects.scenes import DigitScenes
from seedbed.data.transforms import (
    CenterCrop,
    Flip,
    ImageFormat,
    PadAndCrop,
    RandomResizedCrop,
    ResizeAndCrop,
)
from seedbed.inference.network import batch_shapes
from seedbed.recipes import detection
from seedbed.tasks.classification import Classification, ClassificationConfig

PHOTOS = images_in(np.random.default_rng(0).integers(256, size=(4, 37, 45, 3), dtype=np.uint8))


class Darker(Flip):
    def __call__(self, image, target, rng):
        return image - 100.5


def config_with(**settings):
    return ClassificationConfig(classes=("a", "b"), image=ImageFormat(size=16), **settings)


def pixels(task, training=True, source=PHOTOS):
    loader = Loader(source, task, 0, 4)
    with loader.training(range(1)) if training else loader.evaluation() as batches:
        found = next(batches).batch["image"]
    assert found.dtype == batch_shapes(task, 4, training=training)["image"].dtype
    return found


@pytest.mark.parametrize(
    ("transforms", "dtype"),
    [
        ((ResizeAndCrop(),), np.uint8),
        ((RandomResizedCrop(), RandAugment(), Flip()), np.uint8),
        ((ResizeAndCrop(), ColorJitter(), PadAndCrop()), np.uint8),
        ((), np.float32),
        ((ColorJitter(),), np.float32),
        ((ResizeAndCrop(), CenterCrop()), np.float32),
        ((RandAugment(), RandomErasing(probability=1)), np.float32),
        ((ResizeAndCrop(), Darker()), np.float32),
    ],
)
def test_bytes_are_sent_only_where_they_hold_the_same_numbers(transforms, dtype):
    config = config_with(augment=transforms, eval_transforms=transforms)
    for training in (True, False):
        sent, floats = pixels(config.build(), training), pixels(Classification(config), training)
        assert (sent.dtype, floats.dtype) == (dtype, np.float32)
        np.testing.assert_array_equal(sent, floats)


def test_rounding_is_to_the_nearest_and_only_in_training():
    exact, rounding = config_with().build(), config_with(round_pixels=True).build()
    assert pixels(rounding).dtype == np.uint8
    np.testing.assert_array_equal(pixels(rounding), np.rint(pixels(exact)))
    np.testing.assert_array_equal(pixels(rounding, False), pixels(exact, False))


def test_values_that_a_byte_cannot_hold_are_not_rounded():
    config = config_with(round_pixels=True, augment=(Darker(),))
    assert pixels(config.build()).min() < 0
    assert "round_pixels" in config.inert_settings()


@pytest.mark.parametrize("recipe", [detection.quick_retinanet, detection.quick_yolo])
def test_a_detector_rounds_its_training_images(recipe):
    source = DigitScenes().open()
    config = recipe().task.for_data(source)
    sent = pixels(config.replace(round_pixels=True).build(), source=source)
    assert sent.dtype == np.uint8
    np.testing.assert_array_equal(sent, np.rint(pixels(config.build(), source=source)))


def test_an_export_takes_floats_where_evaluation_sends_bytes(tmp_path):
    short = ("train.steps=2", "task.eval_transforms=[resize_and_crop]", "eval.max_examples=8")
    run = seedbed.train("digits", *short, "task.round_pixels=true", out=tmp_path)
    assert run.prepare(np.zeros((1, 8, 8, 3), np.uint8))["image"].dtype == np.float32
