"""What SNGP, BatchEnsemble and Monte Carlo dropout do beyond upstream's arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import TINY, TINY_VIT, blueprint_of

from seedbed.backbones.resnet import ResNetConfig
from seedbed.errors import ConfigError
from seedbed.exports import write_safetensors
from seedbed.nn import Blueprint, Mode
from seedbed.nn.batch_ensemble import BatchEnsembleConfig
from seedbed.resolve.experiment import load_config, resolve
from seedbed.tasks.classification.gaussian_process import GaussianProcess, GaussianProcessConfig
from seedbed.training.initial import initial_weights
from seedbed.training.job import fill_in_from_data

RNG = np.random.default_rng(0)
VIT = (*TINY[2:], TINY_VIT)


def experiment_with(*overrides):
    return fill_in_from_data(*resolve("digits", overrides, None))


def mode_for(rows, training=False):
    return Mode(training, jax.random.key(0), jnp.arange(rows))


def test_the_precision_holds_the_latest_pass_and_no_corrupt_record():
    config = GaussianProcessConfig(features=4, examples=7, ridge=0.5)  # Three whole batches of 2.
    blueprint = Blueprint(lambda _: GaussianProcess(config, 3))

    @jax.jit
    def step(buffers, features, valid):
        process = blueprint.assemble({}, buffers)
        process.observe(features, valid, Mode(True, None, None))
        return blueprint.buffers_of(process)

    batches, valid = np.float32(RNG.normal(size=(7, 2, 4))), np.ones((7, 2), bool)
    valid[4, 0] = False
    sums = [x[counts].T @ x[counts] for x, counts in zip(batches, valid, strict=True)]
    buffers, found = blueprint.initial(0)[1], []
    for batch, counts in zip(batches, valid, strict=True):
        buffers = step(buffers, batch, counts)
        found.append(buffers["precision"] - 0.5 * np.eye(4))
    np.testing.assert_allclose(found[2], sum(sums[:3]), atol=1e-5)
    np.testing.assert_allclose(found[3], sums[3] + 2 / 3 * sum(sums[:3]), atol=1e-5)
    np.testing.assert_allclose(found[5], sum(sums[3:6]), atol=1e-5)


def test_a_precision_that_rounding_made_singular_gives_finite_variances():
    blueprint = Blueprint(lambda _: GaussianProcess(GaussianProcessConfig(features=4), 3))
    buffers = blueprint.initial(0)[1] | {"precision": np.ones((4, 4), np.float32)}
    features = np.float32([[1, 1, 1, 1], [1, -1, 1, -1]])
    seen, unseen = jax.jit(lambda x: blueprint.assemble({}, x).variance(features))(buffers)
    assert seen == pytest.approx(1, rel=1e-3)
    assert 1e5 < unseen < np.inf


def test_the_precision_counts_the_training_split_of_each_run(colours):
    digits = experiment_with("task.gaussian_process.features=8")
    assert digits.task.gaussian_process.examples == len(digits.splits()["train"])
    assert fill_in_from_data(*resolve(digits, (), colours)).task.gaussian_process.examples == 24


def test_a_resnets_member_is_the_resnet_with_its_scaled_kernels():
    def build(config):
        resnet = ResNetConfig(blocks=(1, 1), width=2, stem="small").build(3, None)
        if config:
            resnet.split_into_members(config)
        return resnet

    single, both = (Blueprint(lambda _, x=x: build(x)) for x in (None, BatchEnsembleConfig()))
    (params, buffers), images = both.initial(0), np.float32(RNG.normal(size=(2, 4, 4, 3)))
    own = {path: params[path] for path in single.param_shapes}
    for layer in (path.removesuffix("kernel") for path in own if path.endswith("kernel")):
        factors = np.outer(params[layer + "input_scale"][2], params[layer + "output_scale"][2])
        own[layer + "kernel"] = own[layer + "kernel"] * factors

    def features(blueprint, params):
        return jax.jit(lambda x: blueprint.assemble(x, buffers)(images, mode_for(2))[1])(params)

    np.testing.assert_allclose(features(both, params)[2::4], features(single, own), atol=1e-5)


def test_monte_carlo_dropout_converges_to_the_mean_over_all_masks():
    settings = ("task.backbone.width=2", "task.dropout=0.25", "task.dropout_samples=1024")
    experiment = experiment_with(TINY[0], *settings, "task.head_init.scale=40")
    task, blueprint = experiment.task.build(), blueprint_of(experiment)
    params, buffers = blueprint.initial(0)
    images = np.random.default_rng(1).uniform(0, 255, (2, 8, 8, 3))
    batch = {"image": np.float32(images), "valid": np.ones(2, bool)}
    outputs, pooled = jax.jit(
        lambda x: task.forward_with_embedding(blueprint.assemble(x, buffers), batch, mode_for(2))
    )(params)

    masks, chances = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([1, 3, 3, 9]) / 16
    by_mask = special.softmax(masks[:, None] * pooled / 0.75 @ params["head/kernel"], -1)
    expected = np.tensordot(chances, by_mask, 1)
    assert np.abs(expected - special.softmax(pooled @ params["head/kernel"], -1)).max() > 0.05
    np.testing.assert_allclose(np.exp(outputs.logits), expected, atol=0.02)
    gap = special.entr(expected).sum(1) - chances @ special.entr(by_mask).sum(2)
    np.testing.assert_allclose(outputs.measures["disagreement"], gap / np.log(10), rtol=0.15)


def test_a_plain_model_starts_an_ensemble_and_a_gaussian_process(tmp_path, caplog):
    plain = experiment_with(*VIT)
    params = {k: x + np.float32(0.5) for k, x in blueprint_of(plain).initial(0)[0].items()}
    about = {"config": plain.to_yaml(), "step": 1}
    weights = f"init.weights={write_safetensors(tmp_path / 'plain.safetensors', params, about)}"

    def loaded_with(*method):
        experiment = experiment_with(*VIT, weights, *method)
        return initial_weights(experiment, blueprint_of(experiment))

    loaded = loaded_with("task.batch_ensemble.members=2")
    assert loaded.keys() == params.keys()
    for path in ("head/bias", "backbone/block0/expand/bias"):
        np.testing.assert_array_equal(loaded[path], [params[path]] * 2)
    # The old head has the new one's shape, but reads other features.
    loaded = loaded_with("task.gaussian_process.features=16", "task.spectral_norm.bound=3")
    assert params.keys() - loaded.keys() == {"head/kernel", "head/bias"}
    assert "only one of the two heads is a Gaussian process" in caplog.text


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task.dropout_samples=4"], "needs a model that is trained with dropout"),
        (["task.batch_ensemble.attention=true"], "blocks and attention are for a ViT"),
        ([TINY_VIT, "task.batch_ensemble.blocks=[1]"], "the ViT's blocks are 0 to 0"),
        (["task.backbone=darknet", "task.batch_ensemble.members=2"], "cannot split a darknet"),
    ],
)
def test_a_method_that_cannot_act_is_refused(overrides, message):
    with pytest.raises(ConfigError, match=message):
        blueprint_of(load_config("digits", ["task.num_classes=3", *overrides]))
