import re

import jax
import numpy as np
import pytest
from support import reference

from seedbed.backbones.resnet import ResNetConfig
from seedbed.devices.mesh import Layout
from seedbed.nn import Blueprint, Mode
from seedbed.optim.optimizers import Sgd
from seedbed.resolve.experiment import load_config
from seedbed.seeding import key_data
from seedbed.training.step import StepInputs, TrainStep

TINY, PYTORCH = reference("axlearn_tiny_resnet"), reference("pytorch")
RESNET50 = load_config("resnet50_imagenet")
EVALUATION = Mode(False, None, None)


def from_axlearn(tree):
    renames = {"weight": "kernel", "downsample": "shortcut", "classifier": "head", "moving_": ""}
    return {re.sub("|".join(renames), lambda m: renames[m[0]], name): x for name, x in tree.items()}


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.fixture(scope="module")
def tiny():
    backbone = RESNET50.task.backbone.replace(blocks=(2, 1), block="bottleneck", width=4)
    unchanged = {"mean": (0,) * 3, "std": (1 / 255,) * 3}
    task = RESNET50.task.replace(
        backbone=backbone, num_classes=5, image=unchanged | {"size": np.shape(TINY["images"])[1:3]}
    )
    train = {"steps": 1, "batch_size": 4}
    experiment = RESNET50.replace(task=task, train=train, optimizer=Sgd(momentum=0))
    learner = TrainStep(experiment, Layout(experiment.mesh))
    weights = {k: np.array(x, np.float32) for k, x in from_axlearn(TINY["params"]).items()}
    shapes = learner.state_shapes
    state = shapes._replace(
        params={name: weights.pop(name) for name in shapes.params}, buffers=weights
    )
    batch = {"image": np.array(TINY["images"], np.float32), "label": np.array(TINY["labels"])}
    return learner, state, batch | {"valid": np.ones(4, bool), "id": np.arange(4)}


@pytest.mark.smoke
@pytest.mark.parametrize("phase", ["eval", "train"])
def test_axlearns_tiny_resnet_logits_and_loss(tiny, phase):
    learner, state, batch = tiny

    @jax.jit
    def forward(params, buffers):
        model = learner.blueprint.assemble(params, buffers)
        logits = learner.task.forward(model, batch, Mode(phase == "train", None, None))
        return {
            "logits": logits,
            "loss": learner.task.loss(logits, batch)["classification"].compute(),
        }

    assert_close(
        forward(state.params, state.buffers), {k: TINY[phase][k] for k in ("logits", "loss")}
    )


@pytest.mark.smoke
def test_the_train_step_has_axlearns_gradients_and_statistics(tiny):
    learner, state, batch = tiny
    after, measured = jax.jit(learner.step)(state, batch, key_data(0, ""), StepInputs(0, 1.0))
    gradients = {name: before - after.params[name] for name, before in state.params.items()}
    assert_close(gradients, from_axlearn(TINY["train"]["gradients"]))
    assert_close(after.buffers, from_axlearn(TINY["train"]["new_moving_statistics"]))
    assert measured.terms["classification"] == pytest.approx(TINY["train"]["loss"], rel=1e-5)


def test_resnet50_has_axlearns_shapes_decay_and_initial_values():
    learner = TrainStep(RESNET50, Layout(RESNET50.mesh))
    params, buffers = learner.blueprint.initial(0)
    expected = from_axlearn(reference("axlearn_resnet50_params")["params"])
    found = {
        name: {
            "shape": list(x.shape),
            "weight_decay_scale": learner.updater.decay_rates.get(name, 0) / 1e-4,
        }
        for name, x in (params | buffers).items()
    }
    assert found == expected
    for name, facts in from_axlearn(reference("axlearn_init")["weights"]).items():
        assert params[name].std() == pytest.approx(facts["measured_std"], rel=0.04), name


@pytest.mark.parametrize(("name", "size"), PYTORCH["backbone_sizes"].items())
def test_sizes_match_timm(name, size):
    gated, depth, variant = re.fullmatch(r"(se)?resnet(\d+)(d)?", name).groups()
    settings = {"stem": "v1", "shortcut": "average_pool"} if variant else {}
    config = ResNetConfig(depth=int(depth), se_ratio=1 / 16 if gated else 0, **settings)
    shapes = Blueprint(lambda rngs: config.build(3, rngs)).param_shapes
    assert sum(x.size for x in shapes.values()) == size


def from_timm(name, values):
    array = np.array(values, np.float32)
    for pattern, replacement in [
        (r"^conv1\.([036])", lambda m: f"stem/conv{int(m[1]) // 3 + 1}"),
        (r"^conv1\.([14])", lambda m: f"stem/norm{int(m[1]) // 3 + 1}"),
        (r"^bn1", "stem/norm3"),
        (r"^layer(\d)\.0", lambda m: f"stage{int(m[1]) - 1}/block0"),
        (r"downsample\.1", "shortcut/conv"),
        (r"downsample\.2", "shortcut/norm"),
        (r"se\.fc1", "gate/reduce"),
        (r"se\.fc2", "gate/expand"),
        ("bn", "norm"),
        ("weight", "kernel" if array.ndim == 4 else "scale"),
        ("running_var", "variance"),
        ("running_", ""),
        (r"\.", "/"),
    ]:
        name = re.sub(pattern, replacement, name)
    if array.ndim == 4:
        array = array[:, :, 0, 0].T if "gate" in name else array.transpose(2, 3, 1, 0)
    return name, array


@pytest.mark.parametrize("block", ["basic", "bottleneck"])
def test_resnet_d_with_squeeze_excitation_matches_timm(block):
    case = PYTORCH["resnet_d"][block]
    variant = {"stem": "v1", "shortcut": "average_pool", "se_ratio": 0.25, "activation": "swish"}
    config = ResNetConfig(blocks=(1, 1), block=block, width=2, **variant)
    blueprint = Blueprint(lambda rngs: config.build(3, rngs))
    weights = dict(from_timm(*item) for item in case["tensors"].items())
    assert weights.keys() == (blueprint.param_shapes | blueprint.buffer_shapes).keys()
    forward = jax.jit(lambda weights, x: blueprint.assemble(weights, {})(x, EVALUATION)[3])
    found = forward(weights, np.array(case["images"], np.float32))
    np.testing.assert_allclose(found, case["features"], rtol=1e-4, atol=1e-4)
