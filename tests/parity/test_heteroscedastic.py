import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import reference

from seedbed.nn import Blueprint, Mode
from seedbed.tasks.classification.heteroscedastic import Draws, HeteroscedasticConfig, LogitNoise
from seedbed.tasks.classification.losses import SigmoidCrossEntropy, SoftmaxCrossEntropy

STORED = reference("baselines_heteroscedastic")
X = np.float32(STORED["x"])
RENAMED = {
    "loc_layer": "head",
    "diag_layer": "deviation",
    "scale_layer": "factors",
    "scale_layer_homoscedastic": "factors",
    "scale_layer_heteroscedastic": "factor_scale",
    "pre_sigmoid_temperature": "temperature",
}


def ours(arrays):
    parts = {name.partition("/"): np.float32(x) for name, x in arrays.items()}
    return {f"{RENAMED[a]}{b}{c}": x if c else x[0] for (a, b, c), x in parts.items()}


def head(link, **settings):
    blueprint = Blueprint(lambda _: LogitNoise(HeteroscedasticConfig(**settings), link, 4, 5))

    def logits(params, mode):
        mean = X @ params["head/kernel"] + params["head/bias"]
        return blueprint.assemble(params, {})(X, mean, mode)

    return logits


@pytest.mark.parametrize("name", STORED["cases"])
def test_edward2s_logits_and_gradients_for_its_own_draws(name, monkeypatch):
    case, stated = STORED["cases"][name], STORED["cases"][name]["config"]
    noises = jnp.array(case["diag_noise"]), jnp.array(case["factor_noise"] or [[[]] * 6] * 3)
    monkeypatch.setattr(
        LogitNoise, "draw", lambda _, numbers, *rest: Draws(*(x[:, numbers] for x in noises))
    )
    logits_of = head(
        case["link"],
        factors=stated["num_factors"],
        parameter_efficient=stated.get("parameter_efficient", False),
        temperature="learned" if "tune_temperature" in stated else stated.get("temperature", 1),
        samples=stated["mc_samples"],
        chunk=4,
    )
    loss = SoftmaxCrossEntropy() if case["link"] == "softmax" else SigmoidCrossEntropy()

    def mean_loss(params):
        logits = logits_of(params, Mode(True, None, None))
        return loss(logits, np.float32(STORED["labels"])).mean(), logits

    gradients, logits = jax.jit(jax.grad(mean_loss, has_aux=True))(ours(case["params"]))
    np.testing.assert_allclose(logits, case["logits"], atol=2e-5)
    assert gradients.keys() == ours(case["gradients"]).keys()
    for path, expected in ours(case["gradients"]).items():
        np.testing.assert_allclose(gradients[path], expected, atol=2e-5, err_msg=path)


def test_edward2s_floor():
    stored = STORED["saturation_with_bias_minus_10"]
    params = jax.tree.map(np.zeros_like, ours(STORED["cases"]["sigmoid_diagonal_only"]["params"]))
    params["head/bias"] += stored["loc_bias"]
    logits_of = head("sigmoid", temperature=stored["temperature"], samples=6)
    logits = logits_of(params, Mode(True, jax.random.key(0), jnp.arange(3)))
    np.testing.assert_allclose(logits, stored["logit"], 1e-6)
