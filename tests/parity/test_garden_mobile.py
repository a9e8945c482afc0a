"""Model Garden's mobile and dilated backbones, AutoAugment, and Keras's later optimizers."""

import collections
import json
import re

import jax
import numpy as np
import pytest
from flax import nnx
from parity.mobile_cases import CASES, OPTIMIZERS, images, keyed_weights
from support import blueprint_of, garden, reference

import seedbed
from seedbed.data.augment_policies import POLICIES
from seedbed.importers.augmentation import operations_named
from seedbed.nn import Blueprint, Mode
from seedbed.optim.update import Updater
from seedbed.pretrained.formats.object_graph import Node
from seedbed.pretrained.models.garden.checkpoint import _sources
from seedbed.pretrained.weights import TargetModel

UPSTREAM = reference("garden_mobile")
EVALUATION = Mode(False, None, None)
QUICK = ("MobileNetV1", "MobileNetV4ConvSmall", "MobileDetGPU", "49XS")
FOLDER = "configs/upstream/model_garden/vision/image_classification"


def imported(name, *overrides):
    case = CASES[name]
    model = {
        "num_classes": 5,
        "input_size": [case.size, case.size, 3],
        "norm_activation": {"norm_epsilon": 0.01, "activation": "swish"},
        "backbone": {"type": case.kind, case.kind: case.settings},
    }
    settings = (f"task.model={json.dumps(model)}", "task.losses.l2_weight_decay=1", *overrides)
    return garden(*settings, base="mobilenet_imagenet").experiment


def upstreams_weights(name, experiment, blueprint):
    """Passes the weights that upstream had at each key of its checkpoint through the name map."""
    root, variables = Node(), UPSTREAM["models"][name]["variables"]
    for key, (keras_name, _) in variables.items():
        node = root
        for step in key.split("/"):
            node = node.children.setdefault(step, Node())
        node.key, node.variable_name = key, keras_name
    shapes = {
        path: x.shape for path, x in (blueprint.param_shapes | blueprint.buffer_shapes).items()
    }
    model = TargetModel(experiment.task, shapes)
    sources = _sources(root["model"].layers[0], root["model"], model, None)
    assert (sources.keys(), len(sources)) == (shapes.keys(), len(variables))
    arrays = {}
    for path, ((variable,), layout) in sources.items():
        array = layout(keyed_weights(variable.key, variables[variable.key][1], CASES[name].gain))
        assert np.squeeze(array).shape == tuple(side for side in shapes[path] if side > 1), path
        arrays[path] = array.reshape(shapes[path])
    return [
        {x: arrays[x] for x in each} for each in (blueprint.param_shapes, blueprint.buffer_shapes)
    ]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in CASES]
)
def test_a_backbone_gives_upstreams_logits_levels_and_l2_loss(name):
    expected, experiment = UPSTREAM["models"][name], imported(name)
    blueprint = blueprint_of(experiment)
    params, buffers = upstreams_weights(name, experiment, blueprint)
    config = experiment.task.backbone
    if "idle_top" in dict(config):
        config = config.replace(idle_top=True)
    of_detector = Blueprint(lambda rngs: config.build(3, rngs))

    @jax.jit
    def outputs(params, buffers, x):
        own = [
            {k.removeprefix("backbone/"): v for k, v in each.items()} for each in (params, buffers)
        ]
        own = [{k: v for k, v in each.items() if not k.startswith("head")} for each in own]
        levels = of_detector.assemble(*own)(x, EVALUATION)
        return blueprint.assemble(params, buffers)(x, EVALUATION), levels

    logits, levels = outputs(params, buffers, images(CASES[name].size))
    scale = np.abs(expected["logits"]).max()
    assert np.abs(np.subtract(*expected["logits"])).max() > 1e-3 * scale, "the images have faded"
    np.testing.assert_allclose(logits, expected["logits"], 0, 1e-4 * scale)
    for level, values in expected["levels"].items():
        if not (name in ("MobileNetMultiMAXSeg", "MobileNetMultiAVGSeg") and level == "6"):
            found = levels[int(level)][:, -1, 0, :8]
            np.testing.assert_allclose(found, values, 0, 1e-4 * np.abs(values).max(), err_msg=level)
    l2 = jax.jit(Updater(experiment.optimizer, params).l2_loss)(params)
    assert l2 == pytest.approx(expected["l2"], rel=1e-4)


@pytest.mark.parametrize("name", [x for x in CASES if x != "MobileNetV1" and "Det" not in x])
def test_blocks_are_skipped_as_often_as_upstream(name):
    model = imported(name).task.backbone.build(3, None)
    blocks = (x for _, x in nnx.iter_modules(model) if hasattr(x, "drop_rate"))
    found = sorted(x.drop_rate for x in blocks if not hasattr(x, "unit"))
    assert found == pytest.approx(sorted(UPSTREAM["models"][name]["drop_rates"]))


@pytest.mark.parametrize("pattern", ["batch_normalization", "bias", "depthwise_kernel", "gamma"])
@pytest.mark.parametrize(
    "name", ["MobileNetV1", "MobileNetV3Large", "MobileNetV4HybridMedium", "MobileDetCPU", "49S"]
)
def test_a_pattern_over_keras_names_selects_as_many_tensors(name, pattern):
    adamw = {"weight_decay_rate": 1, "exclude_from_weight_decay": [pattern]}
    stated = json.dumps({"type": "adamw", "adamw": adamw})
    experiment = imported(name, f"trainer.optimizer_config.optimizer={stated}")
    paths, names = blueprint_of(experiment).param_shapes, UPSTREAM["models"][name]["names"]
    spared = paths.keys() - experiment.optimizer.decay(paths).rates.keys()
    assert len(spared) == sum(bool(re.search(pattern, x)) for x in names)


@pytest.mark.parametrize("file", UPSTREAM["counts"])
def test_upstreams_configs_need_no_base_and_have_its_sizes(file, shared):
    report = seedbed.import_config(shared / FOLDER / file)
    assert report.base == ("mobilenet_imagenet" if "mobile" in file else "resnet_imagenet")
    blueprint = blueprint_of(report.experiment)
    shapes = {"trainable": blueprint.param_shapes, "non_trainable": blueprint.buffer_shapes}
    found = {kind: sum(x.size for x in each.values()) for kind, each in shapes.items()}
    assert found == UPSTREAM["counts"][file]


@pytest.mark.parametrize("name", sorted(POLICIES.keys() - {"detection_v0"}))
def test_auto_augment_draws_from_upstreams_policy(name):
    theirs = name.replace("deeplab", "deeplab_policy")
    stated = {"type": "autoaug", "autoaug": {"augmentation_name": theirs}}
    augment = garden(f"task.train_data.aug_type={json.dumps(stated)}").experiment.task.augment[-1]
    policy = [
        [(*operations_named([operation]), *numbers) for operation, *numbers in steps]
        for steps in UPSTREAM["policies"][theirs]
    ]
    assert POLICIES[augment.policy] == policy

    expected, rng, draws = collections.Counter(), np.random.default_rng(0), 4000
    for operation, probability, magnitude in (step for steps in policy for step in steps):
        expected[operation, magnitude] += probability / len(policy)
    found = collections.Counter(step for _ in range(draws) for step in augment.draw(rng))
    assert found.keys() <= expected.keys()
    assert {step: found[step] / draws for step in expected} == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_keras_later_optimizers_take_upstreams_steps(kind):
    stated = json.dumps({"type": kind, kind: OPTIMIZERS[kind]})
    no_l2 = "task.losses.l2_weight_decay=0"
    config = garden(f"trainer.optimizer_config.optimizer={stated}", no_l2).experiment.optimizer
    params = {"head/bias": np.float32([0.5, -1, 2])}
    updater = Updater(config, params)
    slots, update = updater.initial_slots(params), jax.jit(updater)
    for _ in range(3):
        params, slots, _ = update(params, slots, {"head/bias": params["head/bias"] ** 3}, 0.1)
    np.testing.assert_allclose(params["head/bias"], UPSTREAM["optimizers"][kind], 1e-5)
