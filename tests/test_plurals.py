import numpy as np
import pytest

from seedbed.plurals import counted
from seedbed.scores import coverage


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (0, "0 epochs"),
        (1, "1 epoch"),
        (1.0, "1 epoch"),
        (np.int64(1), "1 epoch"),
        (0.5, "0.5 epochs"),
        (12_345_678, "12,345,678 epochs"),
    ],
)
def test_a_noun_agrees_with_its_count(count, expected):
    assert counted(count, "epoch") == expected


def test_a_plural_can_be_stated():
    assert [counted(n, "box", "boxes") for n in (1, 2)] == ["1 box", "2 boxes"]


def test_one_scored_example_is_singular():
    assert coverage({"examples": 1}) == "1 example"
