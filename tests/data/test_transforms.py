import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seedbed.data.transforms import (
    CenterCrop,
    Flip,
    ImageFormat,
    PadAndCrop,
    RandomResizedCrop,
    ResizeAndCrop,
)

sides = st.integers(1, 600)
IMAGE = np.arange(1, 4 * 6 * 3 + 1, dtype=np.uint8).reshape(4, 6, 3)
SAME_SIZE = ImageFormat(size=(4, 6))


@given(sides, sides, st.sampled_from(["area", "height"]), st.integers(0, 1000))
def test_a_crop_is_never_empty_or_outside(height, width, uniform_in, seed):
    random = RandomResizedCrop(uniform_in=uniform_in).box(
        height, width, np.random.default_rng(seed)
    )
    for box in (random, CenterCrop().box(height, width)):
        assert 0 <= box.top < box.top + box.height <= height
        assert 0 <= box.left < box.left + box.width <= width


@given(
    sides,
    sides,
    st.sampled_from(
        [
            CenterCrop(),
            RandomResizedCrop(),
            PadAndCrop(fill="reflect"),
            ResizeAndCrop(),
            ResizeAndCrop(fraction=1),
        ]
    ),
)
def test_any_image_comes_out_at_the_models_size(height, width, transform):
    image = np.full((height, width, 3), 9, np.uint8)
    target = ImageFormat(size=(5, 3), interpolation="area")
    np.testing.assert_allclose(
        transform(image, target, np.random.default_rng(0)), np.full((5, 3, 3), 9), rtol=1e-4
    )


@pytest.mark.parametrize("fill", ["black", "reflect"])
def test_pad_and_crop_takes_every_shift_of_numpys_padding(fill):
    padded = np.pad(IMAGE, ((1, 1), (1, 1), (0, 0)), "constant" if fill == "black" else "reflect")
    expected = {padded[y : y + 4, x : x + 6].tobytes() for y in range(3) for x in range(3)}
    rng, shift = np.random.default_rng(0), PadAndCrop(pixels=1, fill=fill)
    assert {shift(IMAGE, SAME_SIZE, rng).astype(np.uint8).tobytes() for _ in range(200)} == expected


def test_flip():
    rng = np.random.default_rng(0)
    results = [Flip(probability=0.25)(IMAGE, SAME_SIZE, rng) for _ in range(800)]
    mirrored = sum(np.array_equal(result, IMAGE[:, ::-1]) for result in results)
    assert 160 < mirrored < 240
    assert mirrored + sum(result is IMAGE for result in results) == 800


def test_only_area_interpolation_averages_fine_detail():
    stripes = np.tile(np.array([0, 255, 0], np.uint8)[None, :, None], (9, 3, 3))
    assert ImageFormat(size=3, interpolation="area").resize(stripes) == pytest.approx(85)
    assert ImageFormat(size=3).resize(stripes) == pytest.approx(255)


@given(st.integers(1, 4), st.integers(1, 900), st.sampled_from(["bilinear", "bicubic"]))
def test_even_a_thin_strip_gives_the_crop_of_the_resized_image(height, width, method):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    size = [16 * side // min(height, width) for side in (width, height)]
    whole = np.asarray(Image.fromarray(image).resize(size, Image.Resampling[method.upper()]))
    left, top = ((side - 14) // 2 for side in size)
    found = ResizeAndCrop(filter=method)(image, ImageFormat(size=14), None)
    assert np.abs(found.astype(int) - whole[top : top + 14, left : left + 14]).max() <= 1
