import numpy as np
import pytest
from sklearn import metrics
from sklearn.metrics import average_precision_score

from seedbed.metrics import Mean
from seedbed.metrics.classes import ClassCounts, rank_of_label
from seedbed.metrics.multi_label import PrecisionRecall

RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.standard_normal((200, 6), np.float32), RNG.integers(6, size=200)


@pytest.mark.parametrize("k", [1, 3, 5])
def test_top_k_matches_scikit_learn(k):
    expected = metrics.top_k_accuracy_score(LABELS, LOGITS, k=k)
    assert np.mean(np.asarray(rank_of_label(LOGITS, LABELS)) < k) == pytest.approx(expected)


def test_equal_or_broken_logits_earn_nothing_extra():
    np.testing.assert_array_equal(rank_of_label(np.zeros((3, 3)), np.arange(3)), [0, 1, 2])
    assert (rank_of_label(np.full((3, 3), np.nan), np.arange(3)) > 0).all()


def test_merged_class_counts_match_scikit_learn():
    first = np.arange(200) < 70
    rows = ClassCounts.of(LOGITS, LABELS, first).merge(ClassCounts.of(LOGITS, LABELS, ~first))
    expected = metrics.precision_recall_fscore_support(LABELS, LOGITS.argmax(1))
    for name, column in zip(("precision", "recall", "f1", "examples"), expected, strict=True):
        np.testing.assert_allclose([row[name] for row in rows.compute()], column, rtol=1e-6)


def test_a_class_that_never_occurs_has_no_scores():
    rows = ClassCounts.of(np.eye(2)[:1], np.array([0]), np.array([True])).compute()
    assert rows[1] == {"examples": 0, "precision": None, "recall": None, "f1": None}


def test_a_masked_nan_does_not_spoil_a_mean():
    assert Mean.of(np.array([2.0, np.nan]), np.array([True, False])).compute() == 2


def test_average_precision_matches_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = (rng.integers(200, size=(90, 4)) + 0.5) / 200
    targets = rng.random((90, 4)) < probabilities
    found = PrecisionRecall.of(probabilities, targets, np.arange(90) < 80).compute()
    for kind in ("micro", "macro"):
        expected = average_precision_score(targets[:80], probabilities[:80], average=kind)
        assert found[f"{kind}_ap"] == pytest.approx(expected, rel=1e-5)
