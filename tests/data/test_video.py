import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from videos import numbered, numbers_of, write_video

from seedbed.data.discovery import discover
from seedbed.data.video import decoding
from seedbed.data.video.discovery import VIDEOS
from seedbed.data.video.frames import open_video
from seedbed.errors import DataError, UnreadableRecordError
from seedbed.tasks.classification.video.sampling import Clip, Views

FORMS = {
    "h264.mp4": {},
    "h264.mkv": {},
    "h264.ts": {},
    "h264.avi": {},
    "raw.h264": {},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg2.mpg": {"codec": "mpeg2video"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "uneven.mp4": {"times": [n * n + 7 * n for n in range(60)]},
}


@pytest.mark.parametrize("name", FORMS)
def test_any_frames_are_exactly_those_asked_for(name, tmp_path):
    video = open_video(write_video(tmp_path / name, numbered(60), **FORMS[name]))
    assert len(video) == 60
    rng = np.random.default_rng(0)
    picks = [sorted(rng.choice(60, size, replace=False).tolist()) for size in (1, 1, 2, 3, 8)]
    for indices in ([0], [59], list(range(60)), *picks):
        assert numbers_of(video.frames(indices)) == indices


def test_a_clip_decodes_little_more_than_its_own_frames(tmp_path, monkeypatch):
    file, decoded, real = write_video(tmp_path / "long.mp4", numbered(600)), [], av.open

    class Counting:
        def __init__(self, *arguments, **options):
            self.container = real(*arguments, **options)

        def __getattr__(self, name):
            return getattr(self.container, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.container.close()

        def decode(self, stream):
            return (decoded.append(x) or x for x in self.container.decode(stream))

    monkeypatch.setattr(decoding.av, "open", Counting)
    assert numbers_of(open_video(file).frames([200, 202, 590])) == [8, 10, 14]
    assert 3 <= len(decoded) <= 35  # With those that check the index.


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_rotation_tag_is_applied_and_odd_sizes_are_kept(degrees, mirrored, tmp_path):
    frame = np.zeros((33, 47, 3), np.uint8)
    frame[:10, :20] = 255
    file = write_video(tmp_path / "a.mp4", [frame], turn=(degrees, mirrored), pixels="yuv444p")
    (found,) = open_video(file).frames([0])
    expected = np.rot90(frame, degrees // 90)  # Anticlockwise, and then mirrored.
    np.testing.assert_array_equal(found > 127, expected[:, :: -1 if mirrored else 1] > 127)


def test_what_is_no_video_is_named(tmp_path):
    noise = list(np.random.default_rng(0).integers(256, size=(30, 32, 48, 3), dtype=np.uint8))
    for name, options in {"cut.mp4": {}, "streamed.mp4": {"movflags": "faststart"}}.items():
        file = write_video(tmp_path / name, noise, **options)
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    (tmp_path / "empty.avi").touch()
    write_video(tmp_path / "other.mp4", numbered(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    for name, cause in {
        "cut.mp4": "is damaged",
        "streamed.mp4": "is cut short",
        "sound.mp4": "has sound but no video",
        "empty.avi": "is damaged, or no video",
        "list.mp4": "no video",
        "absent.mp4": "No such file",
    }.items():
        with pytest.raises(UnreadableRecordError, match=cause):
            open_video(tmp_path / name)


def test_headers_that_overstate_the_frames(shared_data):
    splits = {name: x.open() for name, x in discover(shared_data / "hmdb_mini", VIDEOS).items()}
    assert {name: len(x) for name, x in splits.items()} == {"train": 76, "test": 28}
    assert splits["test"].classes == ("clap", "golf", "pour", "pullup")
    for index in range(0, 28, 4):
        video = splits["test"].read(index)["video"]
        with av.open(splits["test"].place(index)) as container:
            claimed = container.streams.video[0].frames
            frames = [x.to_ndarray(format="rgb24") for x in container.decode(video=0)]
        assert len(video) == len(frames) < claimed
        wanted = [3, len(frames) // 2, len(frames) - 1]
        np.testing.assert_array_equal(list(video.frames(wanted)), [frames[n] for n in wanted])


def write_frames(folder, count=12):
    folder.mkdir(parents=True)
    for number, frame in enumerate(numbered(count, (4, 4))):
        Image.fromarray(frame).save(folder / f"img_{number}.png")


def test_class_folders_hold_files_or_folders_of_frames(tmp_path, caplog):
    for split in ("Train", "val"):
        write_frames(tmp_path / split / "train" / "frames")  # A class of vehicles.
        write_video(tmp_path / split / "bus" / "day 1" / "a:b.MP4", numbered(12))
        (tmp_path / split / "bus" / "notes.txt").touch()
    found = discover(tmp_path, VIDEOS)
    source = found["validation"].open()
    assert (list(found), source.labels) == (["train", "validation"], ["bus", "train"])
    for index in range(2):
        assert numbers_of(source.read(index)["video"].frames([2, 10])) == [2, 10]
    assert "notes.txt" in caplog.text
    assert list(discover(tmp_path / "val", VIDEOS)) == [""]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("run/a b.mp4 0\nsit/c 1\n", "run\nsit\n"),
        ("\ufeffrun\\a b.mp4\t2\r\n\r\nsit\\c\t1\r\n", "2 run\r\n1 sit\r\n"),
        ('"run/a b.mp4",run\nsit/c,sit', None),
        ("run/a b.mp4 0.0\nsit/c 12 1\n", "run\nsit"),
        ("run/a b.mp4\nsit/c\n", None),
        ("Clips\nLabel;Video\nrun;run/a b.mp4\nsit;sit/c\n", None),
    ],
)
def test_lists_as_people_keep_them(text, names, tmp_path):
    write_video(tmp_path / "videos/run/a b.mp4", numbered(2))
    write_frames(tmp_path / "videos/sit/c")
    (tmp_path / "trainlist01.txt").write_bytes(text.encode())
    if names:
        (tmp_path / "classInd.txt").write_text(names)
    source = discover(tmp_path, VIDEOS)["train"].open()
    assert source.labels == ["run", "sit"]
    assert [len(source.read(index)["video"]) for index in range(2)] == [2, 12]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 0\nb.mp4 1\n", "train.txt:2: there is no file"),
        ("a.mp4 0\n\na.mp4 2\n", "train.txt:3: the label '2' is not among the 2 classes"),
        ("a.mp4\n", "train.txt:1: has no label"),
    ],
)
def test_a_lists_fault_is_named(text, message, tmp_path):
    (tmp_path / "a.mp4").touch()
    (tmp_path / "train.txt").write_text(text)
    (tmp_path / "classes.txt").write_text("run\nsit\n")
    with pytest.raises(DataError, match=message):
        discover(tmp_path, VIDEOS)["train"].open()


@given(
    st.integers(1, 80), st.integers(1, 9), st.integers(1, 5), st.integers(1, 4), st.integers(0, 99)
)
def test_a_clip_is_evenly_spaced_and_wraps_only_if_it_must(length, frames, stride, clips, seed):
    clip = Clip(frames=frames, stride=stride)
    views = Views(clips=clips).indices(length, clip)
    assert views.shape == (clips, frames)
    for indices in (clip.indices(length, np.random.default_rng(seed)), *views):
        assert indices.tolist() == [(indices[0] + n * stride) % length for n in range(frames)]
        assert (frames - 1) * stride >= length or (np.diff(indices) == stride).all()
