"""The numbers of the evaluation protocol, against Uncertainty Baselines, MAPIE and scikit-learn."""

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from support import reference

from seedbed.metrics.conformal import ConformalThreshold, true_log_probability
from seedbed.metrics.linear_probe import LinearProbe
from seedbed.metrics.mahalanobis import ClassGaussians
from seedbed.metrics.soft_labels import soft_label_scores
from seedbed.runs.few_shot import best_by_rank


def case(name):
    return {key: np.array(x) for key, x in reference("protocol")[name].items()}


@pytest.mark.parametrize("dead_units", [0, 2])
def test_mahalanobis_distances(dead_units):
    """Upstream cannot invert the covariance of features that never vary."""
    expected = case("mahalanobis")
    train, test = (
        np.pad(expected[name], [(0, 0), (0, dead_units)], constant_values=3)
        for name in ("train", "test")
    )
    batches = zip(np.array_split(train, 3), np.array_split(expected["labels"], 3), strict=True)
    found = ClassGaussians(batches, classes=5).measures(test)
    for name in ("mahalanobis", "relative_mahalanobis"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4)


def test_the_generalised_energy_distance():
    expected = case("energy_distance")
    found = soft_label_scores(special.log_softmax(expected["logits"], 1), expected["shares"])
    for name in ("label_diversity", "sample_diversity", "ged"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-6)


def test_the_penalty_that_the_other_sets_choose():
    expected = case("leave_self_out")
    found = [best_by_rank(np.delete(expected["accuracies"], own, 0)) for own in range(6)]
    assert found == expected["best"].tolist()


def test_conformal_sets():
    expected = case("conformal")
    held_out, new = np.split(special.log_softmax(expected["logits"], 1), [len(expected["labels"])])
    for level, sets in zip(expected["levels"].tolist(), expected["sets"], strict=True):
        threshold = ConformalThreshold(true_log_probability(held_out, expected["labels"]), level)
        np.testing.assert_array_equal(new >= threshold.value, sets.T)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("l2", [0.1, 30.0])
def test_the_linear_probe(classes, l2):
    rng = np.random.default_rng(0)
    labels = np.arange(4 * classes + 1) % classes
    train = 5 + rng.normal(size=(len(labels), 12)) + rng.normal(size=(classes, 12))[labels]
    test = 5 + rng.normal(size=(30, 12))
    mean, deviation = train.mean(0), train.std(0) + 1e-5
    peer = LogisticRegression(C=1 / l2, max_iter=150).fit((train - mean) / deviation, labels)
    found = np.exp(LinearProbe(train, labels, classes, l2).log_probabilities(test))
    np.testing.assert_allclose(found, peer.predict_proba((test - mean) / deviation), atol=5e-3)
