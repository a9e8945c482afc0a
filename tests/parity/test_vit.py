import re

import jax
import numpy as np
import pytest
from support import blueprint_of, garden, reference

from seedbed.backbones.vit import VitConfig
from seedbed.config import Clock
from seedbed.nn import Blueprint, Mode
from seedbed.optim.update import Updater
from seedbed.resolve.experiment import load_config
from seedbed.tasks.classification import ClassificationConfig
from seedbed.tasks.classification.losses import SigmoidCrossEntropy

TINY, SIZES, GARDEN = map(reference, ("baselines_tiny_vit", "baselines_vit_params", "garden_vit"))
EVALUATION = Mode(False, None, None)
RENAMED = {
    r":0|Transformer/|encoder/|posembed_input/|MlpBlock_3/": "",
    r"transformer_encoder_block/": "block0/",
    r"(transformer_encoder_|encoder)block_": "block",
    r"LayerNorm_0|self_attention_layer_norm": "norm1",
    r"LayerNorm_2|output_layer_norm": "norm2",
    r"encoder_norm|layer_normalization": "norm",
    r"MultiHeadDotProductAttention_1|self_attention": "attention",
    r"attention_output": "out",
    r"Dense_0|intermediate": "expand",
    r"Dense_1|output": "reduce",
    r"pos_embedding": "positions",
    r"cls(/cls)?": "token",
    r"pre_logits": "representation",
    r"conv2d": "embedding",
    r"dense": "head",
    r"gamma": "scale",
    r"beta": "bias",
    r"^(?!head)": "backbone/",
}


def path_of(name):
    """From the name in Uncertainty Baselines or in Model Garden."""
    for pattern, ours in RENAMED.items():
        name = re.sub(pattern, ours, name)
    return name


def classifier(image, classes, **backbone):
    config = ClassificationConfig(
        backbone=VitConfig(**backbone), image={"size": image}, num_classes=classes
    )
    return Blueprint(config.build().build_model)


def size_of(blueprint):
    return sum(x.size for x in blueprint.param_shapes.values())


@pytest.mark.smoke
@pytest.mark.parametrize("name", TINY["cases"])
def test_uncertainty_baselines_logits_and_gradients(name):
    case, stated = TINY["cases"][name], TINY["cases"][name]["config"]
    sizes = {"width": 8, "depth": 2, "heads": 2, "mlp_width": 12, "patch": 2}
    pooling = "mean" if stated.get("classifier") == "gap" else "token"
    blueprint = classifier(
        (4, 6), 5, **sizes, pooling=pooling, representation=stated.get("representation_size")
    )

    def ours(arrays):
        renamed = {path_of(name): np.float32(x) for name, x in arrays.items()}
        return {path: x.reshape(blueprint.param_shapes[path].shape) for path, x in renamed.items()}

    def loss(params):
        logits = blueprint.assemble(params, {})(np.float32(TINY["images"]), EVALUATION)
        return SigmoidCrossEntropy()(logits, np.float32(TINY["labels"])).mean(), logits

    gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(ours(case["params"]))
    np.testing.assert_allclose(logits, case["logits"], atol=1e-5)
    for path, expected in ours(case["gradients"]).items():
        np.testing.assert_allclose(gradients[path], expected, atol=1e-5, err_msg=path)


@pytest.mark.parametrize("case", [x for x in SIZES["counts"] if x["model"] != "gaussian_process"])
def test_uncertainty_baselines_sizes(case):
    head = None
    if case["model"] == "heteroscedastic":
        head = {"factors": case["num_factors"], "parameter_efficient": case["param_efficient"]}
    config = ClassificationConfig(
        backbone=VitConfig(patch=case["patch"], representation=case["representation_size"]),
        image={"size": case["resolution"]},
        num_classes=case["classes"],
        heteroscedastic=head,
    )
    assert size_of(Blueprint(config.build().build_model)) == case["parameters"]


@pytest.mark.parametrize(
    ("size", "patch", "parameters"),
    [
        ("Ti", 16, 5_717_416),
        ("S", 16, 22_050_664),
        ("B", 16, 86_567_656),
        ("L", 16, 304_326_632),
        ("H", 14, 632_045_800),
    ],
)
def test_timms_sizes(size, patch, parameters):
    assert size_of(classifier(224, 1000, size=size, patch=patch)) == parameters


def test_uncertainty_baselines_initial_weights():
    sizes = "{type: vit, width: 128, depth: 1, heads: 4, mlp_width: 256, patch: 8}"
    overrides = [f"task.backbone={sizes}", "task.backbone.representation=128", "task.image.size=32"]
    experiment = load_config("vit_b16_imagenet21k", [*overrides, "task.num_classes=10"])
    params, _ = blueprint_of(experiment).initial(0)
    assert (params.pop("head/bias") == -10).all()  # Upstream's script sets it after the model.
    measured = {path_of(name): x for name, x in SIZES["measured_init"]["arrays"].items()}
    for path, x in params.items():
        assert x.std() == pytest.approx(measured[path]["std"], rel=0.05, abs=2e-6), path
        if "kernel" in path:  # A bound tells a uniform draw from a truncated normal one.
            assert np.abs(x).max() == pytest.approx(measured[path]["max_abs"], rel=0.02), path


@pytest.mark.parametrize(
    ("recipe", "theirs", "parameters"),
    [
        ("vit_b16_imagenet21k", "imagenet21k_vit_base16", 103_186_515),
        (
            "vit_b16_imagenet21k_heteroscedastic",
            "imagenet21k_vit_base16_heteroscedastic",
            137_895_042,
        ),
        (
            "vit_b16_finetune",
            "imagenet21k_vit_base16_finetune_imagenet",
            86_567_656 + 768 * (32**2 - 14**2),
        ),
    ],
)
def test_the_recipes_have_upstreams_values(recipe, theirs, parameters):
    ours, theirs = load_config(recipe), reference("baselines_recipes")["configs"][theirs]
    task, head, model = ours.task, ours.task.heteroscedastic, theirs["model"]
    assert size_of(blueprint_of(ours)) == parameters
    pairs = [
        (ours.train.batch_size, theirs["batch_size"]),
        (ours.train.epochs, theirs.get("num_epochs")),
        (ours.train.steps, theirs.get("total_steps")),
        (ours.optimizer.weight_decay, theirs["optim"].get("weight_decay", 0)),
        (ours.optimizer.clip_global_norm, theirs.get("grad_clip_norm")),
        (ours.schedule.learning_rate, theirs["lr"]["base"]),
        (task.head_bias, theirs.get("init_head_bias", 0)),
        (f"{task.link}_xent", theirs.get("loss", "sigmoid_xent")),
        (task.backbone.dropout, model["transformer"]["dropout_rate"]),
        (head and head.temperature, model.get("temperature")),
        (head and head.samples, model.get("mc_samples")),
    ]
    assert [found for found, _ in pairs] == [stated for _, stated in pairs]
    case = reference("baselines_lr_schedule")["cases"][recipe == "vit_b16_finetune"]
    rates = [ours.schedule.rate(n, Clock(case["args"]["total_steps"])) for n in case["steps"]]
    assert rates == pytest.approx(case["lr"], rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("pooler", GARDEN["tiny"])
def test_model_gardens_logits(pooler):
    stated = f"pooler: {pooler}, hidden_size: 8, patch_size: 4, representation_size: 6"
    experiment = garden(
        "task.model={num_classes: 5, input_size: [9, 13, 3]}",
        f"task.model.backbone.vit={{{stated}}}",
        "task.model.backbone.vit.transformer={mlp_dim: 12, num_heads: 2, num_layers: 2}",
        base="vit_imagenet_pretrain",
    ).experiment
    blueprint, expected = blueprint_of(experiment), GARDEN["tiny"][pooler]
    params = {
        path: np.float32(
            np.random.default_rng(n).normal(0, 0.4, blueprint.param_shapes[path].shape)
        )
        for n, path in enumerate(map(path_of, expected["names"]))
    }
    images = np.random.default_rng(0).normal(size=(2, 9, 13, 3)).astype(np.float32)
    logits = jax.jit(lambda: blueprint.assemble(params, {})(images, EVALUATION))()
    np.testing.assert_allclose(logits, expected["logits"], atol=1e-5)


def tiny_garden_vit(*overrides, base="deit_imagenet_pretrain", **options):
    return garden("task.model.backbone.vit.model_name=vit-ti16", *overrides, base=base, **options)


@pytest.mark.parametrize("base", GARDEN["vit-ti16"])
def test_model_gardens_size_initial_weights_and_decay(base):
    report = tiny_garden_vit("task.losses.l2_weight_decay=2", base=base, as_upstream=True)
    expected, optimizer = GARDEN["vit-ti16"][base], report.experiment.optimizer
    blueprint = blueprint_of(report.experiment)
    params, _ = blueprint.initial(0)
    assert size_of(blueprint) == expected["parameters"]
    for name, deviation in expected["deviations"].items():
        assert params[path_of(name)].std() == pytest.approx(deviation, rel=0.03), name
    assert len(optimizer.decay(params).rates) == expected["decayed"]
    assert (
        len(Updater(optimizer.replace(weight_decay=0), params).decay_rates) == expected["l2_terms"]
    )


def test_the_pattern_that_model_garden_takes_apart_is_applied_whole():
    report = tiny_garden_vit(
        "trainer.optimizer_config.optimizer.adamw.include_in_weight_decay=.*kernel:0$"
    )
    paths = blueprint_of(report.experiment).param_shapes
    assert report.experiment.optimizer.decay(paths).rates.keys() == {
        x for x in paths if "kernel" in x
    }
    assert [x.status for x in report.findings if "include_in" in x.key] == ["changed"]


@pytest.mark.parametrize(
    "pattern", ["gamma|beta", "pos_emb|cls", "attention", "output/", "pre_logits"]
)
def test_a_pattern_over_keras_names_selects_the_same_tensors(pattern):
    stated = f"{{include_in_weight_decay: null, exclude_from_weight_decay: ['{pattern}']}}"
    experiment = tiny_garden_vit(
        f"trainer.optimizer_config.optimizer.adamw={stated}",
        "task.model.backbone.vit.transformer.num_layers=2",
    ).experiment
    expected = {path_of(x) for x in GARDEN["tiny"]["token"]["names"] if not re.search(pattern, x)}
    assert (
        experiment.optimizer.decay(blueprint_of(experiment).param_shapes).rates.keys() == expected
    )


def test_the_models_name_gives_its_sizes_unless_others_are_asked_for():
    def patch(stated, **options):
        settings = f"task.model.backbone.vit={{model_name: vit-h14, patch_size: {stated}}}"
        report = garden(settings, base="vit_imagenet_finetune", **options)
        (status,) = (x.status for x in report.findings if x.key.endswith("patch_size"))
        return report.experiment.task.backbone.patch, status

    assert patch(16) == patch(14) == (14, "mapped")
    assert patch(8, as_upstream=True) == (14, "inert")
    assert patch(8) == (8, "changed")
