"""DETR's placement of images, its classes, and starting from a published model."""

import json
import shutil

import jax
import numpy as np
import pytest
from detectors import TINY_DETR, outlined, write_coco
from support import HUB, blueprint_of

import seedbed
from seedbed.errors import ConfigError, DataError, UnsupportedError
from seedbed.inference.network import batch_shapes
from seedbed.nn import Blueprint, Mode
from seedbed.pretrained import open_weights
from seedbed.resolve.experiment import load_config, resolve
from seedbed.tasks.detection.detr.augment import DetrAugment, fitted_size
from seedbed.tasks.detection.detr.config import DetrConfig
from seedbed.tasks.detection.detr.settings import QuerySelection
from seedbed.training.initial import initial_weights
from seedbed.training.job import fill_in_from_data

PUBLISHED = HUB / "detr"
"""Its labels are N/A, cat, N/A, Sea lion and dog, and it has 6 queries."""


def filled(folder, *settings):
    return fill_in_from_data(*resolve(settings[0], (*settings[1:], "data.holdout=0"), folder))


def write_classes(folder, categories, split="train"):
    objects = [[outlined(4, 5, 20, 22, number)] for number in categories]
    write_coco(folder / split / "boxes.json", objects, categories=categories)
    return folder


def test_a_fitted_image_keeps_its_shape_and_reaches_one_limit():
    rng = np.random.default_rng(0)
    for original, frame in rng.integers(1, 2000, (500, 2, 2)).tolist():
        side = int(rng.integers(1, 1000))
        size = np.array(fitted_size(tuple(original), tuple(frame), side))
        exact = np.multiply(original, min(*np.divide(frame, original), side / min(original)))
        assert (size <= frame).all()
        assert np.abs(size - exact).max() <= 1 + 1e-9


@pytest.mark.parametrize("shortest_side", [None, 60])
def test_boxes_follow_their_pixels_through_crops_and_flips(shortest_side):
    augment = DetrAugment(scale=(0.6, 1.4), crop=0.5, vertical_flip=True)
    config = DetrConfig(
        classes=["a"], image={"size": (90, 100)}, shortest_side=shortest_side, augment=augment
    )
    rng, image_format = np.random.default_rng(0), config.image.replace(mean=(0, 0, 0))
    for _ in range(60):
        size = tuple(rng.integers(80, 200, 2).tolist())
        top, left = (np.array(size) * rng.uniform(0.3, 0.45, 2)).astype(int)
        pixels = np.zeros((*size, 3), np.uint8)
        pixels[..., 1] = pixels[top : top + 30, left : left + 40, 0] = 255
        placement = augment.place(size, config.image.size, shortest_side, rng)
        placed = placement.image(pixels, image_format, config.padded_size)

        is_image = placed[..., 1] > 127
        assert (is_image.any(1).sum(), is_image.any(0).sum()) == placement.frame
        (box,) = placement.boxes(np.array([[top, left, top + 30, left + 40]], float))
        if (box[2:] - box[:2]).min() > 2:
            inside = np.argwhere(placed[..., 0] > 127)
            np.testing.assert_allclose([*inside.min(0), *inside.max(0) + 1], box, atol=1)


@pytest.mark.parametrize(("iou", "expected"), [(1, [0.9, 0.8, 0.6]), (0.5, [0.9, 0.6, 0])])
def test_duplicates_are_removed_only_on_request(iou, expected):
    found = jax.numpy.array([[0, 0, 9, 9]] * 4, float)
    scores = jax.numpy.array([[0.8, 0.1], [0.9, 0.1], [0.3, 0.6], [0.01, 0.02]])
    kept = jax.jit(QuerySelection(iou=iou, count=3).select_queries)(found, scores)
    assert kept.scores.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("backbone", ["darknet", "darknet_tiny", "spinenet", "convnext"])
def test_other_backbones_serve(backbone):
    task = DetrConfig(backbone=backbone, classes=["a"], image={"size": (128, 256)})
    task = task.replace(transformer={"encoder_layers": 0, "decoder_layers": 1}).build()
    blueprint = Blueprint(task.build_model)

    def forward(params, buffers, batch):
        return task.forward(blueprint.assemble(params, buffers), batch, Mode(False, None, None))

    shapes = blueprint.param_shapes, blueprint.buffer_shapes, batch_shapes(task, 2)
    assert jax.eval_shape(forward, *shapes).found.logits.shape == (2, 1, 100, 2)


def test_more_objects_than_queries_are_refused(tmp_path):
    write_coco(tmp_path / "train" / "x.json", [[outlined(n, 5, 9, 9) for n in range(7)]])
    with pytest.raises(ConfigError, match=r"has 7 objects.*task.transformer.queries=14"):
        filled(tmp_path, *TINY_DETR, "task.max_objects=null")


def test_the_coco_recipe_freezes_what_upstream_does():
    experiment = load_config("detr_resnet50_coco")
    blueprint = Blueprint(experiment.task.build().build_model, experiment.optimizer.frozen_rules)
    assert not blueprint.trainable(blueprint.buffer_shapes)
    trained = blueprint.trainable(blueprint.param_shapes)
    assert sum(x.size for x in trained.values()) == 41_302_368


@pytest.mark.parametrize(
    ("categories", "rows"),
    [
        ({3: "yak", 5: "dog", 8: "sea_lion"}, {0: 0, 2: 5, 3: 4}),
        ({1: "yak"}, {0: 0}),
    ],
)
def test_fine_tuning_keeps_the_rows_of_known_classes_and_of_no_object(categories, rows, tmp_path):
    settings = ("finetune_detr", f"init.weights={PUBLISHED}", "task.transformer.queries=8")
    experiment = filled(write_classes(tmp_path, categories), *settings)
    blueprint = blueprint_of(experiment)
    loaded, source = initial_weights(experiment, blueprint), open_weights(str(PUBLISHED)).read({})
    assert experiment.task.classes == tuple(categories.values())
    assert experiment.task.image.size == (320, 320)
    assert loaded.keys() == source.arrays.keys()
    for path, theirs in source.arrays.items():
        ours = loaded[path]
        if path.startswith("per_class"):
            assert ours.shape[-1] == len(categories) + 1
            ours, theirs = ours[..., list(rows)], theirs[..., list(rows.values())]
        np.testing.assert_array_equal(ours[: len(theirs)], theirs, path)


def test_a_published_model_scores_classes_by_name_whatever_their_ids(tmp_path):
    run = seedbed.load(PUBLISHED)
    picture = next(write_classes(tmp_path, {1: "cat"}, "val").glob("val/*.png"))
    best = run.predict(picture)[0]["detections"][0]
    name = best["label"].upper()
    truth = [[{"bbox": best["bbox"], "category_id": 40}]]
    pixels = picture.read_bytes()
    write_coco(tmp_path / "val" / "boxes.json", truth, categories={1: "yak", 40: name})
    picture.write_bytes(pixels)
    (scores,) = run.evaluate(tmp_path)
    assert scores["per_class"][name]["ap"] == pytest.approx(1)
    assert len(scores["per_class"]) == 3

    with pytest.raises(DataError, match="'yak', which the model does not have"):
        run.evaluate(write_classes(tmp_path / "other", {1: "yak"}, "val"))


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"model_type": "rt_detr"}, "is RT-DETR"),
        ({"model_type": "yolos"}, "is YOLOS"),
        ({"model_type": "deformable_detr"}, "is Deformable DETR"),
        ({"architectures": ["DetrForSegmentation"]}, "is panoptic DETR"),
        ({"dilation": True}, "is DETR-DC5"),
        ({"backbone_config": None, "backbone": "resnet50d"}, "is a DETR on resnet50d"),
    ],
)
def test_other_detectors_are_refused_by_name(change, name, tmp_path):
    folder = shutil.copytree(PUBLISHED, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(UnsupportedError, match=f"{name}.*hf:facebook/detr-resnet-50"):
        seedbed.load(folder)
