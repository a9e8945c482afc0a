import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from seedbed.metrics.conformal import ConformalThreshold, fewest_examples, true_log_probability

SPLITS = 2000
percentages = st.integers(1, 99).map(lambda x: x / 100)


@pytest.mark.parametrize("several_labels", [False, True])
@pytest.mark.parametrize(("coverage", "held_out"), [(0.9, 9), (0.9, 199), (0.5, 39), (0.99, 299)])
def test_coverage_over_random_splits_meets_its_target(coverage, held_out, several_labels):
    """The model is far too confident. At these sizes, the expected coverage is the target."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (600, 6))
    if several_labels:
        labels = rng.random(logits.shape) < special.expit(logits + 1)
        values = true_log_probability(special.log_expit(3 * logits), labels)
    else:
        labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        values = true_log_probability(special.log_softmax(3 * logits, 1), labels)
    found = []
    for _ in range(SPLITS):
        fitted, new = np.split(rng.permutation(values), [held_out])
        found.append((new >= ConformalThreshold(fitted, coverage).value).mean())
    assert abs(np.mean(found) - coverage) < 3 * np.std(found) / math.sqrt(SPLITS)


def test_the_interval_holds_the_true_coverage_19_times_in_20():
    rng = np.random.default_rng(0)
    thresholds = [ConformalThreshold(rng.random(50), 0.8) for _ in range(SPLITS)]
    low, high = thresholds[0].likely_coverage()
    inside = [low <= 1 - each.value <= high for each in thresholds]
    assert np.mean(inside) == pytest.approx(0.95, abs=0.015)


@given(st.lists(st.integers(-5, 0), min_size=1, max_size=30), percentages)
def test_leaving_one_out_equals_fitting_on_the_others(values, coverage):
    values = np.array(values, float)
    refitted = [ConformalThreshold(np.delete(values, n), coverage) for n in range(len(values))]
    found = ConformalThreshold(values, coverage).without(values)
    assert found.tolist() == [each.value for each in refitted]


@given(percentages)
def test_one_example_too_few_puts_every_class_in_the_set(coverage):
    fewest = fewest_examples(coverage)
    assert ConformalThreshold(np.zeros(fewest), coverage).value == 0
    assert ConformalThreshold(np.zeros(fewest - 1), coverage).value == -np.inf
