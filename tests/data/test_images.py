import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from seedbed.data.images import read_image
from seedbed.errors import UnreadableRecordError

# Four flat quarters, which survive JPEG and tell all eight orientations apart.
PIXELS = np.kron(
    np.array([[[250, 10, 10], [10, 250, 10]], [[10, 10, 250], [120, 120, 120]]], np.uint8),
    np.ones((16, 32, 1), np.uint8),
)
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)


def encoded(image, format, **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def assert_looks_like(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, np.uint8)
    np.testing.assert_allclose(found[8::16, 8::16], expected[8::16, 8::16].astype(int), atol=5)


@pytest.mark.parametrize(
    ("format", "mode"),
    [("JPEG", mode) for mode in ("RGB", "CMYK", "YCbCr")]
    + [("PNG", mode) for mode in ("RGB", "RGBA", "P")]
    + [("WEBP", "RGB"), ("WEBP", "RGBA"), ("BMP", "RGB"), ("BMP", "P"), ("GIF", "P")]
    + [("TIFF", "RGB"), ("TIFF", "CMYK")],
)
def test_colour_modes(format, mode):
    image = Image.fromarray(PIXELS)
    image = image.quantize(4) if mode == "P" else image.convert(mode)
    options = {"quality": 95} if format in ("JPEG", "WEBP") else {}
    assert_looks_like(read_image(encoded(image, format, **options)), PIXELS)


@pytest.mark.parametrize(("format", "mode"), [("JPEG", "L"), ("PNG", "LA"), ("BMP", "L")])
def test_grey_modes(format, mode):
    assert_looks_like(read_image(encoded(Image.fromarray(GREY).convert(mode), format)), GREY)


def test_one_bit_images():
    bits = GREY[..., 0] > 127
    np.testing.assert_array_equal(
        read_image(encoded(Image.fromarray(bits), "PNG"))[..., 1], bits * 255
    )


@pytest.mark.parametrize(
    ("stored", "expected"), [(PIXELS[..., ::-1], PIXELS), (GREY[..., 0], GREY)]
)
def test_sixteen_bits_are_scaled_not_clipped(stored, expected):
    png = cv2.imencode(".png", stored.astype(np.uint16) * 257)[1].tobytes()
    np.testing.assert_array_equal(read_image(png), expected)


def test_transparency_lies_on_white():
    rgba = np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 0, 0, 128]]], np.uint8)
    assert read_image(encoded(Image.fromarray(rgba), "PNG"))[0, :, 0].tolist() == [255, 0, 127]
    palette = Image.fromarray(PIXELS).quantize(4)
    found = read_image(encoded(palette, "PNG", transparency=palette.getpixel((0, 0))))
    assert found[0, 0].tolist() == [255, 255, 255]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_turns_agree_with_opencv(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    jpeg = encoded(Image.fromarray(PIXELS), "JPEG", exif=exif, quality=95)
    expected = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    options = {"lossless": True} if format == "WEBP" else {}
    assert_looks_like(
        read_image(encoded(Image.fromarray(PIXELS), format, exif=exif, **options)), expected
    )


def test_broken_exif_does_not_spoil_the_pixels():
    jpeg = encoded(Image.fromarray(PIXELS), "JPEG", exif=b"Exif\0\0nonsense", quality=95)
    assert_looks_like(read_image(jpeg), PIXELS)


def test_the_suffix_does_not_matter(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded(Image.fromarray(PIXELS), "PNG"))
    np.testing.assert_array_equal(read_image(tmp_path / "a.jpg"), PIXELS)


NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8))


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP"]), st.floats(0, 0.9))
def test_a_cut_file_is_never_taken_for_whole(format, kept):
    whole = encoded(NOISE, format)
    with pytest.raises(UnreadableRecordError):
        read_image(whole[: int(len(whole) * kept)])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_a_huge_image_is_refused_before_decoding(side, monkeypatch):
    png = bytearray(encoded(NOISE, "PNG"))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    with pytest.raises(UnreadableRecordError, match="limit of 80,000,000 pixels"):
        read_image(bytes(png))


def test_real_photos_agree_with_opencv(shared_data):
    files = sorted((shared_data / "imagenet_sample" / "images").glob("*/*.JPEG"))
    assert len(files) == 200
    for file in files:
        expected = cv2.imread(str(file))[..., ::-1]
        assert np.abs(read_image(file).astype(int) - expected).mean() < 0.5, file
