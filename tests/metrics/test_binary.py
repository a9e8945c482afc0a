import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from seedbed.metrics.binary import RocCurve

SCORES = st.lists(st.integers(-5, 5).map(float), min_size=1)  # Few values, so that some tie.


@given(SCORES, SCORES)
def test_the_roc_curve_matches_scikit_learn(positives, negatives):
    curve = RocCurve.of(np.array(positives), np.array(negatives))
    scores = np.array(positives + negatives)
    labels = np.arange(len(scores)) < len(positives)

    false_positive_rate, recall, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    np.testing.assert_array_equal(curve.false_positive_rate, false_positive_rate[1:])
    np.testing.assert_array_equal(curve.recall, recall[1:])
    precision, _, _ = metrics.precision_recall_curve(labels, scores)
    np.testing.assert_array_equal(curve.precision, precision[-2::-1])
    assert curve.auc() == pytest.approx(metrics.roc_auc_score(labels, scores), abs=1e-12)
    expected = metrics.average_precision_score(labels, scores)
    assert curve.average_precision() == pytest.approx(expected, abs=1e-12)
