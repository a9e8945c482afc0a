import jax
import numpy as np

from seedbed.nn import Mode, drop_path, dropout


def mode(ids, training=True):
    return Mode(training, jax.random.key(0), np.asarray(ids, np.uint32))


def test_dropout_keeps_the_mean_and_rests_in_evaluation():
    x = np.ones((4, 5000), np.float32)
    dropped = np.asarray(dropout(x, 0.2, mode(range(4))))
    assert set(np.unique(dropped)) == {0, 1.25}
    assert abs(dropped.mean() - 1) < 0.02
    np.testing.assert_array_equal(dropout(x, 0.2, mode(range(4), training=False)), x)


def test_drop_path_drops_whole_examples():
    dropped = np.asarray(drop_path(np.ones((2000, 2, 3), np.float32), 0.25, mode(range(2000))))
    assert (dropped == dropped[:, :1, :1]).all()
    assert abs((dropped == 0).mean() - 0.25) < 0.04


def test_draws_follow_the_example_and_the_stream():
    x = np.ones((3, 64), np.float32)
    batch = dropout(x, 0.5, mode([4, 5, 6]))
    np.testing.assert_array_equal(dropout(x[:1], 0.5, mode([6]))[0], batch[2])
    assert (batch[0] != batch[1]).any()
    assert (dropout(x, 0.5, mode([4, 5, 6]).fork("other")) != batch).any()
