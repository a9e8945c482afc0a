"""SNGP and BatchEnsemble against upstream. See make_sngp_reference.py."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import reference

from seedbed.checkpoints.state import TrainState
from seedbed.devices.mesh import Layout
from seedbed.inference.evaluation import network_for
from seedbed.nn import Blueprint, Constant, Conv, Dense, Mode
from seedbed.nn.spectral_norm import SpectralNorm, SpectralNormConfig
from seedbed.resolve.experiment import load_config
from seedbed.seeding import key_data
from seedbed.tasks.classification.gaussian_process import GaussianProcess, GaussianProcessConfig
from seedbed.tasks.classification.heteroscedastic import Draws, LogitNoise
from seedbed.training.gradients import loss_and_grads
from seedbed.training.initial import initial_weights

HEAD, STORED = reference("baselines_sngp_head"), reference("baselines_methods")
TRAINING = Mode(True, None, None)
TINY = (
    "task.backbone={type: vit, width: 4, depth: 2, heads: 2, mlp_width: 3, patch: 2}",
    *("task.backbone.pooling=token", "task.backbone.representation=5", "task.num_classes=3"),
    "task.image={size: [2, 4], mean: [0.5, 0.5, 0.5], std: [0.5, 0.5, 0.5]}",
    "train={steps: 10, batch_size: 4, microbatches: 2}",
)


def assert_close(found, expected, name=""):
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("name", HEAD["cases"])
def test_edward2s_features_precision_variance_and_mean_field(name):
    case = HEAD["cases"][name]
    config = GaussianProcessConfig(
        features=8,
        ridge=case["config"]["ridge_penalty"],
        momentum=case["config"].get("momentum"),
        mean_field_factor=case["mean_field_factor"],
    )
    frequencies, phases, kernel, bias, prior = map(np.float32, case["initial_variables"].values())
    blueprint = Blueprint(lambda _: GaussianProcess(config, 4))
    _, buffers = blueprint.initial(0)
    assert_close(buffers["precision"], prior)

    @jax.jit
    def run(buffers):
        process, precisions = blueprint.assemble({}, buffers), []
        for batch in map(jnp.array, HEAD["training_batches"]):
            process.observe(process(batch), jnp.ones(len(batch), bool), TRAINING)
            precisions.append(process.precision[...])
        features = process(jnp.array(HEAD["test_x"]))
        logits, variance = features @ kernel + bias, process.variance(features)
        found = {"precision_after_each_batch": precisions, "features": features, "logits": logits}
        return found | {
            "variance": variance,
            "mean_field_logits": process.mean_field(logits, variance),
        }

    for key, found in run(buffers | {"frequencies": frequencies, "phases": phases}).items():
        assert_close(found, case[key], key)


@pytest.mark.parametrize("name", STORED["cases"])
def test_upstreams_loss_gradients_covariance_and_predictions(name, tmp_path, monkeypatch):
    """Upstream took the batch whole. Here it is accumulated from two halves."""
    case = STORED["cases"][name]
    if "draws" in case:
        draws = [jnp.array(x) for x in case["draws"]]
        monkeypatch.setattr(
            LogitNoise, "draw", lambda _, numbers, *rest: Draws(*(x[:, numbers] for x in draws))
        )
    file = tmp_path / "checkpoint.npz"
    np.savez(file, unused=0)
    experiment = load_config("quick_vit", [*TINY, *case["overrides"], f"init.weights={file}"])
    network = network_for(experiment, Layout(experiment.mesh))
    blueprint = network.blueprint

    def renamed(params, states):
        arrays = {f"opt/target/{key}": np.float32(x) for key, x in params.items()}
        np.savez(file, **arrays, **{f"states/{key}": np.float32(x) for key, x in states.items()})
        return initial_weights(experiment, blueprint)

    def batch_of(images):
        pixels = 127.5 * (1 + np.float32(images))
        rows = {"id": np.arange(4), "valid": np.ones(4, bool)}
        return rows | {"image": pixels, "label": np.int32(STORED["labels"])}

    @jax.jit
    def run(state, batch, others):
        found = loss_and_grads(network, experiment.train, state, batch, jax.random.key(0), 1.0)
        after = state._replace(buffers=found.buffers)
        return found, network.predictions(after, others, key_data(0, ""))

    state = TrainState(*blueprint.initial(0)).weights_with(renamed(case["params"], case["states"]))
    found, predicted = run(state, batch_of(STORED["images"]), batch_of(STORED["others"]))

    assert_close(found.terms["classification"], case["loss"])
    expected = renamed(case["gradients"], case["states_after"])
    assert len(found.gradients) == len(case["gradients"])
    for path, gradient in found.gradients.items():
        assert_close(gradient, expected[path], path)
    if "variance" in case:
        path = "gaussian_process/precision"
        assert_close(found.buffers[path], expected[path])
        assert_close(predicted["gp_variance"], np.mean(case["variance"], 0))
    link = jax.nn.sigmoid if experiment.task.link == "sigmoid" else jax.nn.softmax
    assert_close(link(predicted["logits"]), link(np.float32(case["logits"])).mean(0))


@pytest.mark.parametrize("name", STORED["spectral_norm"])
def test_edward2s_spectral_norm(name):
    case = STORED["spectral_norm"][name]

    def build(_):
        layer = Dense(4, 3, Constant(0))
        if name == "conv":
            layer = Conv(2, 3, (3, 3), init=Constant(0), stride=2, padding="same", bias=True)
        return [layer, SpectralNorm(SpectralNormConfig(bound=0.9, iterations=2), layer)]

    blueprint = Blueprint(build)

    def loss(params, buffers):
        layer, norm = model = blueprint.assemble(params, buffers)
        y = norm(layer, TRAINING)(np.float32(case["x"]))
        return jnp.sin(y).sum(), (y, blueprint.buffers_of(model))

    params = {f"0/{key}": np.float32(x) for key, x in case["params"].items()}
    buffers = {path: np.float32(case["vectors"][path[-1]]) for path in blueprint.buffer_shapes}
    differentiate = jax.jit(jax.grad(loss, has_aux=True))
    for _ in range(3):
        gradients, (y, buffers) = differentiate(params, buffers)
    assert_close(y, case["y"])
    for path, vector in buffers.items():
        assert_close(vector, case["vectors_after"][path[-1]], path)
    for key, expected in case["gradients"].items():
        assert_close(gradients[f"0/{key}"], expected, key)
