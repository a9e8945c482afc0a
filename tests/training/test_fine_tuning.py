import contextlib
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import HUB, TINY, blueprint_of, run_cli, saved_bytes

import seedbed
from seedbed.config.yaml_io import parse_yaml
from seedbed.errors import ConfigError, InputError, SeedbedError, UnsupportedError
from seedbed.optim.optimizers import AdamW
from seedbed.optim.update import Updater
from seedbed.pretrained import open_weights
from seedbed.pretrained.backbones import resized_positions
from seedbed.pretrained.weights import Pretrained
from seedbed.resolve.experiment import load_config
from seedbed.resolve.pretrained_defaults import validate_with_weights
from seedbed.training.initial import initial_weights

VIT = "task.backbone={type: vit, width: 8, depth: 2, heads: 1, mlp_width: 12, patch: 4}"


def loaded(*overrides, config="digits"):
    experiment = load_config(config, ["task.num_classes=3", *overrides])
    return initial_weights(experiment, blueprint_of(experiment))


@pytest.fixture
def vit(tmp_path):
    return shutil.copytree(HUB / "vit", tmp_path / "my vit")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_config_takes_what_it_leaves_out_from_the_weights(vit, colours, tmp_path, caplog):
    (file := tmp_path / "run.yaml").write_text(
        f"task: {{type: classification, image: {{size: 16}}}}\ninit: {{weights: {vit}}}\n"
        "train: {steps: 2, batch_size: 4}\nschedule: {type: constant, learning_rate: 0.1}\n"
    )
    run = seedbed.train(
        file, "task.backbone.dropout=0.1", data=colours, out=tmp_path / "run", stop_at=1
    )
    task = run.config.task
    assert (task.backbone.heads, task.backbone.dropout, task.image.std[0]) == (2, 0.1, 0.5)
    assert "resized from 3 x 3 to 4 x 4" in caplog.text
    assert "The head is reset: it was made for 4 classes, and the model has 3" in caplog.text
    assert "other settings" not in caplog.text
    shutil.rmtree(vit)
    assert seedbed.train(run.path / "config.yaml", out=run.path).step == 2


def test_a_config_takes_the_pixel_range_that_it_leaves_out_from_an_npz_file(tmp_path):
    def resolved(image, continued=None):
        text = (
            f"task: {{type: classification, backbone: vit, image: {image}}}\n"
            f"init: {{weights: {tmp_path / 'vit.npz'}}}\n"
            "train: {steps: 2, batch_size: 4}\nschedule: {type: constant, learning_rate: 0.1}\n"
        )
        return validate_with_weights(parse_yaml(text, "run.yaml"), [], continued)

    (tmp_path / "vit.npz").touch()
    image = resolved("{size: 32, std: [1, 1, 1]}").task.image
    assert (image.mean, image.std) == ((0.5,) * 3, (1,) * 3)
    # A run that was trained with another range resumes with that.
    earlier = resolved("{size: 32, mean: [0, 0, 0], std: [1, 1, 1]}")
    assert resolved("{size: 32}", earlier) == earlier


def test_weights_in_an_override_bring_their_conventions_unless_those_are_stated(vit, caplog):
    task = load_config("quick_vit", [f"init.weights={vit}", "task.image.std=[1, 1, 1]"]).task
    assert (task.image.mean, task.image.std) == ((0.5,) * 3, (1,) * 3)
    assert (task.backbone.activation, task.backbone.heads) == ("exact_gelu", 2)
    loaded(VIT, f"init.weights={vit}")
    assert "other settings: task.backbone.activation=exact_gelu" in caplog.text


def test_the_cure_for_another_backbone_works(vit):
    with pytest.raises(InputError, match="does not fit") as caught:
        loaded(f"init.weights={vit}", "task.backbone={type: resnet, blocks: [1], width: 4}")
    assert "backbone/token" in loaded(f"init.weights={vit}", str(caught.value).split("'")[1])


@pytest.mark.parametrize(
    ("overrides", "fresh", "message"),
    [
        (["task.num_classes=4"], set(), "Left at random: none"),
        (["task.num_classes=4", "init.part=backbone"], {"head"}, "Left at random: head/bias"),
        (["task.num_classes=4", "task.heteroscedastic={}"], {"noise"}, "noise is reset"),
        (["task.heteroscedastic={}"], {"head", "noise"}, "made for 4 classes"),
        (["task.backbone.representation=5"], {"head", "representation"}, "representation layer"),
    ],
)
def test_what_starts_at_random_is_reported(overrides, fresh, message, caplog):
    experiment = load_config(
        "digits", [VIT, f"init.weights={HUB / 'vit'}", "task.num_classes=3", *overrides]
    )
    blueprint = blueprint_of(experiment)
    left = blueprint.param_shapes.keys() - initial_weights(experiment, blueprint).keys()
    assert {path.removeprefix("backbone/").split("/")[0] for path in left} == fresh
    assert message in caplog.text


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("vit.layernorm.bias", None, "backbone/norm/bias is missing"),
        ("classifier.weight", None, "head/kernel is missing.*init.part=backbone"),
        ("classifier.weight", np.ones((4, 7)), r"head/kernel is \(7, 4\), not \(8, 4\)"),
        ("vit.layernorm.bias", np.ones(7), r"backbone/norm/bias is \(7,\), not \(8,\)"),
        ("vit.embeddings.position_embeddings", np.ones((1, 7, 8)), r"positions is \(7, 8\)"),
        ("vit.layernorm.bias", np.full(8, np.nan), "backbone/norm/bias is not finite"),
        ("vit.layer_scale.gamma", np.ones(8), "layer_scale.gamma has no place"),
    ],
)
@pytest.mark.parametrize("use", ["init.weights", "load"])
def test_a_missing_misshapen_or_stray_tensor_is_an_error(vit, use, name, value, message):
    tensors = safetensors.numpy.load_file(vit / "model.safetensors") | {name: value}
    kept = {name: np.float32(x) for name, x in tensors.items() if x is not None}
    safetensors.numpy.save_file(kept, vit / "model.safetensors")
    if use == "load":
        with pytest.raises(InputError, match=f"{message}|has no head"):
            seedbed.load(vit)
    else:
        with pytest.raises(InputError, match=message):
            loaded(VIT, f"init.weights={vit}", "task.num_classes=4")


def test_a_stray_tensor_is_an_error_also_when_only_the_backbone_is_loaded(vit):
    file = vit / "model.safetensors"
    stray = {"vit.encoder.layer.0.layer_scale1.lambda1": np.ones(8, np.float32)}
    safetensors.numpy.save_file(safetensors.numpy.load_file(file) | stray, file)
    with pytest.raises(InputError, match="lambda1 has no place"):
        loaded(VIT, f"init.weights={vit}", "init.part=backbone")


@pytest.mark.parametrize(
    ("file", "changes", "kind", "message"),
    [
        ("config.json", {"model_type": "swin"}, UnsupportedError, "model_type is 'swin'"),
        ("config.json", {"qkv_bias": False}, UnsupportedError, "qkv_bias is False"),
        ("config.json", {"hidden_size": "wide"}, InputError, "hidden_size cannot be 'wide'"),
        ("config.json", {"id2label": {"1": "a", "2": "b"}}, InputError, "skips an id"),
        ("preprocessor_config.json", {"resample": 0}, UnsupportedError, "resample is 0"),
        ("preprocessor_config.json", {"image_processor_type": "Bit"}, UnsupportedError, "no Bit"),
    ],
)
def test_a_model_that_seedbed_lacks_is_refused_by_name(vit, file, changes, kind, message):
    edit(vit / file, **changes)
    with pytest.raises(kind, match=message):
        seedbed.load(vit)


@pytest.mark.parametrize(
    ("architecture", "backbone"),
    [
        ("resnet34", {"depth": 34}),
        ("resnet50d", {"depth": 50, "stem": "v1", "shortcut": "average_pool"}),
        ("seresnet101", {"depth": 101, "se_ratio": 1 / 16}),
        ("wide_resnet50_2", None),
    ],
)
def test_timms_names(architecture, backbone, tmp_path):
    images = {"mean": [0] * 3, "std": [1] * 3, "input_size": [3, 64, 64]}
    config = {"architecture": architecture, "num_classes": 2, "pretrained_cfg": images}
    (tmp_path / "config.json").write_text(json.dumps(config | {"label_names": ["cat", "dog"]}))
    if backbone is None:
        with pytest.raises(UnsupportedError, match=architecture):
            seedbed.load(tmp_path)
    else:
        task = open_weights(str(tmp_path)).task
        assert backbone.items() <= task["backbone"].items()
        assert (task["classes"], task["image"]["size"]) == (["cat", "dog"], [64, 64])


@given(data=st.data())
def test_any_value_in_a_models_files_is_read_or_explained(tmp_path_factory, data):
    name = data.draw(st.sampled_from(["vit", "resnet"]))
    folder = shutil.copytree(HUB / name, tmp_path_factory.mktemp("hub") / name)
    file = folder / data.draw(st.sampled_from(["config.json", "preprocessor_config.json"]))
    key = data.draw(st.sampled_from(sorted(json.loads(file.read_text()))))
    edit(
        file, **{key: data.draw(st.sampled_from([None, -1, 0, 0.5, 1e99, "x", [], {}, [0], True]))}
    )
    with contextlib.suppress(SeedbedError):
        assert len(seedbed.load(folder).labels) == 4


def test_pickles_and_bad_names_are_explained(vit):
    (vit / "model.safetensors").rename(vit / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"has no model\.safetensors.*no pickled weights"):
        seedbed.load(vit)
    result = run_cli("predict", "hf:a/b/c", "photo.png")
    assert (result.returncode, "Write hf:OWNER/NAME" in result.stderr) == (2, True)


def test_a_model_that_cannot_be_fetched_is_explained(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    result = run_cli("train", "finetune_resnet18", "--out", tmp_path / "run", env=offline)
    assert result.returncode == 2
    assert "hf:timm/resnet18.a1_in1k: config.json cannot be fetched" in result.stderr


@given(*[st.tuples(st.integers(1, 6), st.integers(1, 6))] * 2)
def test_bilinear_positions_are_scipys_zoom(old, new):
    table = np.random.default_rng(0).normal(size=(1 + old[0] * old[1], 3))
    weights = Pretrained({"backbone/positions": table}, {"image": {"size": old}})
    shapes = {"backbone/positions": (1 + new[0] * new[1], 3), "backbone/token": (3,)}
    found = resized_positions(weights, shapes, {"image": {"size": new}}, "bilinear")
    zoom = (new[0] / old[0], new[1] / old[1], 1)
    grid = ndimage.zoom(table[1:].reshape(*old, 3), zoom, order=1, mode="nearest")
    expected = np.concatenate([table[:1], grid.reshape(-1, 3)])
    np.testing.assert_allclose(found.get("backbone/positions", table), expected, atol=1e-9)


def test_another_run_gives_its_weights_at_any_step(trained):
    for location in (trained.path, f"{trained.path}:60"):
        arrays = loaded(*TINY, f"init.weights={location}", "task.classes=[blue, green, red]")
        np.testing.assert_array_equal(arrays["head/kernel"], trained.model.head.kernel[...])
    with pytest.raises(InputError, match="has no step 7"):
        loaded(*TINY, f"init.weights={trained.path}:7")


def test_a_frozen_part_stays_as_it_was_and_answers_as_in_evaluation(trained, colours, tmp_path):
    settings = (*TINY, f"init.weights={trained.path}", "optimizer.frozen=[backbone]", "ema={}")
    unaugmented = ("task.augment=[]", "train.batch_size=24", "train.microbatches=3")
    run = seedbed.train("digits", *settings, *unaugmented, data=colours, out=tmp_path)
    before, after = saved_bytes(trained.path), saved_bytes(run.path)
    assert {name for name, x in after.items() if before.get(name) != x} == {
        f"{kind}/head/{leaf}"
        for kind in ("params", "optimizer/trace", "ema")
        for leaf in ("kernel", "bias")
    }
    scores = trained.evaluate(split="train")[0]
    assert run.metrics[0]["loss"] == pytest.approx(scores["loss"], rel=1e-5)
    assert run.metrics[0]["precision_at_1"] == scores["top1"]


def test_check_counts_only_what_is_trained(caplog):
    settings = ("task.backbone=toys:OneLayer", "task.image.size=2")
    report = seedbed.check("digits", *settings, "optimizer.frozen=[backbone/body, backbone/ga]")
    assert (report.parameters, report.frozen_parameters) == (3 + 3 * 10 + 10, 4 * 3 + 3)
    assert "optimizer.frozen.1 has no effect" in caplog.text
    with pytest.raises(ConfigError, match="leaves nothing to train"):
        seedbed.check("digits", *settings, "optimizer.frozen=[.*]")


def test_a_part_trains_as_it_would_at_its_own_rate():
    params = dict.fromkeys(
        ["backbone/block1/kernel", "backbone/block10/kernel"], np.float32([1, 2])
    )
    plain = AdamW(weight_decay=0.1, decay_after_update={"rules": 0.2})
    scaled = plain.replace(rate_scales=[{"pattern": "backbone/block1", "scale": 0.1}])

    def after(config, rate):
        updater = Updater(config, params)
        return list(updater(params, updater.initial_slots(params), params, rate).params.values())

    np.testing.assert_allclose(
        after(scaled, 0.5), [after(plain, 0.05)[0], after(plain, 0.5)[1]], 1e-6
    )
