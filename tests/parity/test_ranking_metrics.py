"""The scores within groups, against scikit-learn and against every order of the tied rows."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score, roc_auc_score

from seedbed.metrics.ranking import Rankings, ScoredRows

ROW = st.tuples(st.integers(-2, 2), st.integers(0, 3), st.sampled_from([0.5, 1, 3]))
GROUPS = st.lists(st.lists(ROW, min_size=2, max_size=5), min_size=1, max_size=4)


def rankings_of(groups):
    """Merges the rows in shuffled batches, among rows that must not count."""
    rows = [(*row, number) for number, group in enumerate(groups, 1) for row in group]
    rows += [(9, 0, 0, 1), (9, 3, 1, 0)]
    batches = np.array_split(np.random.default_rng(0).permutation(rows), 3)
    first, *others = (ScoredRows((tuple(batch.T),)) for batch in batches)
    for other in others:
        first = first.merge(other)
    return first.compute()


def mean_over(groups, score):
    found = [(score(*np.array(group).T), np.mean([row[2] for row in group])) for group in groups]
    defined = [pair for pair in found if pair[0] is not None]
    if not defined:
        return pytest.approx(np.nan, nan_ok=True)
    scores, weights = zip(*defined, strict=True)
    return pytest.approx(np.average(scores, weights=weights))


@given(GROUPS, st.none() | st.integers(1, 3))
def test_ndcg(groups, cutoff):
    def expected(scores, labels, _):
        return ndcg_score([labels], [scores], k=cutoff) if labels.any() else None

    assert rankings_of(groups).ndcg(cutoff) == mean_over(groups, expected)


@given(GROUPS)
def test_the_auc_of_each_group(groups):
    def expected(scores, labels, weights):
        if labels.min() == labels.max():
            return None
        return roc_auc_score(labels == labels.max(), scores, sample_weight=weights)

    assert rankings_of(groups).auc() == mean_over(groups, expected)


@given(GROUPS)
def test_the_reciprocal_rank_is_the_mean_over_all_orders_of_a_tie(groups):
    def expected(scores, labels, _):
        orders = itertools.permutations(range(len(scores)))
        ranked = (sorted(order, key=lambda row: -scores[row]) for order in orders)
        return np.mean([1 / (1 + labels[x].argmax()) for x in ranked]) if labels.any() else None

    assert rankings_of(groups).mrr() == mean_over(groups, expected)


def test_with_one_relevant_row_the_reciprocal_rank_is_scikit_learns_lrap():
    rng = np.random.default_rng(0)
    scores, labels = rng.random((50, 7)), np.eye(7)[rng.integers(7, size=50)]
    found = Rankings(scores.ravel(), labels.ravel(), np.ones(350), np.arange(350) // 7)
    assert found.mrr() == pytest.approx(label_ranking_average_precision_score(labels, scores))


def test_rows_of_no_group_have_no_scores():
    found = ScoredRows(((np.ones(2), np.ones(2), np.ones(2), np.zeros(2)),)).compute()
    assert np.isnan([found.ndcg(), found.mrr(), found.auc()]).all()
    assert found.groups == 0
