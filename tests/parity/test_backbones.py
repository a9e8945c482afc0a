"""ConvNeXt, EfficientNet, MobileNet, DeiT and DINOv2 against timm and Transformers."""

import json
import lzma
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from parity.named_weights import images, named_weights
from parity.test_published_models import logits_for, photo, published, skipping_without_the_hub  # noqa: F401

from seedbed.errors import InputError
from seedbed.experiment.init import InitConfig
from seedbed.nn import Blueprint, Mode
from seedbed.pretrained import open_weights
from seedbed.pretrained.loading import load_weights
from seedbed.pretrained.models.timm_classifier import TimmClassifier
from seedbed.pretrained.registry import hub_converters
from seedbed.resolve.experiment import load_config
from seedbed.tasks.classification import ClassificationConfig

STORED = json.loads(
    lzma.decompress((Path(__file__).parent / "reference" / "backbones.json.xz").read_bytes())
)
CONVERTERS = {
    name: converter
    for converter in hub_converters()
    if isinstance(converter, TimmClassifier)
    for name in converter.backbones
}
EVALUATING = Mode(False, None, None)


def save_weights(folder, shapes):
    tensors = {name: named_weights(name, shape) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder / "model.safetensors"


def publish_dinov2(stored, folder):
    save_weights(folder, stored["shapes"])
    (folder / "config.json").write_text(json.dumps(stored["config"]))
    (folder / "preprocessor_config.json").write_text('{"size": 16}')


def classifier(backbone, size):
    task = {"backbone": backbone, "image": {"size": size}, "num_classes": 5}
    return ClassificationConfig.model_validate(task)


def loaded(weights, config, part="all"):
    blueprint = Blueprint(config.build().build_model)
    arrays = load_weights(InitConfig(weights=str(weights), part=part), config, blueprint, seed=0)
    return blueprint, arrays


@pytest.mark.parametrize("name", STORED["timm"])
def test_timms_logits_and_feature_levels(name, tmp_path):
    stored = STORED["timm"][name]
    config = classifier(CONVERTERS[name].backbones[name], stored["size"])
    blueprint, arrays = loaded(save_weights(tmp_path, stored["shapes"]), config)

    @jax.jit
    def outputs(arrays, x):
        model = blueprint.assemble(arrays, {})
        return model(x, EVALUATING), model.backbone(x, EVALUATING)

    logits, levels = outputs(arrays, images(*stored["size"]))
    assert np.abs(logits[0] - logits[1]).max() > 2e-3  # The image still matters at the end.
    np.testing.assert_allclose(logits, stored["logits"], 1e-4, 1e-4)
    for level, expected in enumerate(stored["levels"], 2):
        np.testing.assert_allclose(levels[level][0, -1, -1], expected, 1e-4, 1e-4)


@pytest.mark.parametrize("name", STORED["timm_vits"])
def test_the_logits_of_timms_vits_made_narrow(name, tmp_path):
    stored = STORED["timm_vits"][name]
    hidden = stored["shapes"]["blocks.0.mlp.fc2.weight"][1]
    narrow = {"width": 12, "depth": 2, "heads": 2, "patch": 4, "mlp_width": hidden}
    config = classifier(CONVERTERS[name].backbones[name] | narrow, stored["size"])
    blueprint, arrays = loaded(save_weights(tmp_path, stored["shapes"]), config)
    logits = jax.jit(lambda x: blueprint.assemble(arrays, {})(x, EVALUATING))(images(12, 12))
    np.testing.assert_allclose(logits, stored["logits"], atol=1e-4)


@pytest.mark.parametrize("name", STORED["dinov2"])
def test_transformers_dinov2_at_another_image_size(name, tmp_path):
    stored = STORED["dinov2"][name]
    publish_dinov2(stored, tmp_path)
    config = classifier(open_weights(str(tmp_path)).task["backbone"], stored["size"])
    blueprint, arrays = loaded(tmp_path, config)
    x = images(*stored["size"])
    logits = jax.jit(lambda x: blueprint.assemble(arrays, {})(x, EVALUATING))(x)
    np.testing.assert_allclose(logits, stored["logits"], atol=1e-4)


def test_every_claimed_name_has_timms_shapes_stored():
    unchecked = CONVERTERS.keys() - STORED["timm_shapes"].keys()
    assert all("resnet" in name for name in unchecked)  # timm lacks some of the c and d forms.


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED["timm_shapes"])
def test_every_tensor_of_timms_model_has_its_place(name):
    stored, converter = STORED["timm_shapes"][name], CONVERTERS[name]
    tensors = {key: np.broadcast_to(np.float32(0), x) for key, x in stored["shapes"].items()}
    config = classifier(converter.backbones[name], stored["size"])
    blueprint = Blueprint(config.build().build_model)
    ours = blueprint.param_shapes | blueprint.buffer_shapes
    theirs = converter.convert(tensors)
    assert {path: x.shape for path, x in theirs.items()} == {p: x.shape for p, x in ours.items()}
    assert config.backbone.conventions().get("heads") == stored["heads"]


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED["published"])
def test_published_models_give_timms_logits(name, photo):  # noqa: F811
    run = published(name)
    assert run.labels[1] == "goldfish, Carassius auratus"
    found = logits_for(run, photo(301, 400))
    np.testing.assert_allclose(found, STORED["published"][name], atol=1e-3, rtol=0)


@pytest.mark.slow
def test_published_dinov2_gives_transformers_pooled_output(photo):  # noqa: F811
    run = published("facebook/dinov2-small")
    (found,) = run.embed(photo(301, 400))
    np.testing.assert_allclose(found, STORED["facebook/dinov2-small"], atol=1e-3, rtol=0)
    assert run.predict(photo(301, 400), embeddings=True)[0].keys() == {"file", "embedding"}
    assert run.labels == ()
    with pytest.raises(InputError, match="has no head"):
        run.predict(photo(301, 400))


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        ("quick_retinanet", "mobilenetv4_conv_small_035"),
        ("quick_maskrcnn", "convnext_atto"),
        ("quick_yolo", "tf_efficientnet_lite0"),
        ("retinanet_spinenet_coco", "dinov2"),
        ("quick_yolo", "dinov2"),
    ],
)
def test_naming_the_weights_gives_a_detector_its_whole_backbone(recipe, name, tmp_path):
    if name == "dinov2":
        publish_dinov2(STORED["dinov2"][name], tmp_path)
    else:
        save_weights(tmp_path, STORED["timm"][name]["shapes"])
        images_as = {"mean": [0.5] * 3, "std": [0.5] * 3}
        config = {"architecture": name, "num_classes": 5, "pretrained_cfg": images_as}
        (tmp_path / "config.json").write_text(json.dumps(config))
    overrides = [f"init.weights={tmp_path}", "task.image.size=[96, 160]", "task.classes=[a, b]"]
    experiment = load_config(recipe, overrides)
    task = experiment.task.for_fake_data()
    blueprint = Blueprint(task.build().build_model)
    arrays = load_weights(experiment.init, task, blueprint, seed=0)
    paths = blueprint.param_shapes | blueprint.buffer_shapes
    assert arrays.keys() == {path for path in paths if path.startswith("backbone/")}
