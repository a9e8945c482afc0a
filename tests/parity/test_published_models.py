import contextlib
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from support import HUB, reference

import seedbed
from seedbed.errors import InputError
from seedbed.experiment.init import InitConfig
from seedbed.nn import Blueprint, Mode
from seedbed.pretrained import open_weights
from seedbed.pretrained.loading import load_weights
from seedbed.tasks.classification import ClassificationConfig

STORED = reference("hub")


@pytest.fixture
def photo(tmp_path):
    """The one that make_hub_reference.py draws."""

    def photo(height, width):
        rng = np.random.default_rng(0)
        blocks = rng.integers(0, 200, (10, 10, 3)).repeat(40, 0).repeat(40, 1)[:height, :width]
        pixels = (blocks + rng.integers(0, 56, blocks.shape)).astype(np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photo.png")
        return tmp_path / "photo.png"

    return photo


def logits_for(run, file):
    task = run.config.task.build()
    image = task.example(lambda _: task.read_input(file), 0, None, training=False)["image"]
    mode = Mode(False, None, None)
    return jax.jit(task.forward, static_argnums=2)(run.model, {"image": image[None]}, mode)[0]


def logits_with(weights, task):
    config = ClassificationConfig.model_validate(task)
    blueprint = Blueprint(config.build().build_model)
    shapes = blueprint.param_shapes | blueprint.buffer_shapes
    init = InitConfig(weights=str(weights))
    arrays = load_weights(init, config, blueprint, seed=0)
    assert arrays.keys() == shapes.keys()
    images = np.random.default_rng(0).normal(size=(2, *config.image.size, 3)).astype(np.float32)
    return jax.jit(lambda: blueprint.assemble(arrays, {})(images, Mode(False, None, None)))()


@pytest.mark.smoke
@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_transformers_logits_for_a_photo(name, photo):
    run = seedbed.load(HUB / name)
    assert run.labels == ("crane, the bird", "hen", "crane, the bird (2)", "owl")
    found = logits_for(run, photo(57, 90))
    np.testing.assert_allclose(found, STORED["transformers"][name], atol=1e-4)


def test_transformers_resizing_of_positions():
    task = open_weights(str(HUB / "vit")).task | {"image": {"size": [20, 16]}}
    expected = STORED["transformers"]["vit at 20 x 16"]
    np.testing.assert_allclose(logits_with(HUB / "vit", task), expected, atol=1e-4)
    bare_file = HUB / "vit" / "model.safetensors"
    np.testing.assert_allclose(logits_with(bare_file, task), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("basic", {}),
        (
            "se_d",
            {"block": "bottleneck", "stem": "v1", "shortcut": "average_pool", "se_ratio": 0.25},
        ),
    ],
)
def test_timms_logits_from_a_bfloat16_file(name, settings):
    backbone = {"type": "resnet", "blocks": [1] * 4, "width": 2, "stem_width": 64} | settings
    task = {"backbone": backbone, "image": {"size": 36}, "num_classes": 4}
    found = logits_with(HUB / f"timm_{name}.safetensors", task)
    np.testing.assert_allclose(found, STORED["timm"][name], 1e-5, 1e-4)


@contextlib.contextmanager
def skipping_without_the_hub():
    try:
        yield
    except InputError as error:
        if "cannot be fetched" in str(error) and not os.environ.get("CI"):
            pytest.skip("needs the Hugging Face hub")
        raise


def published(name):
    with skipping_without_the_hub():
        return seedbed.load(f"hf:{name}")


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED["published"])
def test_published_models_give_their_own_librarys_logits(name, photo):
    run = published(name)
    assert run.labels[1] == "goldfish, Carassius auratus"
    found = logits_for(run, photo(301, 400))
    np.testing.assert_allclose(found, STORED["published"][name], atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.optimised
def test_resnet50_knows_real_photos(shared_data, tmp_path):
    run, folder = published("timm/resnet50.a1_in1k"), shared_data / "imagenet_sample"
    synsets = [line.split()[0] for line in (folder / "synsets.txt").read_text().splitlines()]
    hits = {x["file"]: synsets[x["class_id"]] in x["file"] for x in run.predict(folder / "images")}
    assert len(hits) == 200
    assert np.mean(list(hits.values())) >= 0.93

    some = sorted(hits, key=hits.get)[:20]  # The mistakes come first.
    for file in map(Path, some):
        shutil.copytree(file.parent, tmp_path / file.parent.name)
    assert run.evaluate(tmp_path)[0]["top1"] == np.mean([hits[file] for file in some])
