"""The clips of one recording stay on one side of a holdout, and videos are known by content."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from videos import TINY_VIDEO

import seedbed
import seedbed.recipes.video
from seedbed.data.discovery import discover
from seedbed.data.splits import DataConfig, Splits
from seedbed.data.video.discovery import VIDEOS
from seedbed.errors import InputError

CLASSES = ("brush_hair", "golf")


def write_clips(root, layout, recordings=8, clips=3):
    """Returns the recording of each file. Opening a split decodes nothing, so any bytes do."""
    recording_of = {}
    for number, (label, recording, clip) in enumerate(np.ndindex(2, recordings, clips)):
        fields = {"label": CLASSES[label], "id": f"{label}{recording}", "clip": clip}
        file = root / layout.format(**fields, start=10 * clip, end=10 * clip + 10)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"%d" % number)
        recording_of[str(file)] = fields["id"]
    return recording_of


def write_frames(folder, seed):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(np.random.default_rng(seed).integers(256, size=(2, 8, 8, 3))):
        Image.fromarray(np.uint8(frame)).save(folder / f"{number}.png")


def sides(data, **settings):
    """The files that are trained on, and those that are held out."""
    (source,) = discover(data, VIDEOS).values()
    splits = Splits(DataConfig(train=source, holdout=0.25, **settings))
    return [[x.file(n) for n in range(len(x))] for x in (splits["train"], splits["validation"])]


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/v_{label}_g{id}_c0{clip}.mp4",
        "{label}/Film_{id}_{label}_u_cm_np1_fr_med_{clip}.avi",
        "{label}/-3B32lodo{id}_{start:06}_{end:06}.mp4",
        "{label}/-3B32lodo{id}_{start}_{end}.mp4",
        "{label}/match{id}_clip{clip}.mp4",
        "{label}/match {id} - Part {clip}.MOV",
        "{label}/day{id}/{clip}.mp4",
        "{label}/v_{label}_g{id}_c0{clip}/1.jpg",
        "{label}/day{id}/take{clip}/1.jpg",
    ],
)
def test_the_clips_of_a_recording_stay_on_one_side(layout, tmp_path):
    recording_of = write_clips(tmp_path, layout)
    recording_of |= {file.removesuffix("/1.jpg"): x for file, x in recording_of.items()}
    trained, held_out = ({recording_of[file] for file in side} for side in sides(tmp_path))
    assert (trained & held_out, len(held_out)) == (set(), 4)


@pytest.mark.parametrize(
    "layout",
    [
        "{label}/clip_{id}{clip}.mp4",
        "{label}/{label}_clip{id}{clip}.mp4",
        "{label}/video_part{id}{clip}.mp4",
        "{label}/cam_240101_1{id}{clip}00.mp4",
        "{label}/videos/{id}{clip}.mp4",
    ],
)
def test_videos_that_are_merely_numbered_are_separate_recordings(layout, tmp_path):
    write_clips(tmp_path, layout)
    assert [len(side) for side in sides(tmp_path)] == [36, 12]


def test_a_pattern_states_any_other_grouping(tmp_path):
    recording_of = write_clips(tmp_path, "{label}/{clip}-actor{id}.mp4")
    parts = sides(tmp_path, group_by=r"actor(\d+)")
    trained, held_out = ({recording_of[file] for file in side} for side in parts)
    assert (trained & held_out, len(held_out)) == (set(), 4)


def test_a_column_of_a_list_states_the_grouping(tmp_path):
    recording_of = write_clips(tmp_path, "{label}/{id}{clip}.mp4")
    rows = [f"{file},{CLASSES[int(x[0])]},{x}" for file, x in recording_of.items()]
    (tmp_path / "clips.csv").write_text("\n".join(["video,label,actor", *rows]))
    parts = sides(tmp_path / "clips.csv", group_by="actor")
    trained, held_out = ({recording_of[file] for file in side} for side in parts)
    assert (trained & held_out, len(held_out)) == (set(), 4)


def test_hmdb51s_recordings_stay_on_one_side(shared_data):
    trained, held_out = (
        {re.fullmatch(r".*/(\w+)/(.+)_\1_[^/]+", file)[2] for file in side}
        for side in sides(shared_data / "hmdb_mini" / "videos")
    )
    assert (trained & held_out, len(held_out) >= 8) == (set(), True)


def test_a_file_with_a_row_for_each_label_stays_on_one_side(tmp_path):
    files = write_clips(tmp_path / "videos", "{id}.mp4", clips=1)
    rows = [f"{file},{x}" for n, file in enumerate(files) for x in ("abcd"[n % 4], "xyz"[n % 3])]
    (tmp_path / "all.csv").write_text("\n".join(["video,label", *rows]))
    trained, held_out = map(set, sides(tmp_path / "all.csv"))
    assert (trained & held_out, bool(held_out)) == (set(), True)


@pytest.mark.parametrize("as_frames", [False, True])
def test_a_video_and_its_copy_stay_on_one_side(as_frames, tmp_path):
    for number, copy in np.ndindex(24, 2):
        path = tmp_path / CLASSES[number % 2] / f"{'ab'[copy]}{number}"
        if as_frames:
            write_frames(path, number)
        else:
            path.parent.mkdir(exist_ok=True)
            path.with_suffix(".mp4").write_bytes(b"%d" % number)
    trained, held_out = ({re.sub("/[ab]([0-9])", r"/\1", x) for x in s} for s in sides(tmp_path))
    assert (trained & held_out, len(held_out)) == (set(), 6)


def test_a_class_called_train_does_not_hide_the_others(tmp_path):
    write_clips(tmp_path, "{label}/day{id}/{clip}.mp4")
    write_clips(tmp_path / "bus", "{id}{clip}.mp4")
    shutil.move(tmp_path / "golf", tmp_path / "train")
    with pytest.raises(InputError, match="train: could be a class or the train split"):
        discover(tmp_path, VIDEOS)


def test_a_resume_notices_one_replaced_frame(tmp_path):
    for number in range(12):
        write_frames(tmp_path / "data" / CLASSES[number % 2] / str(number), number)
    recipe = ("seedbed.recipes.video:quick_video", *TINY_VIDEO[1:])
    options = {"data": tmp_path / "data", "out": tmp_path / "run"}
    seedbed.train(*recipe, stop_at=1, **options)
    for video in (tmp_path / "data" / "golf").iterdir():
        shutil.copy(video / "0.png", video / "1.png")
    with pytest.raises(InputError, match=r"data\.train: "):
        seedbed.train(*recipe, **options)


@pytest.mark.parametrize("recipe", ["quick_video", "quick_video_on_files"])
def test_the_quick_recipe_keeps_its_best_of_ten_evaluations(recipe):
    config = getattr(seedbed.recipes.video, recipe)()
    assert (config.checkpoint.best, config.to_tree()["eval"]["every"]) == ("top1", "10%")
