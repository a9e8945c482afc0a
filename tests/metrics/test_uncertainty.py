import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics

from seedbed.metrics.selective import Coverage
from seedbed.metrics.uncertainty import best_temperature
from seedbed.tasks.classification import ClassificationConfig

RNG = np.random.default_rng(0)


def coverage(rows):
    return Coverage((np.array(rows, float).reshape(-1, 3).T,))


def test_accuracy_against_coverage():
    rows = [(0.6, 1, 1), (0.9, 1, 1), (1.0, 0, 0), (0.5, 0, 1), (0.8, 0, 1)]
    found = coverage(rows).compute()
    assert found["aurc"] == pytest.approx((0 + 1 / 2 + 1 / 3 + 2 / 4) / 4)
    by_share = found["accuracy_at_coverage"]
    assert [by_share[x] for x in ("0.2", "0.5", "0.7", "1.0")] == pytest.approx(
        [1, 0.5, 2 / 3, 0.5]
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.just(1)), min_size=1), st.data())
def test_neither_order_nor_batches_change_the_coverage(rows, data):
    shuffled, cut = data.draw(st.permutations(rows)), data.draw(st.integers(0, len(rows)))
    merged = coverage(shuffled[:cut]).merge(coverage(shuffled[cut:]))
    assert merged.compute() == coverage(rows).compute()


def test_the_temperature_that_made_the_labels_is_found():
    logits = RNG.normal(0, 2, (20_000, 4))
    drawn = (logits + RNG.gumbel(size=logits.shape)).argmax(1)
    assert best_temperature(2.5 * logits, drawn) == pytest.approx(2.5, rel=0.03)
    several = RNG.random(logits.shape) < special.expit(logits)
    assert best_temperature(0.5 * logits, several) == pytest.approx(0.5, rel=0.03)


def test_the_scores_of_several_labels_are_sums_over_classes():
    config = ClassificationConfig(num_classes=3, multi_label=True, loss="sigmoid_cross_entropy")
    logits, labels = np.float32(RNG.normal(size=(20, 3))), RNG.random((20, 3)) < 0.5
    found = config.build().metrics(logits, {"label": labels, "valid": np.ones(20, bool)})
    flat = labels.ravel(), special.expit(logits).ravel()
    assert found["nll"].compute() == pytest.approx(3 * metrics.log_loss(*flat), rel=1e-5)
    assert found["brier"].compute() == pytest.approx(3 * metrics.brier_score_loss(*flat), rel=1e-5)
