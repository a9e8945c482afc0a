"""Lists and folders of images, in the forms in which people publish them."""

import csv
import json
import pickle
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from published.image_layouts import (
    LAYOUTS,
    class_folders,
    labels_by_split,
    photo,
    put,
    save,
    write_flat,
)
from support import TINY, run_cli

import seedbed
from seedbed.data.discovery import discover
from seedbed.data.image_list import ImageList
from seedbed.data.split_names import splits_among
from seedbed.errors import DataError, InputError
from seedbed.resolve.experiment import load_config, resolve
from seedbed.runs.sets import open_for_evaluation
from seedbed.training.job import fill_in_from_data


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("sheets"))


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)
def test_data_check_train_and_eval_agree_on_the_right_result(tmp_path, layout):
    expected = layout(tmp_path)
    report = seedbed.inspect_data(tmp_path)
    assert (report.kind, report.recipe) == ("images", "finetune")
    assert {name: split.classes for name, split in report.splits.items()} == expected
    assert not [each for each in report.findings if each.is_refused]

    experiment, splits = resolve(report.recipe, ["data.holdout=0"], tmp_path)  # check and train
    assert labels_by_split(splits, experiment.data.split_names) == expected
    assert set(fill_in_from_data(experiment, splits).task.classes) == set(expected["train"])
    config, scored = open_for_evaluation(
        experiment, tmp_path, None, (), lambda _: splits.membership
    )
    assert labels_by_split(scored, config.data.split_names) == expected

    source = pickle.loads(pickle.dumps(splits["train"]))
    for record in map(source.read, range(len(source))):  # Each image has its own label.
        red, _, blue = record["image"].mean((0, 1))
        assert (red > blue) == (record["label"] in ("cat", "café", "0"))


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("training_set test_set", "train test"),
        ("seg_train seg_test seg_pred", "train test -"),
        ("train2017 val2017", "train validation"),
        ("Train dev TestData", "train validation test"),
        ("cars_train cars_test devkit", "train test -"),
        ("training validation evaluation", "train validation test"),
        ("train eval", "train test"),
        ("trainval val test", "train - test"),
        ("bullet_train bus test_tube contest devil", "- - - - -"),
        ("blood_test urine_test", "- -"),
    ],
)
def test_names_of_splits(names, splits):
    found = splits_among(names.split())
    assert [found.get(name, "-") for name in names.split()] == splits.split()


@pytest.mark.parametrize("name", ["test", "Test", "valid", "dev", "training_set", "val2017"])
@pytest.mark.parametrize("inside", ["", "train"])
def test_a_folder_named_like_a_split_is_never_a_class(tmp_path, name, inside):
    class_folders(tmp_path / inside)
    save(tmp_path / inside / name / "9.png", photo(9))
    for command in (seedbed.inspect_data, discover):
        with pytest.raises(DataError, match=f"{name}/ could be a split"):
            command(tmp_path)


def test_train_among_vehicles_and_valid_beside_invalid_are_classes(tmp_path):
    for n, name in enumerate(["a/train", "a/bus", "a/car", "b/valid", "b/invalid"]):
        save(tmp_path / name / "0.png", photo(n))
    assert discover(tmp_path / "a")[""].open().labels == ["bus", "car", "train"]
    assert discover(tmp_path / "b")[""].open().labels == ["invalid", "valid"]


def test_folders_without_images_are_no_splits(tmp_path):
    class_folders(tmp_path / "a")
    put(tmp_path / "a/test/test_model.py", "pass")
    class_folders(tmp_path / "b/train")
    put(tmp_path / "b/eval/scores.txt", "0.9")
    put(tmp_path / "b/eval.txt", "top1 was 0.9")
    assert [list(discover(tmp_path / name)) for name in "ab"] == [[""], ["train"]]


def test_two_data_sets_are_not_two_classes(tmp_path):
    for name in ("a/train", "a/test", "b/train", "b/test"):
        class_folders(tmp_path / name, 1)
    with pytest.raises(DataError, match="a/ has splits of its own"):
        discover(tmp_path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.jsonl", '{"file_name": "part0/0.png", "text": "a red cat"}\n'),
        ("metadata.jsonl", '{"file_name": "part0/0.png", "label": "cat"}\n{"file_na'),
        ("metadata.csv", ""),
        ("labels.json", '{"part0/0.png": "cat", "part1/1.png": "dog"}'),
        ("imagelabels.mat", b"MATLAB 5.0\0\1"),
        ("ratings.csv", "file,mean,spread\npart0/0.png,0.5,2.5\n"),
        ("annotations/all.xml", "<image>0.png</image>"),
        ("part0/metadata.csv", "file_name,label\n0.png,cat\n"),
    ],
)
def test_a_label_file_that_is_not_used_is_the_reason_for_a_refusal(tmp_path, name, content):
    for n in range(8):
        save(tmp_path / f"part{n % 2}/{n}.png", photo(n))
    put(tmp_path / name, content)
    for command in (seedbed.inspect_data, discover):
        with pytest.raises(InputError, match=name):
            command(tmp_path)


def test_files_that_agree_with_class_folders_are_only_named(tmp_path, caplog):
    class_folders(tmp_path / "train")
    class_folders(tmp_path / "val", 2, 10)
    put(tmp_path / "noisy_labels.csv", "path,a,b\ntrain/cat/0.png,cat,dog\n")
    put(tmp_path / "classes.csv", "id,label\n100,cat\n101,dog\n")
    assert {x.type_name() for x in discover(tmp_path).values()} == {"image_folder"}
    assert "noisy_labels.csv: left out" in caplog.text


def test_official_splits_beside_class_folders_are_not_merged(tmp_path):
    class_folders(tmp_path / "images")
    put(tmp_path / "meta/train.txt", "cat/0\ndog/0\n")
    with pytest.raises(DataError, match=r"meta/train\.txt"):
        discover(tmp_path)


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize(
    "content",
    ["", b"\0\1\2\xff", "file,label\n", 'file,label\n0.png,"cat\n1.png,dog\n', "x,y\n1,2"],
)
def test_a_damaged_split_is_an_error_that_names_its_file(tmp_path, split, content):
    put(tmp_path / "train.csv", "file,label\n" + write_flat(tmp_path, "{n}.png,{label}\n"))
    put(tmp_path / f"{split}.csv", content)
    with pytest.raises(InputError, match=rf"{split}\.csv"):
        resolve("quick_resnet", [], tmp_path)
    report = seedbed.inspect_data(tmp_path)
    assert list(report.splits) == ["train"]
    assert any(x.is_refused and f"{split}.csv" in x.message for x in report.findings)


@pytest.mark.parametrize("content", ["file\n0.png\n", "file,label\n0.png,\n", "id,label\n0,-1\n"])
def test_a_test_split_whose_labels_are_withheld_is_left_out(tmp_path, caplog, content):
    put(tmp_path / "train.csv", "file,label\n" + write_flat(tmp_path, "{n}.png,{label}\n"))
    put(tmp_path / "test.csv", content)
    assert list(discover(tmp_path)) == ["train"]
    assert "The test split is left out" in caplog.text


@pytest.mark.parametrize("word", ["#N/A", "NaN", "NULL", "<NA>", "#REF!"])
def test_a_missing_value_is_no_class(tmp_path, word):
    rows = write_flat(tmp_path, "{n}.png,{label}\n").splitlines()[:6]
    put(tmp_path / "labels.csv", "\n".join(["file,label", *rows, f"6.png,{word}", f"7.png,{word}"]))
    report = seedbed.inspect_data(tmp_path)
    assert report.splits["train"].classes == {"cat": 3, "dog": 3}
    named = [x.places[0][-12:] for x in report.findings if "has no label" in x.message]
    assert named == ["labels.csv:8", "labels.csv:9"]
    with pytest.raises(DataError, match=r"labels\.csv:8: has no label"):
        resolve("quick_resnet", [], tmp_path)

    # A stored run has its classes and no missing_labels, and must go on reading the same rows.
    stated = ImageList(path=str(tmp_path / "labels.csv")).open()
    task = load_config("quick_resnet").task.without_data(stated)
    assert len(task.replace(classes=("cat", "dog", word)).for_data(stated).classes) == 3
    with pytest.raises(DataError, match=r"labels\.csv:8\): has no label"):
        task.for_data(stated)


def test_images_that_no_list_labels_are_named(tmp_path):
    rows = write_flat(tmp_path, "{n}.png,{label}\n").splitlines()
    put(tmp_path / "labels.csv", "\n".join(["file,label", *rows[:6]]))
    (finding,) = seedbed.inspect_data(tmp_path).findings
    assert (finding.kind, finding.places) == ("left_out", [f"{tmp_path}/{n}.png" for n in (6, 7)])


def found_files(root, files, rows, name="train.csv"):
    for n, file in enumerate(files):
        save(root / file, photo(n))
    put(root / name, "file,label\n" + "".join(f"{row}\n" for row in rows))
    source = ImageList(path=str(root / name)).open()
    return [source.file(n).removeprefix(f"{root}/") for n in range(len(source))]


@pytest.mark.parametrize(
    ("files", "row", "expected"),
    [
        (["1.png", "train/1.png", "images/1.png"], "1.png,a", "1.png"),
        (["images/1.png", "train/1.png"], "1.png,a", "train/1.png"),
        (["test_images/1.png", "train_images/1.png"], "1,a", "train_images/1.png"),
        (["images/0007.jpg"], "7.0,a", "images/0007.jpg"),
        (["images/7.jpg", "images/007.jpg"], "007,a", "images/007.jpg"),
        (["a.b.JPG"], "a.b,a", "a.b.JPG"),
        (["images/A.JPG"], "a.jpg,a", "images/A.JPG"),
        (["pets/cat/1.png", "pets/dog/1.png"], r"C:\me\dog\1.png,dog", "pets/dog/1.png"),
        (["cat/1.png", "dog/1.png"], "1.png,dog", "dog/1.png"),
        (["images/1.png"], "/home/me/upload/1.png,a", "images/1.png"),
    ],
)
def test_the_file_that_a_row_means(tmp_path, files, row, expected):
    assert found_files(tmp_path, files, [row]) == [expected]


@pytest.mark.parametrize(
    ("files", "rows", "message"),
    [
        (["1.png", "1.jpg"], ["1,a"], r"could be any of .*1\.jpg, .*1\.png"),
        (["x/1.png", "y/1.png"], ["1.png,a"], "could be any of"),
        (["1.png"], ["x/1.png,a", "y/1.png,b"], r"could be y/1\.png as well"),
        (["dog/1.png"], ["cat/1.png,cat", "cat/2.png,cat", "dog/3.png,dog"], "csv:2: there is no"),
        (["1.png", "masks/2.png"], ["1.png,a", "2.png,b"], "csv:3: there is no"),
        (["train_set/1.png", "test_set/2.png"], ["1.png,a", "2.png,b"], "csv:3: there is no"),
        (["../images/1.png"], ["1.png,a"], "csv:2: there is no"),
    ],
)
def test_a_tie_or_a_stranger_is_refused(tmp_path, files, rows, message):
    (tmp_path / "data").mkdir()
    with pytest.raises(DataError, match=message):
        found_files(tmp_path / "data", files, rows)


@given(
    st.lists(st.text("abé -", min_size=1).map(str.strip).filter(bool), min_size=2, unique=True),
    st.sampled_from([",", ";", "\t", "jsonl"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.randoms(),
)
def test_several_labels_round_trip(colours, tmp_path_factory, classes, form, encoding, random):
    rows = [tuple(classes), *(tuple(x for x in classes if random.random() < 0.5) for _ in range(4))]
    image = str(colours / "train/red/0.png")
    path = tmp_path_factory.mktemp("list") / ("metadata.jsonl" if form == "jsonl" else "a.csv")
    with path.open("w", newline="", encoding=encoding) as file:
        if form == "jsonl":
            for row in rows:
                print(
                    json.dumps({"file_name": image, "labels": row}, ensure_ascii=False), file=file
                )
        else:
            flags = [[image, *(int(name in row) for name in classes)] for row in rows]
            csv.writer(file, delimiter=form).writerows([["File Name", *classes], *flags])
    assert discover(path)[""].open().labels == rows


def test_roboflows_images_without_a_class_and_classes_with_a_columns_name(tmp_path, caplog):
    write_flat(tmp_path, "")
    rows = "filename, Unlabeled, label, split\n0.png, 0, 1, 0\n1.png, 1, 0, 0\n2.png, 0, 0, 1\n"
    put(tmp_path / "_classes.csv", rows)
    assert discover(tmp_path)[""].open().labels == ["label", "split"]
    assert "_classes.csv:3: left out" in caplog.text
    put(tmp_path / "_classes.csv", f"{rows}3.png, 0, 2, 0\n")
    with pytest.raises(DataError, match="csv:5: has '2' under label"):
        discover(tmp_path)


def test_several_classes_per_image_train_and_score_with_no_setting(tmp_path):
    for start, split in ((0, "train"), (20, "valid")):
        rows = write_flat(tmp_path / "data" / split, "{n}.png, {cat}, {dog}, 0\n", start)
        if split == "train":
            rows = rows.replace("1, 0, 0", "1, 0, 1", 2)
        else:
            rows = rows.replace("1, 0, 0", "0, 0, 0", 1)
        put(tmp_path / "data" / split / "_classes.csv", f"filename, cat, dog, wet\n{rows}")
    arguments = ("digits", "--data", "data", "--out", "run", *TINY, "train.steps=2")
    done = run_cli("train", *arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    task = load_config(tmp_path / "run/config.yaml").task
    assert (task.multi_label, task.classes) == (True, ("cat", "dog", "wet"))
    shutil.move(tmp_path / "data", tmp_path / "moved")
    scores = json.loads(run_cli("eval", "run", "--data", "moved", "--json", cwd=tmp_path).stdout)
    assert (scores["split"], scores["examples"]) == ("validation", 8)
