"""The shape checks that `conftest.py` installs catch what they are meant to catch."""

import jax
import numpy as np
import pytest
from jaxtyping import Float, Int, TypeCheckError
from shape_checks import checked

from seedbed.tasks.classification.mixing import MixConfig
from seedbed.tasks.detection import boxes


def test_seedbeds_functions_and_methods_are_checked():
    two, three = np.ones((2, 4), np.float32), np.ones((3, 4), np.float32)
    assert boxes.iou(two, three).shape == (2, 3)
    with pytest.raises(TypeCheckError, match="parameter 'b'"):
        jax.jit(boxes.iou)(two, three[None])
    with pytest.raises(TypeCheckError, match="parameter 'targets'"):
        MixConfig()(np.ones((2, 4, 4, 3), np.float32), three, jax.random.key(0))


def test_results_and_dtypes_are_checked_inside_tuples_and_unions():
    @checked
    def totals(
        x: Float[jax.Array, "rows columns"], axis: int, counts: Int[jax.Array, " rows"] | None
    ) -> tuple[Float[jax.Array, " rows"], int]:
        return x.sum(axis), axis

    x = np.ones((2, 3))
    assert totals(x, 1, None)[0].tolist() == [3, 3]
    with pytest.raises(TypeCheckError, match="return value"):
        totals(x, 0, None)
    with pytest.raises(TypeCheckError, match="parameter 'counts'"):
        totals(x, 1, np.ones(2))
