import functools
import json
import re
import shutil

import jax
import numpy as np
import pytest
from support import TESTS, blueprint_of, garden, reference, stepping

import seedbed
from seedbed.backbones.darknet import DarknetConfig
from seedbed.data.distortions import RandAugment
from seedbed.errors import InputError
from seedbed.importers.augmentation import operations_named
from seedbed.nn import Blueprint, Mode
from seedbed.resolve.experiment import load_config
from seedbed.training.initial import initial_weights

VISION, MODELS = reference("garden_vision"), reference("garden_models")
IMAGES = np.random.default_rng(0).normal(size=(2, 40, 40, 3)).astype(np.float32)
EVALUATION = Mode(False, None, None)
TINY_RS = (
    "task.model={num_classes: 5, add_head_batch_norm: true}",
    "task.model.norm_activation.norm_epsilon=0.001",
    "task.model.backbone.resnet.depth_multiplier=0.03125",
)


def loaded_model(experiment):
    blueprint = blueprint_of(experiment)
    return blueprint.assemble(initial_weights(experiment, blueprint), {})


@pytest.mark.parametrize(
    ("name", "experiment"),
    [
        ("darknet53_classifier", lambda: load_config("darknet53_imagenet")),
        (
            "cspdarknet53_classifier",
            lambda: load_config("darknet53_imagenet", ["task.backbone.csp=true"]),
        ),
        ("resnet50_classifier", lambda: garden().experiment),
        *((name, functools.partial(load_config, name)) for name in MODELS if "coco" in name),
    ],
)
def test_sizes(name, experiment):
    blueprint = blueprint_of(experiment())
    shapes = {"trainable": blueprint.param_shapes, "non_trainable": blueprint.buffer_shapes}
    assert {kind: sum(x.size for x in each.values()) for kind, each in shapes.items()} == MODELS[
        name
    ]["total"]


@pytest.mark.parametrize("name", ["darknet53 leaky", "cspdarknet53 mish"])
def test_darknets_features(name):
    is_csp = name.startswith("csp")
    config = DarknetConfig(
        blocks=(1, 2, 8), width=2, csp=is_csp, activation="mish" if is_csp else "leaky_relu"
    )
    blueprint, units = Blueprint(lambda rngs: config.build(3, rngs)), ["stem"]
    for stage, size in enumerate(config.blocks):
        blocks = [f"block{n}/{unit}" for n in range(size) for unit in ("reduce", "expand")]
        order = (
            ["down", "bypass", "enter", *blocks, "leave", "join"] if is_csp else ["down", *blocks]
        )
        units += [f"stage{stage}/{unit}" for unit in order]
    params, buffers = blueprint.initial(0)
    for number, path in enumerate(f"{unit}/conv/kernel" for unit in units):
        params[path] = np.float32(np.random.default_rng(number).normal(size=params[path].shape))
    features = jax.jit(lambda *x: blueprint.assemble(*x)(IMAGES, Mode(True, None, None)))(
        params, buffers
    )
    np.testing.assert_allclose(features[3][:, ::2, ::2, :4], VISION[name], atol=1e-3)


@pytest.mark.smoke
def test_a_resnet_rs_checkpoint_gives_upstreams_logits():
    weights = f"task.init_checkpoint={TESTS}/parity/reference/garden_resnet_rs"
    model = loaded_model(garden(*TINY_RS, weights, base="resnet_rs_imagenet").experiment)
    logits = jax.jit(lambda x: model(x, EVALUATION))(IMAGES)
    np.testing.assert_allclose(logits, VISION["resnet_rs"]["logits"], 1e-4, 1e-5)


@pytest.mark.parametrize(
    "patterns",
    [
        ["batch_normalization", "bias"],
        ["bias"],
        ["gamma", "beta"],
        ["dense"],
        ["squeeze"],
        ["^conv2d"],
        ["block.*kernel"],
    ],
)
def test_a_pattern_over_keras_names_selects_as_many_tensors(patterns):
    lars = {"type": "lars", "lars": {"weight_decay_rate": 1, "exclude_from_weight_decay": patterns}}
    stated = f"trainer.optimizer_config.optimizer={json.dumps(lars)}"
    experiment = garden(*TINY_RS, stated, base="resnet_rs_imagenet").experiment
    paths = blueprint_of(experiment).param_shapes
    spared = paths.keys() - experiment.optimizer.decay(paths).rates.keys()
    names = VISION["resnet_rs"]["names"]
    assert (len(paths), len(spared)) == (
        len(names),
        sum(bool(re.search("|".join(patterns), x)) for x in names),
    )


@pytest.mark.parametrize("case", VISION["operations"])
def test_rand_augments_operations(case):
    class AlwaysPositive:
        choice = staticmethod(max)

    name, magnitude = case.split()
    image = np.random.default_rng(0).integers(20, 230, (17, 19, 3), np.uint8)
    augment = RandAugment(translate=4, fill="reflect")
    found = augment.apply(*operations_named([name]), int(magnitude), image, AlwaysPositive)
    found = found[::2, ::2].astype(int)
    expected = np.frombuffer(bytes.fromhex(VISION["operations"][case]), np.uint8).reshape(
        found.shape
    )
    if re.match("Rotate|Shear|Translate", name):  # A tie between two pixels may go either way.
        assert (found == expected).mean() > 0.85
    else:
        assert np.abs(found - expected).max() <= 1


@pytest.fixture
def checkpoint(shared, tmp_path):
    source = shared / "reference/model_garden/files/resnet10_checkpoint"
    return shutil.copytree(source, tmp_path / "resnet10 [1]", copy_function=shutil.copyfile)


def resnet10(folder, *overrides):
    identity = f"task.image={{size: 40, mean: [0, 0, 0], std: {[1 / 255] * 3}}}"
    settings = (f"init.weights={folder}", "train.batch_size=2", identity, *overrides)
    return seedbed.import_config(folder / "params.yaml", *settings).experiment


def test_the_resnet10_checkpoint_gives_upstreams_logits_and_steps(checkpoint):
    expected, images = (
        json.loads((checkpoint / "expected.json").read_text()),
        np.load(checkpoint / "input.npy"),
    )
    experiment = resnet10(checkpoint)
    blueprint = blueprint_of(experiment)
    logits = jax.jit(
        lambda state: blueprint.assemble(state.params, state.buffers)(images, EVALUATION)
    )
    state, step = stepping(experiment)
    state = state.weights_with(initial_weights(experiment, blueprint))._replace(
        optimizer=state.optimizer
    )
    np.testing.assert_allclose(logits(state), expected["logits"], atol=1e-4)
    for done, after in enumerate(expected["two_train_steps"]["steps"]):
        batch = {"image": images, "label": expected["two_train_steps"]["labels"]}
        state, measured = step(state, batch, experiment.schedule.rate(done, experiment.clock()))
        found = {
            "loss": sum(measured.terms.values()),
            "head_bias": state.params["head/bias"],
            "stem_bn_moving_mean": state.buffers["backbone/stem/norm1/mean"],
            "stem_bn_moving_variance": state.buffers["backbone/stem/norm1/variance"],
            "eval_logits": logits(state),
        }
        for name, values in after.items():
            np.testing.assert_allclose(found[name], values, atol=1e-4, rtol=0, err_msg=name)


def test_a_backbone_is_fine_tuned_and_exported_weights_load_again(
    checkpoint, colours, tmp_path, caplog
):
    def train(out, *overrides):
        frozen = ("schedule.learning_rate=0", "train.steps=1", "eval.sets={}")
        return seedbed.train(
            resnet10(checkpoint), *frozen, *overrides, data=colours, out=tmp_path / out
        )

    with pytest.raises(
        InputError, match=r"head/bias is \(10,\), not \(3,\).* Set init.part=backbone"
    ):
        train("run", "init.reset_head=false")
    run = train("run", "init.part=backbone")
    assert "Left at random: head/bias, head/kernel" in caplog.text
    kernel = loaded_model(resnet10(checkpoint)).backbone.stem.conv1.kernel[...]
    np.testing.assert_array_equal(run.model.backbone.stem.conv1.kernel[...], kernel)
    again = train("again", f"init.weights={run.export(tmp_path / 'w.safetensors')}", "seed=1")
    np.testing.assert_array_equal(again.model.head.kernel[...], run.model.head.kernel[...])


@pytest.mark.parametrize(
    ("override", "harmed", "message"),
    [
        ("init.weights=/no/such/ckpt", None, "holds no weights"),
        ("init.weights=s3://bucket/ckpt", None, "init.weights=PATH"),
        ("init.weights={}/params.yaml", None, "not a sound safetensors file"),
        ("task.backbone.depth=18", None, "stage0/block1/conv1/kernel is missing"),
        ("task.backbone.uniform_stages=false", None, "has no place in the model"),
        ("init.weights={}/ckpt-1", "ckpt-1.index", "is damaged"),
        ("init.weights={}/ckpt-1.index", "ckpt-1.data-00000-of-00001", "fails its checksum"),
    ],
)
def test_weights_that_are_absent_or_harmed_are_refused(checkpoint, override, harmed, message):
    if harmed:
        content = bytearray((checkpoint / harmed).read_bytes())
        content[1000] ^= 1
        (checkpoint / harmed).write_bytes(content)
    experiment = load_config(resnet10(checkpoint), [override.format(checkpoint)])
    with pytest.raises(InputError, match=message):
        loaded_model(experiment)
