import csv
import itertools
import json
import weakref

import numpy as np
import pytest
from detectors import train_on_rectangles
from PIL import Image
from support import run_cli
from videos import numbered, numbers_of, write_video

import seedbed
from seedbed.errors import InputError, UnreadableRecordError

av = pytest.importorskip("av")


@pytest.fixture(scope="module")
def folder(made_once):
    return made_once("rectangle finder", train_on_rectangles)


@pytest.fixture(scope="module")
def run(folder):
    return seedbed.load(folder / "run")


def moving(count, size=(40, 60)):
    frames = np.zeros((count, *size, 3), np.uint8)
    for number, frame in enumerate(frames):
        frame[8:26, 2 + number % 16 : 20 + number % 16] = 255
    return list(frames)


def decoded(file):
    with av.open(str(file)) as container:
        return [(x.time, x.to_ndarray(format="rgb24")) for x in container.decode(video=0)]


def test_each_frame_gives_what_its_image_does_and_is_drawn_at_its_time(run, tmp_path):
    times = [1000 + 40 * n + 500 * (n > 4) for n in range(11)]
    frames = moving(11, (41, 61))
    clip = write_video(tmp_path / "clip.mkv", frames, "ffv1", times, pixels="bgr0")
    found = run.predict(clip, output=tmp_path / "drawn.mp4", min_score=0.1)
    seconds = [(time - 1000) / 1000 for time in times]
    assert [(x["frame"], x["time"]) for x in found] == list(enumerate(seconds))
    alone = run.predict(frames[:8], min_score=0.1) + run.predict(frames[3:], min_score=0.1)[5:]
    assert [x["detections"] for x in found] == [x["detections"] for x in alone]

    drawn = decoded(tmp_path / "drawn.mp4")
    assert [time for time, _ in drawn] == pytest.approx(seconds)
    for result, (_, pixels) in zip(found, drawn, strict=True):
        x, y, _, _ = map(int, result["detections"][0]["bbox"])
        colourfulness = np.ptp(pixels, axis=2)
        assert (pixels.shape, colourfulness[y : y + 8, x : x + 8].max() > 60) == ((42, 62, 3), True)

    run.predict(clip, output=tmp_path / "drawn.mp4")
    with (tmp_path / "drawn.mp4").open("ab") as stream:
        stream.write(b"edited")
    with pytest.raises(InputError, match="is not a video of detections as Seedbed wrote it"):
        run.predict(clip, output=tmp_path / "drawn.mp4")


def test_a_folder_takes_images_and_videos_and_keeps_what_precedes_damage(folder, tmp_path):
    turned = [np.rot90(x, -1).copy() for x in moving(9)]
    write_video(tmp_path / "a.mp4", turned, turn=(90,))
    noise = list(np.random.default_rng(0).integers(0, 255, (20, 40, 60, 3), np.uint8))
    whole = write_video(tmp_path / "cut.mp4", noise, movflags="faststart").read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: len(whole) * 2 // 3])
    (tmp_path / "text.mp4").write_text("No video.")
    Image.fromarray(moving(1)[0]).save(tmp_path / "7.png")
    files = ("a.mp4", "a.mp4", "text.mp4", "7.png", "cut.mp4")
    result = run_cli("predict", folder / "run", *files, "-o", "out", "--json", cwd=tmp_path)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [x.get("frame") for x in lines[:21]] == [*range(9), *range(9), 0, None, 0]
    assert (lines[0]["width"], lines[0]["height"], lines[19]["image_id"]) == (60, 40, 7)
    assert (result.returncode, "text.mp4 is damaged, or no video" in result.stderr) == (2, True)
    readable = lines[-1]["frame"]
    assert f"cut.mp4 is damaged or cut short after {readable} frames" in result.stderr

    videos = tmp_path / "out/videos"
    lengths = {file.name: len(decoded(file)) for file in videos.glob("*.mp4")}
    assert lengths == {"1-a.mp4": 9, "2-a.mp4": 9, "5-cut.mp4": readable}
    stored = [json.loads(line) for line in (videos / "1-a.jsonl").read_text().splitlines()]
    assert [x | {"video": lines[0]["video"]} for x in stored] == lines[:9]
    assert {x["image_id"] for x in json.loads((tmp_path / "out/results.json").read_text())} == {7}


def test_a_folder_stands_for_its_videos_only_if_it_has_no_images(run, tmp_path, caplog):
    write_video(tmp_path / "a.avi", moving(3), "mpeg4")
    assert [x["frame"] for x in run.predict(tmp_path)] == [0, 1, 2]
    Image.fromarray(moving(1)[0]).save(tmp_path / "b.gif")
    assert [x["file"] for x in run.predict(tmp_path)] == [str(tmp_path / "b.gif")]
    assert "To predict for its videos, name them" in caplog.text


def test_an_endless_video_is_streamed_and_leaves_no_partial_file(run, tmp_path, monkeypatch):
    held = weakref.WeakValueDictionary()

    def endless(_):
        for number in itertools.count():
            held[number] = image = moving(1)[0].copy()
            yield {"image": image, "time": number / 25, "rate": 25, "pixel_aspect": 1}

    monkeypatch.setattr("seedbed.data.video.streaming.read_frames", endless)
    results = run.predict_each(tmp_path / "a.mp4", output=tmp_path / "b.mp4")
    assert max(len(held) for _ in itertools.islice(results, 100)) <= 18
    results.close()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "mpeg2video"), ("a.avi", "libx264"), ("a.webm", "libvpx-vp9")]
)
def test_frames_come_in_order_at_their_times(name, codec, tmp_path):
    from seedbed.data.video.streaming import read_frames

    frames = list(read_frames(write_video(tmp_path / name, numbered(25), codec)))
    assert numbers_of(x["image"] for x in frames) == list(range(25))
    assert [x["time"] for x in frames] == pytest.approx(np.arange(25) * 1001 / 30_000, abs=1e-3)
    with pytest.raises(UnreadableRecordError, match="cannot be read: No such file"):
        next(read_frames(tmp_path / "absent.mp4"))


def test_a_table_has_a_row_for_each_detection_and_for_each_input_without_any(run, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", moving(9))
    Image.fromarray(moving(1)[0]).save(tmp_path / "a.png")
    files = [tmp_path / "absent.png", tmp_path / "a.png", clip]
    for min_score in (None, 1):
        _, *results = run.predict(files, output=tmp_path / "found.csv", min_score=min_score)
        with (tmp_path / "found.csv").open(encoding="utf-8-sig") as stream:
            absent, *rows = csv.DictReader(stream)
        assert (absent["label"], absent["error"][:14]) == ("", "cannot be read")
        if min_score:
            assert [(x["frame"], x["score"]) for x in rows] == [(x, "") for x in ["", *"012345678"]]
            continue
        found = [[x["score"], *x["bbox"]] for each in results for x in each["detections"]]
        assert [
            [float(x[k]) for k in ("score", "x", "y", "width", "height")] for x in rows
        ] == found
        assert (rows[0]["label"], rows[0]["category_id"], rows[-1]["frame"]) == ("yak", "90", "8")


def test_what_is_refused_before_any_frame_is_read(run, tmp_path, monkeypatch):
    clip = write_video(tmp_path / "clip.mp4", moving(2))
    for files, options, message in [
        ([clip], {"output": clip}, "is among the inputs"),
        ([clip], {"output": tmp_path / "b.avi"}, "ends in .mp4"),
        ([clip, clip], {"output": tmp_path / "b.mp4"}, "the copy of one video"),
        ([clip], {"output": tmp_path / "out", "ids_from": "a.json"}, "numbers the images'"),
        (["a.png"], {"output": tmp_path / "a.csv", "ids_from": "a.json"}, "Add -o FOLDER"),
    ]:
        with pytest.raises(InputError, match=message):
            run.predict(files, **options)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install 'seedbed\[video\]'"):
        run.predict(clip)
    with pytest.raises(InputError, match=r"pip install 'seedbed\[tables\]'"):
        run.predict("a.png", output=tmp_path / "a.csv")
    assert list(tmp_path.iterdir()) == [clip]
