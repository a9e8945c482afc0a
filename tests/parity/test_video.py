"""Against Model Garden, and against the 2D model."""

import json
import re

import jax
import numpy as np
import pytest
from parity.shaped_weights import shaped_weights
from support import HUB, blueprint_of, garden, reference

import seedbed
from seedbed.data.discovery import discover
from seedbed.data.video.discovery import VIDEOS
from seedbed.errors import ConfigError
from seedbed.nn import Mode
from seedbed.optim.update import Updater
from seedbed.resolve.experiment import load_config
from seedbed.training.initial import initial_weights

STORED = reference("garden_video")
BASE = "video_classification_kinetics600"


def logits_of(experiment, weights, pixels):
    blueprint, task = blueprint_of(experiment), experiment.task.build()
    mode = Mode(False, jax.random.key(0), np.arange(len(pixels)))
    forward = jax.jit(lambda x: task.forward(blueprint.assemble(x, {}), {"image": pixels}, mode))
    return forward(weights)


@pytest.mark.parametrize("kind", STORED["models"])
def test_a_narrow_models_logits_and_decay(kind):
    case, patterns = STORED["models"][kind], ["batch_norm", "self_gating.*bias", "dense"]
    stages = [{"use_self_gating": False} | each for each in case["changes"]["block_specs"]]
    stated = case["changes"] | {"block_specs": stages * 2}
    optimizer = {"type": "lars", "lars": {"exclude_from_layer_adaptation": patterns}}
    experiment = garden(
        f"task.model.backbone={json.dumps({'type': kind, kind: stated})}",
        f"trainer.optimizer_config.optimizer={json.dumps(optimizer)}",
        "task.losses.l2_weight_decay=1",
        base=BASE,
    ).experiment
    backbone = experiment.task.backbone
    halves = {
        x: getattr(backbone, x)[:2] for x in ("temporal_kernels", "temporal_strides", "self_gating")
    }
    backbone = backbone.replace(blocks=(2, 2), block="bottleneck", width=4, stem_width=64, **halves)
    experiment = experiment.replace(task=experiment.task.replace(backbone=backbone, num_classes=5))
    blueprint = blueprint_of(experiment)
    shapes = blueprint.param_shapes | blueprint.buffer_shapes
    weights = {path: shaped_weights(path.rpartition("/")[2], x.shape) for path, x in shapes.items()}
    pixels = 255 * np.random.default_rng(0).random((2, 9, 21, 20, 3), np.float32)
    np.testing.assert_allclose(logits_of(experiment, weights, pixels), case["logits"], atol=2e-5)
    l2 = Updater(experiment.optimizer, blueprint.param_shapes).l2_loss(weights)
    assert l2 == pytest.approx(case["l2"], 1e-4)
    spared = "|".join(experiment.optimizer.unadapted)
    ours = [x for x in blueprint.param_shapes if re.fullmatch(spared, x)]
    assert len(ours) == sum(bool(re.search("|".join(patterns), x)) for x in case["names"])


@pytest.mark.parametrize("classes", [400, 600])
def test_the_recipes_are_upstreams(classes):
    name = f"video_classification_kinetics{classes}"
    ours, imported = load_config(name), garden(base=name).experiment
    assert ours.optimizer == imported.optimizer
    for step in (0, 900, 5000):
        assert ours.schedule.rate(step, ours.clock()) == imported.schedule.rate(
            step, imported.clock()
        )
    # The seed's Kinetics-600 synchronises its batch norms, which 2.20 no longer does.
    norm = ours.task.backbone.norm.replace(unbiased_moving_variance=True)
    task = ours.task.replace(backbone=ours.task.backbone.replace(norm=norm))
    assert task == imported.task.replace(views=task.views)


def test_the_size_of_resnet3d_50():
    blueprint = blueprint_of(load_config(BASE))
    sizes = [
        sum(x.size for x in each.values())
        for each in (blueprint.param_shapes, blueprint.buffer_shapes)
    ]
    assert sizes == list(reference("garden_models")["resnet3d50_kinetics600"]["total"].values())


def test_the_splits_class_counts_must_agree():
    with pytest.raises(
        ConfigError, match=r"num_classes.* does not hold: the values are 600 and 400"
    ):
        garden("task.validation_data.num_classes=400", base=BASE)


def views_of(record, *settings):
    task = load_config(BASE, [*settings, "task.classes=['0', '42', '599']"]).task.build()
    return task.example(lambda _: record, 0, np.random.default_rng(0), False)["image"] / 255


@pytest.mark.parametrize("case", STORED["views"])
def test_several_clips_and_crops(case):
    class Video(list):
        def frames(self, indices):
            return (self[index] for index in indices)

    video = Video(np.random.default_rng(1).integers(256, size=case["shape"], dtype=np.uint8))
    views = "task.views={clips: 4, crops: 3, frames: 3, stride: 2, size: 6, short_side: 9}"
    np.testing.assert_allclose(
        views_of({"video": video}, views).mean((2, 3, 4)), case["means"], atol=3e-4
    )


def test_model_gardens_records(shared):
    files = shared / "reference/model_garden/files"
    expected = json.loads((files / "expected.json").read_text())["video"]["records"]
    source = discover(files / "video", VIDEOS)["train"].open()
    assert source.labels == [str(x["label"][0]) for x in expected]
    for index, case in enumerate(expected):
        views = "task.views={frames: 4, stride: 2, size: 12, short_side: 16}"
        (found,) = views_of(source.read(index), views)
        np.testing.assert_allclose(
            found.mean((1, 2, 3)), case["eval_clip_mean_per_frame"], atol=4e-3
        )


def test_model_gardens_files_import(shared, tmp_path):
    files = sorted((shared / "configs/model_garden/2024/video_classification").iterdir())
    assert len(files) == 5
    for file in files:
        report = seedbed.import_config(file)
        assert report.base == f"video_classification_kinetics{file.name[1:4]}"
        (tmp_path / "short.yaml").write_text(report.to_yaml())
        assert load_config(tmp_path / "short.yaml") == report.experiment


def test_inflated_weights_give_a_still_clip_the_image_models_logits(tmp_path):
    run = seedbed.load(HUB / "resnet")
    (tmp_path / "video.yaml").write_text(
        f"task: {{type: video, num_classes: {len(run.labels)}}}\n"
        "train: {steps: 1, batch_size: 1}\nschedule: {type: constant, learning_rate: 1}\n"
    )
    settings = [f"init.weights={HUB / 'resnet'}", "task.backbone.stem_temporal_kernel=5"]
    video = load_config(tmp_path / "video.yaml", settings)
    weights = initial_weights(video, blueprint_of(video))
    image = 255 * np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    expected = logits_of(
        run.config, run.predictor.weights.params | run.predictor.weights.buffers, image
    )
    np.testing.assert_allclose(
        logits_of(video, weights, image[:, None].repeat(3, 1)), expected, atol=1e-4
    )

    mean = load_config(tmp_path / "video.yaml", [*settings, "init.inflate=mean"])
    kernel = initial_weights(mean, blueprint_of(mean))["backbone/stem/conv1/kernel"]
    np.testing.assert_allclose(5 * kernel[0], weights["backbone/stem/conv1/kernel"][2], rtol=1e-6)
