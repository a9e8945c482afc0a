"""Images and videos whose stored values are not plain 8-bit RGB."""

import io
import json
import struct
import zlib

import av
import cv2
import numpy as np
import pytest
import safetensors
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from published.image_layouts import put
from support import TINY

import seedbed
from seedbed.data.image_decoding import ImageDecoding, decoding_as
from seedbed.data.images import is_image, read_image
from seedbed.data.loader import Loader
from seedbed.data.video.frames import open_video
from seedbed.errors import InputError, UnreadableRecordError
from seedbed.resolve.experiment import resolve
from seedbed.task.decoding import with_decoding_for

CLASSES = ("cat", "dog")
AS_STORED = ("task.image.size=16", "task.eval_transforms=[]", "data.holdout=0")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("sheets"))


def photo(seed, label="cat"):
    blocks = np.random.default_rng([seed, len(label), ord(label[0])]).integers(10, 70, (4, 4, 3))
    blocks[..., CLASSES.index(label)] += 160
    return blocks.repeat(4, 0).repeat(4, 1).astype(np.uint8)


def tiff(values, order="<", extra=None, planar=False, deflate=False):
    """Writes a TIFF by hand, so that no reader's own writer is trusted."""
    values = np.atleast_3d(values)
    height, width, bands = values.shape
    planes = list(values.transpose(2, 0, 1)) if planar else [values]
    strips = [plane.astype(values.dtype.newbyteorder(order)).tobytes() for plane in planes]
    strips = [zlib.compress(strip) for strip in strips] if deflate else strips
    sizes = [len(strip) for strip in strips]
    tags = {256: [width], 257: [height], 258: [8 * values.itemsize] * bands}
    tags |= {259: [8 if deflate else 1], 262: [2 if bands > 2 else 1], 277: [bands], 278: [height]}
    tags |= {273: np.cumsum([8, *sizes[:-1]]).tolist(), 279: sizes, 284: [2 if planar else 1]}
    tags |= {339: ["_uif".index(values.dtype.kind)] * bands}
    if extra is not None:
        tags[338] = [extra]
    body, entries = b"".join(strips) + bytes(sum(sizes) % 2), b""
    for tag, numbers in sorted(tags.items()):
        packed = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(packed) > 4:
            body, packed = body + packed, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI", tag, 3, len(numbers)) + packed.ljust(4, b"\0")
    head = struct.pack(f"{order}2sHI", b"II" if order == "<" else b"MM", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def by_opencv(values, suffix=".png"):
    swapped = values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]
    return cv2.imencode(suffix, swapped)[1].tobytes()


def by_pillow(values, format, **options):
    Image.fromarray(values).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def ramp(seed, low, high, dtype=np.uint16):
    values = np.random.default_rng(seed).permutation(np.linspace(low, high, 256))
    return values.reshape(16, 16).astype(dtype)


def write(root, contents, suffix=".png"):
    """Stores the files so that a source reads them in this order."""
    for n, content in enumerate(contents):
        put(root / CLASSES[2 * n // len(contents)] / f"{n:02}{suffix}", content)
    return root


def as_the_model_sees(root, *overrides):
    experiment, splits = resolve(
        "quick_resnet", ["init.weights=null", *AS_STORED, *overrides], root
    )
    train = splits["train"]
    task = with_decoding_for(experiment.task, train).for_data(train)
    with Loader(train, task.build(), 0, len(train)).evaluation() as batches:
        return task.image, next(batches).batch["image"]


def scaled(values, low, high):
    levels = np.rint(255 * (np.asarray(values, float) - low) / (high - low))
    return levels if levels.ndim == 4 else levels[..., None].repeat(3, -1)


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_twelve_bits_in_sixteen_and_other_depths_span_all_levels(tmp_path, bits):
    top = 2**bits - 1
    values = [ramp(n, 0, top if n else top // 4) for n in range(8)]
    settings, seen = as_the_model_sees(write(tmp_path, [by_opencv(x) for x in values]))
    assert settings.value_range == (0, top)
    np.testing.assert_allclose(seen, scaled(values, 0, top), atol=1)
    assert (seen[0].max(), seen[1].max()) == (64, 255)  # A dark image stays dark.
    assert not seedbed.inspect_data(tmp_path).findings


@pytest.mark.parametrize(
    ("dtype", "stored", "expected"),
    [
        (np.int16, (0, 30000), (0, 32767)),
        (np.int16, (-1000, 3000), (-1024, 4095)),
        (np.uint16, (7000, 7800), (6800, 8000)),
        (np.uint16, (0, 255), (0, 255)),
        (np.int32, (0, 100_000), (0, 131_071)),
        (np.float32, (0, 0.9), (0, 1)),
    ],
)
def test_signed_sixteen_bit_tiff_and_other_types(tmp_path, dtype, stored, expected):
    values = [ramp(n, *stored, dtype) for n in range(8)]
    settings, seen = as_the_model_sees(write(tmp_path, [tiff(x) for x in values], ".tif"))
    assert settings.value_range == expected
    np.testing.assert_allclose(seen, scaled(values, *expected), atol=1)
    report = seedbed.inspect_data(tmp_path)
    assert (report.splits["train"].unreadable, report.findings) == (0, [])


WRITERS = {
    "png": by_opencv,
    "lzw": lambda x: by_opencv(x, ".tif"),
    "ppm": lambda x: by_opencv(x[..., :3], ".ppm"),
    "little": tiff,
    "big": lambda x: tiff(x, ">"),
    "big deflated": lambda x: tiff(x, ">", deflate=True),
    "planar": lambda x: tiff(x, planar=True),
    "big planar": lambda x: tiff(x, ">", planar=True),
    "called premultiplied": lambda x: tiff(x, extra=1 if x.shape[2] == 4 else None),
    "unspecified band": lambda x: tiff(x, extra=0 if x.shape[2] == 4 else None),
}


@pytest.mark.parametrize("form", WRITERS)
@given(st.integers(0, 99), st.sampled_from([3, 4]), st.integers(1, 9), st.integers(1, 9))
def test_deep_colours_keep_their_low_bits(form, seed, bands, height, width):
    values = np.random.default_rng(seed).integers(1000, 1256, (height, width, bands), np.uint16)
    with decoding_as(ImageDecoding(value_range=(1000, 1255), fourth_band="ignored")):
        np.testing.assert_array_equal(read_image(WRITERS[form](values)), values[..., :3] - 1000)


def test_low_bits_that_cannot_be_had_are_named():
    values = np.full((4, 4, 3), 0x0ABC, np.uint16)
    content = tiff(values, planar=True, deflate=True)
    assert (read_image(content) == 0x0A).all()
    twelve_bits = decoding_as(ImageDecoding(value_range=(0, 4095)))
    with twelve_bits, pytest.raises(UnreadableRecordError, match="only their top 8 bits"):
        read_image(content)
    with pytest.raises(UnreadableRecordError, match="TIFF, or one whose bands cannot be read"):
        read_image(tiff(values.astype(np.int16)))


@pytest.mark.parametrize("infrared", [np.full((16, 16), 20, np.uint8), ramp(0, 0, 255, np.uint8)])
@pytest.mark.parametrize("extra", [2, 1, None, "png"])
def test_infrared_band_as_alpha(tmp_path, extra, infrared):
    colours = [photo(n, CLASSES[n // 4]) for n in range(8)]
    bands = [np.dstack([each, infrared]) for each in colours]
    write(tmp_path, [by_opencv(x) if extra == "png" else tiff(x, extra=extra) for x in bands])
    np.testing.assert_array_equal(as_the_model_sees(tmp_path)[1], colours)
    assert as_the_model_sees(tmp_path, "task.image.fourth_band=transparency")[1].mean() > 150


@pytest.mark.parametrize("opaque_side", [2, 12, 16])
def test_cut_outs_still_lie_on_white(tmp_path, opaque_side):
    alpha = np.zeros((16, 16), np.uint8)
    alpha[:opaque_side, :opaque_side] = 255
    colours = np.array([photo(n, CLASSES[n // 4]) for n in range(8)])
    write(tmp_path, [by_opencv(np.dstack([each, alpha])) for each in colours])
    expected = np.where(alpha[..., None], colours, 255)
    np.testing.assert_array_equal(as_the_model_sees(tmp_path)[1], expected)


def test_one_deep_image_among_many_is_a_finding(tmp_path):
    write(tmp_path, [by_opencv(ramp(0, 0, 4095)), *(by_opencv(photo(n)) for n in range(40))])
    (finding,) = seedbed.inspect_data(tmp_path).findings
    assert "nearly black" in finding.message


def test_a_range_that_does_not_fit_is_a_finding(tmp_path):
    write(tmp_path, [by_opencv(ramp(n, 0, 4095)) for n in range(8)])
    for stated, words in (
        ("[0,65535]", "nearly black"),
        ("[0,1023]", "75% of the values are clipped"),
    ):
        (finding,) = seedbed.inspect_data(tmp_path, f"task.image.value_range={stated}").findings
        assert (finding.kind, words in finding.message) == ("bad_pixels", True)


@pytest.mark.parametrize(
    ("recipe", "key"),
    [("quick_reformer", "tokens"), ("quick_video", "image"), ("quick_yolo", "image")],
)
def test_every_family_learns_the_scale(tmp_path, recipe, key):
    for n in range(8):
        name = f"{CLASSES[n % 2]}/clip{n // 2}x/{n}" if recipe == "quick_video" else f"images/{n}"
        put(tmp_path / f"{name}.png", by_opencv(ramp(n, 0, 4095)))
        if recipe == "quick_yolo":
            put(tmp_path / f"labels/{n}.txt", "0 0.5 0.5 0.5 0.5\n")
    experiment, splits = resolve(recipe, ["init.weights=null", "data.holdout=0"], tmp_path)
    task = with_decoding_for(experiment.task, splits["train"]).for_data(splits["train"])
    assert task.to_tree()[key]["value_range"] == [0, 4095]
    with Loader(splits["train"], task.build().for_evaluation(), 0, 1).evaluation() as batches:
        batch = next(batches).batch
    assert 100 < batch["tokens" if key == "tokens" else "image"].mean() < 155


def test_one_scale_serves_training_other_data_predictions_and_exports(tmp_path, caplog):
    data = write(tmp_path / "data", [by_opencv(ramp(n, 0, 4095)) for n in range(8)])
    dark = [ramp(n, 0, 1000) for n in range(8, 12)]
    other = write(tmp_path / "dark", [by_opencv(x) for x in dark])
    as_bytes = write(tmp_path / "bytes", [by_opencv(np.uint8(x)) for x in scaled(dark, 0, 4095)])
    arguments = ("quick_resnet", *TINY, *AS_STORED, "train.steps=4")
    out = tmp_path / "run"
    seedbed.train(*arguments, data=data, out=out, stop_at=2)
    run = seedbed.train(*arguments, data=data, out=out)
    assert run.config.task.image.value_range == (0, 4095)
    for inputs in (sorted(other.glob("*/*")), dark, [Image.fromarray(x) for x in dark]):
        np.testing.assert_array_equal(run.prepare(inputs)["image"], scaled(dark, 0, 4095))
    losses = [seedbed.evaluate(out, data=x)[0]["loss"] for x in (other, as_bytes)]
    assert losses[0] == losses[1]
    seedbed.export(out, export := tmp_path / "model.safetensors")
    with safetensors.safe_open(export, "numpy") as file:
        assert json.loads(file.metadata()["preprocessing"])["value_range"] == [0, 4095]
    np.testing.assert_array_equal(
        seedbed.load(export).prepare(dark)["image"], scaled(dark, 0, 4095)
    )
    assert "nearly black" not in caplog.text

    # A run from before the setting existed goes on with the high byte, and says what that does.
    old = tmp_path / "old"
    seedbed.train(*arguments, data=data, out=old, stop_at=2)
    config = old / "config.yaml"
    lines = config.read_text().splitlines(keepends=True)
    config.write_text("".join(x for x in lines if "value_range" not in x))
    resumed = seedbed.train(*arguments, data=data, out=old)
    assert resumed.config.task.image.value_range is None
    assert "nearly black" in caplog.text
    caplog.clear()
    assert resumed.prepare([data / "cat/00.png"])["image"].max() == 15
    assert "nearly black" in caplog.text
    with pytest.raises(InputError, match=r"another task\.image\.value_range"):
        seedbed.load(out, ensemble=[old])


def test_png_with_large_profile(tmp_path):
    colours = [photo(n, CLASSES[n // 4]) for n in range(8)]
    write(tmp_path, [by_pillow(x, "PNG", icc_profile=bytes(1_500_000)) for x in colours])
    np.testing.assert_array_equal(as_the_model_sees(tmp_path)[1], colours)


def test_avif_and_ppm_and_other_photos(tmp_path):
    suffixes = (".jpg", ".avif", ".ppm", ".pnm", ".jp2", ".qoi", ".tga", ".pcx", ".sgi")
    for n, suffix in enumerate(suffixes):
        for label in CLASSES:
            (file := tmp_path / label / f"{n}{suffix}").parent.mkdir(exist_ok=True)
            Image.fromarray(photo(n, label)).save(file)
            tolerance = 15 if suffix in (".jpg", ".avif") else 0
            assert np.abs(read_image(file) - photo(n, label).astype(int)).mean() <= tolerance
    report = seedbed.inspect_data(tmp_path)
    assert report.splits["train"].classes == dict.fromkeys(CLASSES, len(suffixes))
    assert not report.findings


def test_postscript_is_never_opened_and_text_is_no_image(tmp_path):
    put(tmp_path / "a.eps", eps := by_pillow(photo(0), "EPS"))
    put(tmp_path / "notes.txt", "P1 2 2\n0 1 1 0\n")
    assert not any(is_image(str(file)) for file in tmp_path.iterdir())
    with pytest.raises(UnreadableRecordError, match="not a JPEG"):
        read_image(eps)


def clip(path, frames, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=10)
        stream.width, stream.height = frames[0].width, frames[0].height
        stream.pix_fmt = frames[0].format.name
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))


@pytest.mark.parametrize(
    ("space", "red_share", "blue_share"),
    [(1, 0.2126, 0.0722), (5, 0.299, 0.114), (9, 0.2627, 0.0593)],
)
@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("bits", [8, 10])
def test_bt709_video_and_other_colour_spaces(
    tmp_path, space, red_share, blue_share, is_full_range, bits
):
    red, green, blue = (colour := np.array([200, 40, 40])) / 255
    luma = red_share * red + (1 - red_share - blue_share) * green + blue_share * blue
    chroma = np.array([(blue - luma) / (1 - blue_share), (red - luma) / (1 - red_share)]) / 2
    yuv = (
        [255 * luma, *128 + 255 * chroma]
        if is_full_range
        else [16 + 219 * luma, *128 + 224 * chroma]
    )
    tags = {"colorspace": space, "color_range": 1 + is_full_range}
    frames = [av.VideoFrame(64, 64, "yuv420p" if bits == 8 else "yuv420p10le") for _ in range(2)]
    for frame in frames:
        frame.colorspace, frame.color_range = tags.values()
        for plane, value in zip(frame.planes, yuv, strict=True):
            sample = round(value * 2 ** (bits - 8)).to_bytes(1 + (bits > 8), "little")
            plane.update(sample * (plane.buffer_size // len(sample)))
    clip(tmp_path / "red.mp4", frames, **tags)
    (found,) = open_video(tmp_path / "red.mp4").frames([0])
    assert np.abs(found - colour).max() <= (2 if bits == 8 else 3)


def test_video_groups_across_holdout(tmp_path):
    for label in CLASSES:
        for group, part in np.ndindex(3, 4):
            pixels = [np.roll(photo(group, label), 5 * part + n, 1) for n in range(2)]
            frames = [
                av.VideoFrame.from_ndarray(x, "rgb24").reformat(format="yuv420p") for x in pixels
            ]
            clip(tmp_path / label / f"v_{label}_g{group + 1:02}_c{part + 1:02}.mp4", frames)
    _, splits = resolve("quick_video", ["init.weights=null"], tmp_path)
    trained, held = (
        {split.key(n).rpartition("_")[0] for n in range(len(split))}
        for split in (splits["train"], splits["validation"])
    )
    assert held
    assert (len(trained | held), trained & held) == (6, set())
