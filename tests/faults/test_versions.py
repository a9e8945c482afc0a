"""What broke on some of the allowed releases of a dependency. CI runs these on the newest too."""

import tomllib

import av
import fsspec
import jax
import numpy as np
import onnxruntime
import pytest
from packaging.requirements import Requirement
from rankers import TINY, write_shop
from support import TESTS
from videos import numbered, numbers_of, write_video

import seedbed
from seedbed.data.video.frames import open_video
from seedbed.exports.onnx.model import Model
from seedbed.exports.onnx.translate import translated

pytestmark = pytest.mark.smoke


def test_a_video_decodes_though_its_title_is_not_utf8(tmp_path):
    file = tmp_path / "a.avi"
    with av.open(str(file), "w") as container:
        container.metadata["title"] = "Kramer"
        stream = container.add_stream("mpeg4", 10)
        stream.height, stream.width, stream.metadata["title"] = 32, 48, "Kramer"
        for image in numbered(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
        container.mux(stream.encode())
    file.write_bytes(file.read_bytes().replace(b"Kramer", "Krämer".encode("latin-1")))
    assert b"Kr\xe4mer" in file.read_bytes()
    assert numbers_of(open_video(file).frames([0, 2])) == [0, 2]


def test_a_clip_is_found_by_seeking(tmp_path):
    video = open_video(write_video(tmp_path / "a.mp4", numbered(30)))
    assert numbers_of(video.frames([3, 25])) == [3, 25]


def test_a_bt709_video_has_its_true_colour(tmp_path):
    colour = (200, 40, 40)
    red, green, blue = np.array(colour) / 255
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    yuv = 16 + 219 * luma, 128 + 224 * (blue - luma) / 1.8556, 128 + 224 * (red - luma) / 1.5748
    with av.open(str(tmp_path / "red.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=10)
        stream.width = stream.height = 64
        frame = av.VideoFrame(64, 64, "yuv420p")
        for tagged in (stream.codec_context, frame):
            tagged.colorspace = tagged.color_range = 1  # BT.709, in the limited range.
        for plane, value in zip(frame.planes, yuv, strict=True):
            plane.update(bytes([round(value)]) * plane.buffer_size)
        container.mux([*stream.encode(frame), *stream.encode()])
    (pixels,) = open_video(tmp_path / "red.mp4").frames([0])
    np.testing.assert_allclose(pixels.mean((0, 1)), colour, atol=2)


def test_the_releases_of_pyav_with_wrong_colours_cannot_be_installed():
    project = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]
    (pyav,) = map(Requirement, project["optional-dependencies"]["video"])
    assert list(pyav.specifier.filter(["14.1.0", "16.1.0", "17.0.0"])) == ["17.0.0"]


def test_a_loop_with_constants_a_carry_and_rows_is_written_as_onnx():
    """Detectors loop over their candidates, and a video model over its views."""

    def predict(weights, inputs):
        def add(total, row):
            return total * weights[0] + row + weights[1], total

        total, sums = jax.lax.scan(add, inputs["x"][:, 0], inputs["x"].swapaxes(0, 1))
        return {"sums": sums.swapaxes(0, 1), "total": total}

    weights = (np.float32([0.5, 2]), np.float32([1, -1]))
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 3, 2"), np.float32)
    graph = translated(predict, weights, {"x": shape})
    inputs = {"x": np.arange(12, dtype=np.float32).reshape(2, 3, 2)}
    found = Model(graph, dict.fromkeys(("x", "sums", "total"), np.float32)).runner()(inputs)
    for name, expected in predict(weights, inputs).items():
        np.testing.assert_allclose(found[name], expected)


def test_a_ranker_with_a_learnt_vocabulary_is_written_as_onnx(tmp_path):
    table = write_shop(tmp_path / "shop.csv")
    run = seedbed.train("quick_dlrm", *TINY, data=table, out=tmp_path / "run")
    rows = [{"price": 9.0, "city": x, "user_id": "3", "day": "2024-03-02"} for x in ("Oslo", "Rom")]
    session = onnxruntime.InferenceSession(run.export(tmp_path / "model.onnx"))
    (found,) = session.run(["score"], run.prepare(rows))
    expected = [each["score"] for each in run.predict(rows)]
    assert expected[0] != expected[1]
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


def test_the_gcs_extra_provides_its_file_system():
    """An instance would look for credentials on the network, so only the class is loaded."""
    file_system = fsspec.get_filesystem_class("gs")
    assert (file_system.__module__.partition(".")[0], file_system.async_impl) == ("gcsfs", True)
