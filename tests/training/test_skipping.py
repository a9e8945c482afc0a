"""`optimizer.skip_above_norm`."""

import jax
import numpy as np
import pytest
from support import stepping
from toys import Slope, experiment


@pytest.mark.parametrize(("gradient", "is_skipped"), [(-99, False), (-100, True), (np.nan, True)])
def test_a_spike_changes_neither_the_weights_nor_the_optimizer(gradient, is_skipped):
    optimizer = {"type": "adastar", "clip_global_norm": 1, "skip_above_norm": 100}
    state, step = stepping(experiment(Slope(), optimizer))
    before = jax.tree.map(np.array, jax.tree.leaves(state))
    state, _ = step(state, {"x": np.full(4, gradient, np.float32)}, rate=0.1)
    assert {np.array_equal(*x) for x in zip(before, jax.tree.leaves(state), strict=True)} == {
        is_skipped
    }


def test_a_skipped_step_is_announced(train, caplog):
    train("optimizer.skip_above_norm=1e-9", stop_at=1)
    assert "Step 1 changes nothing: its gradient norm" in caplog.text
