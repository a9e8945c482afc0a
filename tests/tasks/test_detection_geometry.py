import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as pycoco

from seedbed.data.transforms import ImageFormat
from seedbed.tasks.detection import boxes
from seedbed.tasks.detection.matching import Matches, SampleConfig
from seedbed.tasks.detection.nms import SelectionConfig
from seedbed.tasks.detection.preparation import JitterConfig

BOX = st.builds(
    lambda y, x, height, width: [y, x, y + height, x + width],
    *[st.integers(0, 30)] * 2,
    *[st.integers(1, 30)] * 2,
)
BOXES = st.lists(BOX, min_size=8, max_size=8).map(np.float32)
SEEDS = st.integers(0, 2**31 - 1)
SELECTION = SelectionConfig(min_score=0.2, iou=0.31, count=10)
select, draw = jax.jit(SELECTION.select), jax.jit(SampleConfig(count=8, positive_share=0.25).draw)


def coco_iou(a, b):
    a, b = (np.float64(np.concatenate([x[:, :2], x[:, 2:] - x[:, :2]], 1)) for x in (a, b))
    return pycoco.iou(a, b, [0] * len(b))


@given(BOXES, BOXES)
def test_iou_is_cocos_and_codes_undo_each_other(a, b):
    np.testing.assert_allclose(jax.jit(boxes.iou)(a, b), coco_iou(a, b), atol=1e-6)
    np.testing.assert_allclose(boxes.decode(boxes.encode(a, b), b), a, atol=1e-4)


@given(BOXES, SEEDS)
def test_nms_is_the_greedy_one_of_each_class(found, seed):
    scores, overlaps = (
        np.random.default_rng(seed).random((8, 3), np.float32),
        coco_iou(found, found),
    )
    expected = []
    for column in scores.T:
        kept = []
        for row in np.argsort(-column):
            if column[row] > 0.2 and all(overlaps[row, other] < 0.31 for other in kept):
                kept.append(row)
        expected += column[kept].tolist()
    best = (sorted(expected, reverse=True) + [0] * 10)[:10]
    assert select(found[:, None], scores).scores.tolist() == best


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_nms_works_where_an_area_overflows_half_precision(dtype):
    found = jnp.array([[[0, 0, 300, 300]], [[2, 2, 302, 302]]], dtype)
    kept = select(found, jnp.zeros((2, 91), dtype).at[:, 90].set(jnp.array([0.9, 0.8], dtype)))
    assert kept.groups[kept.scores > 0].tolist() == [90]


@given(st.lists(st.sampled_from([1, 0, -1]), min_size=12, max_size=12).map(np.array), SEEDS)
def test_sampling_fills_with_negatives_and_repeats_nothing(kinds, seed):
    rows, is_real = draw(Matches(kinds, kinds == 1, kinds == 0), jax.random.key(seed))
    rows, positives = np.array(rows)[np.array(is_real)], min((kinds == 1).sum(), 2)
    assert kinds[rows].tolist() == [1] * positives + [0] * min((kinds == 0).sum(), 8 - positives)
    assert len(set(rows)) == len(rows)


@given(BOX, SEEDS)
def test_a_box_and_its_mask_follow_the_pixels(box, seed):
    mask = np.zeros((64, 90), np.uint8)
    mask[box[0] : box[2], box[1] : box[3]] = 1
    jitter = JitterConfig(scale=(0.8, 2), vertical_flip=True)
    placed = jitter.draw(mask.shape, (120, 100), np.random.default_rng(seed))
    image = placed.image(np.dstack([mask] * 3), ImageFormat(mean=(0, 0, 0)), (128, 128))[..., 0]
    (moved,) = placed.boxes(np.float64([box]))
    (top, left), (bottom, right) = np.int64([np.ceil(moved[:2]), np.floor(moved[2:])])
    assert (image[top + 1 : max(bottom - 1, 0), left + 1 : max(right - 1, 0)] > 0.9).all()
    image[max(top - 3, 0) : bottom + 3, max(left - 3, 0) : right + 3] = 0
    assert not image.any()
    if min(moved[2:] - moved[:2]) > 8:
        assert placed.mask(mask, moved, 5)[1:-1, 1:-1].min() > 200
