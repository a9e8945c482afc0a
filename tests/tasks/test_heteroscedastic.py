import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import seedbed
from seedbed.nn import Blueprint, Mode
from seedbed.tasks.classification.heteroscedastic import HeteroscedasticConfig, LogitNoise

FEATURES = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
MEAN = np.float32([[2, 0], [0, 1], [-3, 0]])


def noise(link="softmax", **settings):
    blueprint = Blueprint(lambda _: LogitNoise(HeteroscedasticConfig(**settings), link, 4, 2))
    return blueprint.assemble(*blueprint.initial(0))


def mode(ids=(0, 1, 2), training=True):
    return Mode(training, jax.random.key(0), jnp.array(ids))


def test_many_samples_approach_the_integral():
    """With two classes, the softmax is a sigmoid of one normal variable."""
    layer = noise(factors=2, parameter_efficient=False, temperature=0.7, samples=200_000)
    deviation = np.logaddexp(0, layer.deviation(FEATURES)) + 1e-3
    loadings = np.reshape(layer.factors(FEATURES), (3, 2, 2))
    variance = np.square(deviation).sum(1) + np.square(loadings[:, 0] - loadings[:, 1]).sum(1)
    points, weights = np.polynomial.hermite_e.hermegauss(80)
    gaps = (MEAN[:, 0] - MEAN[:, 1])[:, None] + np.sqrt(variance)[:, None] * points
    expected = special.expit(gaps / 0.7) @ weights / weights.sum()
    np.testing.assert_allclose(np.exp(layer(FEATURES, MEAN, mode())[:, 0]), expected, atol=4e-3)


def test_the_chunk_changes_no_result():
    whole, parts = (noise(factors=1, samples=7, chunk=n)(FEATURES, MEAN, mode()) for n in (7, 3))
    np.testing.assert_allclose(parts, whole, 1e-5)


@pytest.mark.parametrize(("kind", "width"), [("per_class", 2), ("shared", 1)])
def test_each_noise_example_and_sample_has_its_own_draws(kind, width):
    draws = noise(factors=2, diagonal_noise=kind).draw(jnp.arange(5), 2, mode())
    assert (draws.diagonal.shape, draws.factors.shape) == ((3, 5, width), (3, 5, 2))
    assert len(np.unique(np.concatenate(draws, 2))) == 3 * 5 * (width + 2)


def test_a_prediction_depends_on_the_image_alone():
    layer = noise("sigmoid", factors=1, samples=1, eval_samples=9)
    among_others = layer(FEATURES, MEAN, mode(training=False))[2]
    alone = layer(FEATURES[2:], MEAN[2:], mode([77], training=False))[0]
    np.testing.assert_allclose(alone, among_others, 1e-5)
    one_sample = noise("sigmoid", factors=1, samples=1)(FEATURES, MEAN, mode(training=False))[2]
    assert np.abs(one_sample - among_others).max() > 0.01


def test_memory_does_not_grow_with_the_samples():
    def scratch(samples):
        head = f"task.heteroscedastic={{factors: 2, samples: {samples}}}"
        small = ("task.backbone=toys:OneLayer", "task.image.size=2", "task.classes=null")
        report = seedbed.check("digits", *small, head, "task.num_classes=1000")
        return report.memory_bytes["scratch"]

    assert scratch(100_000) < 1.05 * scratch(1000)
