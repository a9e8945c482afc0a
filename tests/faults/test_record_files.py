"""Record files are known by their content, and a set of shards must be whole."""

import gzip
import io
import json
import os
import shutil
import time

import numpy as np
import pytest
from PIL import Image
from record_files import example, field, framed
from support import TESTS, logged

import seedbed
from seedbed.data.discovery import discover
from seedbed.data.records.image_records import ImageRecords
from seedbed.data.splits import DataConfig, Splits
from seedbed.data.video.discovery import VIDEOS
from seedbed.data.video.records import VideoRecords
from seedbed.errors import DataError


def picture(shade):
    Image.new("RGB", (4, 4), (shade,) * 3).save(buffer := io.BytesIO(), "BMP")
    return buffer.getvalue()


def image_record(shade, label, name="a"):
    features = {"image/encoded": [picture(shade)], "image/class/label": [label]}
    return example(features | {"image/filename": [name.encode()]})


def video_record(shades, label, name="a"):
    steps = b"".join(field(1, field(1, field(1, picture(shade)))) for shade in shades)
    lists = field(2, field(1, field(1, b"image/encoded") + field(2, steps)))
    return example({"clip/label/index": [label], "clip/name": [name.encode()]}) + lists


def shades_in(source):
    records = map(source.read, range(len(source)))
    images = (x["image"] if "image" in x else next(x["video"].frames([0])) for x in records)
    return [int(image[0, 0, 0]) for image in images]


def settle():
    time.sleep(2.1)  # A file that has only just changed is not cached.


@pytest.mark.parametrize("kind", ["labelled", "unlabelled", "video"])
def test_a_record_and_its_copy_under_another_name_stay_on_one_side(kind, tmp_path):
    def record(shade, name):
        if kind == "video":
            return video_record([shade, 255], shade % 2, name)
        return image_record(shade, shade % 2, name)

    (tmp_path / "all").write_bytes(framed([record(n, x) for x in "ab" for n in range(40)]))
    source = (VideoRecords if kind == "video" else ImageRecords)(files=[str(tmp_path / "all")])
    if kind == "unlabelled":
        source = source.replace(label_key=None)
    splits = Splits(DataConfig(train=source, holdout=0.25))
    trained, held_out = (set(shades_in(splits[name])) for name in ("train", "validation"))
    assert (trained & held_out, len(held_out)) == (set(), 10)


def test_the_index_follows_an_edit_that_keeps_the_size_and_the_time(tmp_path):
    file = tmp_path / "all"
    file.write_bytes(framed([image_record(n, n) for n in (0, 1)]))
    settle()
    config, before = ImageRecords(files=[str(file)]), file.stat()
    assert config.open().labels == ["0", "1"]
    file.write_bytes(framed([image_record(n, 1 - n) for n in (0, 1)]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (file.stat().st_size, config.open().labels) == (before.st_size, ["1", "0"])
    settle()
    assert config.open().labels == ["1", "0"]


def test_a_damaged_cache_is_made_again_and_a_sound_one_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    file = tmp_path / "all.gz"
    file.write_bytes(gzip.compress(framed([image_record(n, n % 3) for n in range(30)])))
    settle()
    config = ImageRecords(files=[str(file)])
    config.open()
    entries = [x for x in (tmp_path / "cache/seedbed/records").iterdir() if x.stat().st_size > 200]
    assert len(entries) >= 3
    for entry in entries:
        content = bytearray(entry.read_bytes())
        content[len(content) // 2 : len(content) // 2 + 64] = b"\xff" * 64
        entry.write_bytes(content)
    source = config.open()
    assert (shades_in(source), source.labels) == (list(range(30)), ["0", "1", "2"] * 10)
    written = [entry.stat().st_ino for entry in entries]
    assert config.open().labels == source.labels
    assert [entry.stat().st_ino for entry in entries] == written


def write_shards(folder, numbers, name="train-{:05}-of-00004", record=image_record):
    for number in numbers:
        content = [record([n] if record is video_record else n, n % 2) for n in range(4)]
        (folder / name.format(number)).write_bytes(framed(content))


@pytest.mark.parametrize(
    ("present", "absent"), [([0, 1, 3], "00002"), ([0], "00001"), ([1, 2, 4], "00003")]
)
@pytest.mark.parametrize("kind", ["images", "videos"])
def test_a_folder_that_lacks_a_shard_is_refused(present, absent, kind, tmp_path):
    write_shards(tmp_path, present, record=video_record if kind == "videos" else image_record)
    found = discover(tmp_path, VIDEOS) if kind == "videos" else discover(tmp_path)
    with pytest.raises(DataError, match=f"lacks {4 - len(present)} of .* train-{absent}-of-00004"):
        Splits(DataConfig(train=found["train"]))["train"]


@pytest.mark.parametrize(
    ("present", "pattern", "shards"),
    [
        ([0, 1, 2, 3], "train-*", 4),
        ([1, 2, 3, 4], "train-*", 4),
        ([0, 1, 3], "train-0000[01]-*", 2),
        ([1], "train-00001-of-00004", 1),
    ],
)
def test_a_whole_set_or_a_chosen_part_is_read(present, pattern, shards, tmp_path):
    write_shards(tmp_path, present)
    assert len(ImageRecords(files=[str(tmp_path / pattern)]).open()) == 4 * shards


def test_a_run_that_began_on_an_incomplete_set_scores_and_resumes_but_no_new_one(tmp_path):
    run = shutil.copytree(TESTS / "runs/released/shards", tmp_path / "run")
    data = shutil.copytree(TESTS / "runs/released/data/shards", tmp_path / "shards")
    config, expected = run / "config.yaml", json.loads((run / "expected.json").read_text())
    config.write_text(config.read_text().replace("/tmp/data", str(tmp_path)))
    assert seedbed.evaluate(run)[0]["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    for step in (6, 7):
        seedbed.train("digits", *expected["overrides"], data=data, out=run, stop_at=step)
    losses = [row["loss"] for row in logged(run, "train")[5:]]
    assert losses == pytest.approx(expected["losses"], rel=1e-3)
    with pytest.raises(DataError, match="lacks 1 of its numbered shards: train-00001-of-00003"):
        seedbed.train("digits", *expected["overrides"], data=data, out=tmp_path / "new")


def test_unreadable_records_are_not_copies_of_each_other(tmp_path):
    (tmp_path / "all").write_bytes(framed([image_record(0, 0), b"\xff", b"\xff\xff"]))
    assert len(np.unique(ImageRecords(files=[str(tmp_path / "all")]).open().digests())) == 3
