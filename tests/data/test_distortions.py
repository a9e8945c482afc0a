import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedbed.data.distortions import ColorJitter, RandAugment, RandomErasing
from seedbed.data.transforms import ImageFormat
from seedbed.tasks.classification.mixing import MixConfig

SIDES = st.tuples(st.integers(1, 24), st.integers(1, 24))
TRANSFORMS = st.one_of(
    st.builds(
        RandAugment, layers=st.just(8), magnitude=st.floats(0, 30), magnitude_std=st.floats(0, 1)
    ),
    st.just(ColorJitter(brightness=2)),
    st.builds(RandomErasing, probability=st.just(1), centred_on_corner=st.booleans()),
)


@given(TRANSFORMS, SIDES, st.integers(0, 1000))
def test_a_distortion_keeps_the_size_and_its_input_and_replays(transform, size, seed):
    image = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    before = image.copy()
    first, second = (
        transform(image, ImageFormat(size=size), np.random.default_rng(seed)) for _ in "ab"
    )
    assert first.shape == image.shape
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(image, before)


def test_rand_augment_draws_evenly_among_its_operations_and_none():
    image, target = np.full((4, 4, 3), 10, np.uint8), ImageFormat(size=4)
    others = [
        x
        for x in RandAugment.model_fields["exclude"].annotation.__args__[0].__args__
        if x != "invert"
    ]
    augment, rng = RandAugment(layers=1, exclude=others, probability=0.5), np.random.default_rng(0)
    assert np.mean(
        [augment(image, target, rng)[0, 0, 0] == 245 for _ in range(2000)]
    ) == pytest.approx(0.25, abs=0.03)


def test_erasing_fills_its_share_with_unit_noise():
    image, target = np.zeros((100, 100, 3), np.float32), ImageFormat(size=100)
    erased = RandomErasing(probability=1, area=(0.25, 0.25))(
        image, target, np.random.default_rng(0)
    )
    box = erased.any(-1)
    noise = target.normalise(erased)[box]
    assert (box.mean(), noise.mean(), noise.std()) == pytest.approx((0.25, 0, 1), abs=0.03)


@pytest.mark.parametrize("settings", [{"cutmix_alpha": 0}, {"mixup_alpha": 0}, {}])
def test_mixed_targets_weigh_what_is_seen_of_each_image(settings):
    images = np.broadcast_to(np.eye(3, dtype=np.float32)[:, None, None], (3, 10, 14, 3))
    mixed, targets = MixConfig(**settings)(images, np.eye(3), jax.random.key(1))
    np.testing.assert_allclose(mixed.mean((1, 2)), targets, atol=1e-6)
    assert 0 < targets[0, 2] + targets[2, 0] < 2
    assert targets[1, 1] == pytest.approx(1)
    _, unmixed = MixConfig(**settings, probability=0)(images, np.eye(3), jax.random.key(1))
    np.testing.assert_array_equal(unmixed, np.eye(3))


def test_model_gardens_cutmix_weighs_the_box_before_it_is_cut_off():
    images = np.broadcast_to(
        np.eye(2, dtype=np.float32).repeat(500, 0)[:, None, None], (1000, 32, 32, 2)
    )
    mix = MixConfig(mixup_alpha=0, cutmix_area="drawn")
    mixed, targets = mix(images, images[:, 0, 0], jax.random.key(0))
    assert targets[:500, 1].mean() == pytest.approx(0.48, abs=0.04)
    assert (mixed.mean((1, 2))[:500, 1] <= targets[:500, 1] + 1e-6).all()
    assert mixed[:500, ..., 1].mean() < 0.35
