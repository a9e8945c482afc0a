"""Data, configs and overrides that a program gives as Python values."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from corpora import TINY_GPT, sentences
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rankers import TINY_DLRM
from support import TINY, run_cli, saved_bytes
from videos import numbered, write_video

import seedbed
from seedbed.config.overrides import _parse
from seedbed.config.python_values import override_texts
from seedbed.data.python_data import data_path
from seedbed.errors import ConfigError, InputError
from seedbed.resolve.experiment import resolve

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
LABELS = np.array(["red", "green", "blue"] * 20)
FRAME = pd.DataFrame({"price": RNG.normal(size=200), "shop": RNG.choice(list("abc"), 200)})
CLICKS = pd.Series(RNG.integers(2, size=200), name="bought")


def opened(recipe, data, *overrides):
    return resolve(recipe, overrides, data_path(data))[1]


def records(source):
    return [source.read(index) for index in range(len(source))]


def saved(pixels, file):
    Image.fromarray(pixels).save(file)
    return file.name


def test_arrays_train_as_their_file_does_and_resume_in_an_empty_cache(tmp_path, monkeypatch):
    np.savez(tmp_path / "all.npz", images=IMAGES, labels=LABELS)
    whole = seedbed.train("digits", *TINY, data=tmp_path / "all.npz", out=tmp_path / "whole")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "first"))
    seedbed.train("digits", *TINY, data=(IMAGES, LABELS), out=tmp_path / "run", stop_at=5)
    shutil.rmtree(tmp_path / "first")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
    lost = run_cli("eval", tmp_path / "run")
    assert (lost.returncode, "was given in memory" in lost.stderr) == (2, True)
    with pytest.raises(InputError, match="other data"):
        seedbed.train("digits", *TINY, data=(IMAGES, LABELS[::-1]), out=tmp_path / "run")
    run = seedbed.train("digits", *TINY, data=(IMAGES, list(LABELS)), out=tmp_path / "run")
    assert saved_bytes(run.path) == saved_bytes(whole.path)

    (held_out,) = whole.evaluate()
    assert run.evaluate() == [held_out]
    assert run.evaluate((IMAGES[::-1], LABELS[::-1]))[0]["content"] == held_out["content"]
    (new,) = seedbed.evaluate(run.path, data=(255 - IMAGES[:9], LABELS[:9]))
    assert (new["split"], new["examples"], new["overlap"]) == ("data", 9, 0)

    export = run.export(tmp_path / "model.safetensors").read_bytes()
    assert b"from_memory" not in export
    stored = export + b"".join(x.read_bytes() for x in run.path.rglob("*") if x.is_file())
    assert not any(image.tobytes() in stored for image in IMAGES)


def test_the_same_data_keeps_its_copy():
    file = Path(opened("digits", (IMAGES, LABELS)).config.train.images)
    before = file.stat().st_ino, sorted(os.listdir(file.parent))
    data_path((np.asfortranarray(IMAGES), pd.Series(LABELS, dtype="category")))
    assert (file.stat().st_ino, sorted(os.listdir(file.parent))) == before


@pytest.mark.parametrize(
    "form",
    [
        lambda x, _: x / 255,
        lambda x, _: x.transpose(0, 3, 1, 2),
        lambda x, _: list(x),
        lambda x, _: [Image.fromarray(each) for each in x],
        lambda x, folder: [saved(each, folder / f"{n}.png") for n, each in enumerate(x)],
    ],
    ids=["floats", "channels first", "list", "pillow", "paths"],
)
def test_images_in_any_form_keep_their_pixels_and_labels(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = records(opened("digits", (form(IMAGES, tmp_path), LABELS), "data.holdout=0")["train"])
    assert np.array_equal([x["image"] for x in found], IMAGES)
    assert [x["label"] for x in found] == list(LABELS)


@pytest.mark.parametrize("form", [list, np.asarray, "paths"])
def test_a_column_per_class_gives_several_labels(form, tmp_path):
    images = [Image.fromarray(each) for each in IMAGES[:3]]
    paths = [tmp_path / saved(each, tmp_path / f"{n}.png") for n, each in enumerate(IMAGES[:3])]
    data = (paths if form == "paths" else form(images), [[1, 0], [1, 1], [0, 1]])
    experiment, splits = resolve("digits", ["data.holdout=0"], data_path(data))
    assert list(splits["train"].labels) == [("0",), ("0", "1"), ("1",)]
    assert experiment.task.multi_label


def test_paths_may_be_videos(tmp_path):
    paths = [tmp_path / f"clip, {name}.mp4" for name in "ab"]
    for path in paths:
        write_video(path, numbered(4))
    splits = opened("quick_video", (paths, ["up", "down"]), "init.weights=null", "data.holdout=0")
    assert list(splits["train"].labels) == ["up", "down"]


def test_splits_sizes_and_gaps(caplog):
    ragged = [image[: 4 + n % 3] for n, image in enumerate(IMAGES)]
    labels = pd.Series([None, *LABELS[1:]], dtype="string")
    data = {"train": (ragged, labels), "val": (IMAGES, LABELS), "test": (IMAGES, [-1] * 60)}
    splits = opened("digits", data)
    assert splits.config.split_names == ["train", "validation"]
    assert [len(x["image"]) for x in records(splits["train"])[:3]] == [5, 6, 4]
    assert "The split test is left out" in caplog.text


def test_a_frame_trains_as_its_file_does_and_its_index_is_no_feature(tmp_path):
    frame = FRAME.assign(label=CLICKS).sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path / "rows.parquet", index=False)
    runs = [
        seedbed.train(*TINY_DLRM, data=data, out=tmp_path / str(number))
        for number, data in enumerate([tmp_path / "rows.parquet", frame])
    ]
    assert runs[0].config.task == runs[1].config.task
    assert saved_bytes(runs[0].path) == saved_bytes(runs[1].path)
    pair = (frame[["price", "shop"]], frame["label"].to_numpy())
    assert runs[1].evaluate(pair) == runs[0].evaluate()


def test_a_model_of_a_plain_array_predicts_for_one(tmp_path):
    features = RNG.normal(size=(200, 2))
    run = seedbed.train(*TINY_DLRM, data=(features, CLICKS), out=tmp_path)
    assert run.predict(features[:3]) == run.predict({"x0": features[:3, 0], "x1": features[:3, 1]})
    assert run.export(tmp_path / "model.onnx", data=(features, CLICKS)).exists()


def test_texts_in_a_list_and_in_a_frame_are_the_same_corpus():
    texts = sentences(200)
    forms = [texts, pd.Series(texts), pd.DataFrame({"text": texts}), [{"text": x} for x in texts]]
    held_out = [opened("quick_gpt", x, *TINY_GPT)["validation"] for x in forms]
    assert len({each.content_fingerprint() for each in held_out} - {None}) == 1


HUB_DATA = """
import datasets, numpy as np, pytest
from PIL import Image
from seedbed.data.in_memory import images_in
from seedbed.data.python_data import data_path
from seedbed.resolve.experiment import resolve

def opened(recipe, data):
    return resolve(recipe, ["data.holdout=0"], data_path(data))[1]

for n in range(6):
    Image.new("RGB", (8, 8), (n, 0, 0)).save(f"{n}.png")
kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["yak", "ant"])}
photos = datasets.Dataset.from_dict(
    {"image": [f"{n}.png" for n in range(6)], "label": [0, 1] * 3}, datasets.Features(kinds)
)
splits = opened("digits", datasets.DatasetDict(train=photos.select([5, 2]), test=photos))
found = [splits["train"].read(n) for n in range(len(splits["train"]))]
assert [(x["image"][0, 0, 0], x["label"]) for x in found] == [(5, "ant"), (2, "yak")]
assert (splits["train"].classes, len(splits["test"])) == (("yak", "ant"), 6)
assert images_in(photos).read(4)["image"][0, 0, 0] == 4

rows = {"text": [f"This is sentence number {n} of many." for n in range(50)], "label": [0, 1] * 25}
table = datasets.Dataset.from_dict(rows).filter(lambda row: "7" not in row["text"])
assert len(opened("quick_dlrm", table)["train"]) == 45
text, same = (opened("quick_gpt", x)["train"] for x in (table, list(table["text"])))
assert np.array_equal(text.digests(), same.digests()) and len(text)
with pytest.raises(Exception, match="has a transform"):
    data_path(photos.with_transform(lambda rows: rows))
with pytest.raises(Exception, match="is a stream"):
    data_path(table.to_iterable_dataset())
"""


def test_hugging_face_data_sets(tmp_path):
    """It needs a process of its own, since these tests have a module called datasets too."""
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [sys.executable, "-c", HUB_DATA],
        cwd=tmp_path,
        env=os.environ | offline,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("recipe", "data", "message"),
    [
        ("digits", 3, "(?s)cannot be a int.*a path.*images, labels.*pandas.*Hugging Face"),
        ("digits", iter(IMAGES), "Give one of"),
        ("digits", IMAGES, "without labels"),
        ("digits", ((IMAGES, LABELS), (IMAGES[:9], LABELS[:9])), "is no pair"),
        ("digits", {"images": IMAGES, "labels": LABELS}, "Give one of"),
        ("digits", (IMAGES, LABELS[1:]), "60 inputs and 59 labels"),
        ("digits", (LABELS, IMAGES), "in that order"),
        ("digits", (IMAGES / 127 - 1, LABELS), "pixels run from -1 to"),
        ("digits", (IMAGES, RNG.random(60)), "whole numbers or names"),
        ("digits", (IMAGES.reshape(60, -1), LABELS), r"is a table, but .* \(images, labels\)"),
        ("digits", (["nowhere.png"], ["a"]), "input 0 is no file"),
        ("digits", {"train": (IMAGES, LABELS), "test": 3}, r"data\['test'\]: cannot be"),
        ("digits", {"val": (IMAGES, LABELS), "dev": (IMAGES, LABELS)}, "two validation"),
        ("digits", (IMAGES[:2], [["a"], ["a", "b"]]), "a column of 0 and 1"),
        ("quick_gpt", ([__file__] * 2, ["a", "b"]), "this task reads text"),
        ("digits", [], "is empty"),
        ("quick_yolo", (IMAGES, LABELS), "reads boxes and masks from files"),
        ("quick_dlrm", (IMAGES, LABELS), "reads a table"),
        ("quick_dlrm", (FRAME.assign(bought=CLICKS), CLICKS), "bought, which looks like the label"),
        ("quick_dlrm", pd.DataFrame({"mixed": [1, "a"], "label": [0, 1]}), "column mixed"),
        ("quick_gpt", [__file__], "is a list of paths"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_data_gets_a_message(recipe, data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        seedbed.train(recipe, data=data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_dicts_mean_what_strings_and_files_do():
    texts = ("train.epochs=2", "task.image.size=[4, 6]", "optimizer={type: adamw}", "ema=null")
    expected = seedbed.show("digits", *texts, "schedule.learning_rate=1e-5", "seed=3")
    nested = {"train": {"epochs": np.int64(2)}, "task.image": {"size": (4, 6)}, "ema": None}
    more = {"optimizer": {"type": "adamw"}, "schedule.learning_rate": 1e-5}
    assert seedbed.show("digits", nested, "seed=3", more) == expected
    tree = resolve("digits", [], None)[0].to_tree()
    assert seedbed.show(tree, {"seed": 3}) == seedbed.show("digits", "seed=3")
    assert tree["seed"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("digits", {"lr": 0.1}), "Did you mean schedule.learning_rate"),
        (("digits", {"train": {"epochs": object()}}), "train.epochs: cannot be a object"),
        (("digits", (IMAGES, LABELS)), "Data goes in data="),
        ((FRAME,), "The config cannot be a DataFrame"),
        (({"task": {"type": "classification"}},), "config: train is missing"),
    ],
)
def test_wrong_configs_get_a_message(arguments, message):
    with pytest.raises(ConfigError, match=message):
        seedbed.show(*arguments)


SCALARS = st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.text()
SCALARS |= st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3), max_leaves=5))
def test_a_value_survives_as_an_override(value):
    (text,) = override_texts([{"key": value}])
    assert _parse(text.removeprefix("key="), None, "") == value
