"""YOLOv4 against Model Garden, and Darknet's weights against OpenCV's reader."""

import json
import re

import jax
import numpy as np
import pytest
import safetensors.numpy
from parity.shaped_weights import darknet_file, shaped_weights
from support import TESTS, blueprint_of, garden, reference

from seedbed.errors import InputError
from seedbed.experiment.init import InitConfig
from seedbed.nn import Blueprint, Mode
from seedbed.optim.update import Updater
from seedbed.pretrained import open_weights
from seedbed.pretrained.fitting import fit_weights
from seedbed.pretrained.weights import TargetModel
from seedbed.resolve.experiment import load_config
from seedbed.tasks.detection.yolo.augment import recoloured
from seedbed.tasks.detection.yolo.framing import Scene, View
from seedbed.tasks.detection.yolo.grid import Grid, corners
from seedbed.tasks.detection.yolo.loss import overlap
from seedbed.tasks.detection.yolo.model import class_scores
from seedbed.training.initial import initial_weights

CASES, STORED = reference("garden_detection")["cases"], reference("garden_yolo")
DARKNET = reference("darknet")
RECIPES = {"regular": "yolo_v4_coco", "tiny": "yolo_v4_tiny_coco"}
SIZES = [pytest.param("regular", marks=pytest.mark.slow), "tiny"]


def close(found, expected, atol=1e-5):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=atol)


def imported(*overrides, **changes):
    stated = [f"{key.replace('__', '.')}={json.dumps(x)}" for key, x in changes.items()]
    return garden(*stated, *overrides, base="yolo_darknet").experiment


def shapes_of(blueprint):
    return blueprint.param_shapes | blueprint.buffer_shapes


def run(blueprint, weights, function):
    """`function` gets the model and the mode of evaluation."""

    def call(weights):
        parts = (
            {x: weights[x] for x in each}
            for each in (blueprint.param_shapes, blueprint.buffer_shapes)
        )
        return function(blueprint.assemble(*parts), Mode(False, jax.random.key(0), np.arange(1)))

    return jax.jit(call)(weights)


def by_level(outputs, config):
    grids = config.grid().cells[:: config.anchors_per_level]
    parts = np.split(outputs[0], np.cumsum(grids.prod(1) * config.anchors_per_level)[:-1])
    return [x.reshape(rows, columns, -1) for x, (columns, rows) in zip(parts, grids, strict=True)]


def test_the_overlaps_and_cious_gradient():
    given, expected = CASES["yolo_iou"]["inputs"], CASES["yolo_iou"]["outputs"]
    true, found = np.float32(given["true_xywh"]), np.float32(given["pred_xywh"])
    of = jax.jit(overlap, static_argnums=(2, 3))
    for kind in ("iou", "giou", "diou", "ciou"):
        close(of(true, found, kind, False), expected[kind])
    close(of(true, found, "ciou", True), expected["ciou_darknet_variant"])
    gradient = jax.jit(jax.grad(lambda x: overlap(true, x, "ciou").sum()))(found)
    close(np.array(gradient)[[0, 2, 3]], expected["d_ciou_d_pred_rows_0_2_3"])


@pytest.mark.parametrize("name", ["yolo_decode", "yolo_decode_non_square"])
def test_decoding(name):
    raw, anchors = np.float32(CASES[name]["inputs"]["raw"]), CASES[name]["inputs"]["anchors_wh"]
    size, raw = (8 * raw.shape[1], 8 * raw.shape[2]), raw.reshape(1, -1, 7)
    assert len(CASES[name]["outputs"]) == 3
    for variant, expected in CASES[name]["outputs"].items():
        sizing = "squared" if variant.startswith("scaled") else "exponential"
        grid = Grid.of(anchors, size, [3], [float(variant[-3:])], sizing)
        close(
            jax.jit(lambda x, g=grid: corners(g.decode(x)))(raw[..., :4]),
            expected["boxes_yxyx_normalised"],
        )
        close(jax.nn.sigmoid(raw[..., 4]), expected["objectness"])
        close(class_scores(raw), expected["class_scores"])


@pytest.mark.parametrize("name", STORED["losses"])
def test_the_whole_loss_and_its_gradient(name):
    expected, objects = STORED["losses"][name], STORED["objects"]
    task = imported(**{f"task__{k}": x for k, x in expected["changes"].items()}).task.build()
    batch = {k: np.stack([x] * 3) for k, x in task.blank_example().items()}
    batch |= {"valid": np.ones(3, bool), "id": np.arange(3)}
    for row, (boxes, classes) in enumerate(zip(objects["boxes"], objects["classes"], strict=True)):
        batch["boxes"][row, : len(boxes)] = np.reshape(boxes, (-1, 4))
        batch["classes"][row, : len(boxes)] = np.add(classes, 1)

    def scaled(raw):
        terms = {name: term.compute() for name, term in task.loss(raw, batch).items()}
        return 1024 * sum(terms.values()), terms  # A loss scale must not move the clipping.

    raw = np.float32(np.random.default_rng(1).normal(-0.3, 1, (3, 90, 8)))
    gradient, terms = jax.jit(jax.grad(scaled, has_aux=True))(raw)
    close(
        [terms[x] for x in ("box", "object", "class")],
        [expected["terms"][x] for x in ("box", "conf", "class")],
    )
    close(gradient / 1024, expected["gradient"])


def test_those_cases_ignore_some_anchors_and_clip_some_gradients():
    ignoring, clipping = (np.abs(x["gradient"]) for x in list(STORED["losses"].values())[:2])
    assert 3 < (ignoring[..., 4] == 0).sum() < 100
    assert 3 < (clipping[..., :4] == 0.2).sum() < (clipping[..., :4] > 0).sum()


@pytest.mark.parametrize("case", STORED["sgd_torch"])
def test_sgd_torch(case):
    rate = f"task.smart_bias_lr={case['smart_bias_lr']}"
    experiment = imported(rate, trainer__optimizer_config=case["changes"])
    optimizer, schedule, clock = experiment.optimizer, experiment.schedule, experiment.clock()
    paths = ("a/conv/kernel", "per_class/scores3/bias", "a/norm/bias", "a/norm/scale")
    params, updater = dict.fromkeys(paths, np.float32([1, -2])), Updater(optimizer, paths)
    slots, update = updater.initial_slots(params), jax.jit(updater)
    for step, gradients in enumerate(np.float32(np.random.default_rng(2).normal(size=(8, 4, 2)))):
        turn = schedule.rate(step, clock), optimizer.warmup_at(step, schedule, clock)
        params, slots, _ = update(params, slots, dict(zip(paths, gradients, strict=True)), *turn)
        close([params[path] for path in paths], case["after"][step])


@pytest.mark.parametrize("size", SIZES)
def test_a_whole_model_and_its_detections(size):
    expected = STORED["models"][size]
    experiment = imported(task__model=expected["changes"])
    blueprint, task = blueprint_of(experiment), experiment.task.build()
    weights = {
        k: shaped_weights(k.rpartition("/")[2], x.shape) for k, x in shapes_of(blueprint).items()
    }
    batch = {"image": 255 * np.random.default_rng(0).random((1, 64, 96, 3), np.float32)}

    def detect(model, mode):
        outputs = task.forward(model, batch, mode)
        return outputs, task.detections(outputs)[0]

    outputs, kept = run(blueprint, weights, detect)
    for ours, theirs in zip(by_level(outputs, experiment.task), expected["outputs"], strict=True):
        close(ours[..., :8], theirs, 1e-4)
    assert kept.groups[0].tolist() == expected["classes"]
    close(kept.scores[0], expected["confidence"])
    close(kept.boxes[0] / np.float32([64, 96] * 2), expected["bbox"], 1e-4)


@pytest.mark.parametrize("size", STORED["models"])
def test_sizes_initial_biases_and_patterns_over_keras_names(size):
    expected = STORED["models"][size]
    lars = {"type": "lars", "lars": {"exclude_from_layer_adaptation": ["gamma", "head.*bias"]}}
    experiment = imported(
        task__model=expected["changes"], trainer__optimizer_config__optimizer=lars
    )
    params = blueprint_of(experiment).initial(0)[0]
    assert sum(x.size for x in params.values()) == expected["parameters"]
    close(
        [x for k, x in sorted(params.items()) if re.match("per_class.*bias", k)], expected["biases"]
    )
    selected = {x for x in params if re.fullmatch("|".join(experiment.optimizer.unadapted), x)}
    assert selected == {x for x in params if re.match(".*scale|per_class.*bias", x)}


def test_the_tiny_recipe_has_as_many_numbers_as_darknets_published_file():
    shapes = shapes_of(blueprint_of(load_config("yolo_v4_tiny_coco")))
    assert 20 + 4 * sum(x.size for x in shapes.values()) == 24_251_276


def test_the_recipe_has_upstreams_size_and_after_its_warm_up_the_seeds_rates():
    experiment = load_config("yolo_v4_coco")
    blueprint, clock = blueprint_of(experiment), experiment.clock()
    sizes = [
        sum(x.size for x in each.values())
        for each in (blueprint.param_shapes, blueprint.buffer_shapes)
    ]
    assert (sizes, clock.total_steps) == ([64_363_101, 66_304], 76_800_000)
    steps = (0, 32_000, 64_000, 25_600_000, 25_600_002, 28_800_002)
    rates = [experiment.schedule.rate(step, clock) / 4.078125e-5 for step in steps]
    assert rates == pytest.approx([0, 0.5, 1, 1, 0.1, 0.01])


@pytest.mark.parametrize("name", STORED["framed"])
def test_an_image_is_framed_for_evaluation(name):
    image = np.random.default_rng(3).integers(256, size=(24, 64, 3), dtype=np.uint8)
    scene = Scene(image, np.array([[6.0, 8, 18, 32]]), np.array([1]))
    shown = View.whole((24, 64), (16, 32), name == "letterbox").show(scene, imported().task.image)
    close(shown.image[..., 0] / 255, STORED["framed"][name]["red"])
    close(shown.boxes[0] / [16, 32, 16, 32], STORED["framed"][name]["box"])


@pytest.mark.parametrize(("hue", "saturation", "expected"), STORED["recoloured"])
def test_hue_and_saturation(hue, saturation, expected):
    image = 255 * np.random.default_rng(4).random((4, 4, 3), np.float32)
    close(recoloured(image, hue, saturation, 1) / 255, expected)
    close(recoloured(image, hue, saturation, 1.5) / 255, np.minimum(np.multiply(expected, 1.5), 1))


@pytest.mark.parametrize("name", STORED["checkpoints"])
def test_a_model_garden_darknet_is_read_from_its_checkpoint(name):
    expected = STORED["checkpoints"][name]
    norm = {"activation": "leaky", "norm_epsilon": 1e-3}
    darknet = {"model_id": name} | {key: expected[key] for key in ("width_scale", "max_level")}
    model = {"backbone": {"darknet": darknet}, "norm_activation": norm}
    config = garden(
        f"task.model={json.dumps(model)}", "task.model.backbone.type=darknet"
    ).experiment
    blueprint = Blueprint(lambda rngs: config.task.backbone.build(3, rngs))
    init = InitConfig(weights=str(TESTS / "parity/reference/garden_darknets" / name))
    shapes = {f"backbone/{path}": x for path, x in shapes_of(blueprint).items()}
    target = TargetModel(config.task, {path: x.shape for path, x in shapes.items()})
    loaded = fit_weights(init, open_weights(init.weights).read_for(target), shapes)
    images = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    weights = {path.removeprefix("backbone/"): x for path, x in loaded.items()}
    maps = run(blueprint, weights, lambda model, mode: model(images, mode))
    close(maps[expected["max_level"]][0, 0, 0], expected["first_cell"])


def from_darknet(file, size, *overrides):
    settings = (
        "task.backbone.width=4",
        "task.num_classes=2",
        "task.image.size=[64, 256]",
        *overrides,
    )
    experiment = load_config(RECIPES[size], [f"init.weights={file}", *settings])
    blueprint = blueprint_of(experiment)
    return experiment, blueprint, initial_weights(experiment, blueprint)


@pytest.mark.parametrize("size", SIZES)
def test_darknets_weights_give_opencvs_outputs(size, tmp_path):
    (file := tmp_path / "net.weights").write_bytes(darknet_file(DARKNET[size]["convolutions"]))
    experiment, blueprint, weights = from_darknet(file, size)
    batch = {"image": 255 * np.random.default_rng(0).random((1, 64, 256, 3), np.float32)}
    outputs = run(blueprint, weights, lambda *x: experiment.task.build().forward(x[0], batch, x[1]))
    for ours, theirs in zip(
        by_level(outputs, experiment.task), DARKNET[size]["first_rows"], strict=True
    ):
        close(ours[0, :, :7], theirs, 2e-4)


def test_darknet_files_that_fit_in_part_or_not_at_all(tmp_path, caplog):
    layers = DARKNET["tiny"]["convolutions"]
    whole = darknet_file(layers)

    def load(content, *overrides, name="net.weights"):
        (tmp_path / name).write_bytes(content)
        return from_darknet(tmp_path / name, "tiny", *overrides)[2]

    every = load(whole)
    for loaded, left_out in (
        (load(darknet_file(layers, (0, 1, 0)), name="OLD.WEIGHTS"), "^$"),
        (load(safetensors.numpy.save({k: x.copy() for k, x in every.items()})), "^$"),
        (load(whole, "task.num_classes=5"), "per_class"),
        (load(whole, "init.part=backbone", "task.neck.kind=pan"), "neck|per_class"),
        (load(whole, "init.part=backbone", "task.neck.kind=csp"), "neck|per_class"),
        (load(darknet_file(layers[:17]), name="net.conv.29"), "neck/.*4/|per_class"),
    ):
        assert loaded.keys() == {path for path in every if not re.match(left_out, path)}
        assert all((x == every[path]).all() for path, x in loaded.items())
    assert "The head is reset" in caplog.text

    for content, overrides, message in (
        (whole[:-4], (), "cut short, or for another model"),
        (whole[:-3], (), "not a whole Darknet weights file"),
        (b"<!DOCTYPE html> Not found...", (), "not a whole Darknet weights file"),
        (b"", (), "not a whole Darknet weights file"),
        (darknet_file(layers[:3]), (), "cut short"),
        (whole, ("task.backbone.width=2", "init.part=backbone"), "another model: .* is negative"),
        (whole, ("task.neck.kind=csp",), "does not read a CSP neck"),
        (whole, ("task.backbone={type: resnet, depth: 10}",), "fit only the backbones darknet"),
    ):
        with pytest.raises(InputError, match=f"net.weights: .*{message}"):
            load(content, *overrides)
