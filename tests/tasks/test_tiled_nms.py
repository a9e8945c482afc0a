"""The tiled form of non-maximum suppression, against the greedy one."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedbed.tasks.detection import nms

greedily = jax.jit(nms.suppress_greedily, static_argnums=3)
in_tiles = jax.jit(nms.suppress_in_tiles, static_argnums=(3, 4))


def assert_same(boxes, scores, iou, count, tile):
    expected = greedily(boxes, scores, iou, count)
    for ours, theirs in zip(in_tiles(boxes, scores, iou, count, tile), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    return expected


@pytest.mark.parametrize(("count", "tile"), [(10, 7), (150, 32), (40, 256)])
@settings(max_examples=100, deadline=None)
@given(
    seed=st.integers(0, 2**31),
    extent=st.integers(1, 40),
    distinct_scores=st.integers(1, 200),
    absent=st.sampled_from([0, 0.3, 0.95, 1]),
    iou=st.sampled_from([0.01, 0.25, 0.5, 0.7, 1.0]),
)
def test_tiles_keep_the_same_boxes(count, tile, seed, extent, distinct_scores, absent, iou):
    rng = np.random.default_rng(seed)
    # Whole numbers give ties, empty boxes, and overlaps of exactly the threshold.
    corners = rng.integers(extent, size=(3, 32, 2))
    boxes = np.concatenate([corners, corners + rng.integers(8, size=corners.shape)], -1)
    scores = rng.integers(distinct_scores, size=(3, 32)) - 3.0
    scores[rng.random(scores.shape) < absent] = -np.inf
    assert_same(boxes.astype(np.float32), scores.astype(np.float32), iou, count, tile)


def test_a_chain_in_which_each_box_removes_only_the_next():
    starts = np.arange(300, dtype=np.float32)
    boxes = np.stack([0 * starts, starts, 0 * starts + 1, starts + 4], -1)
    kept = assert_same(boxes[None], -starts[None], 0.5, 150, 256)
    np.testing.assert_array_equal(kept.boxes, boxes[::2])
