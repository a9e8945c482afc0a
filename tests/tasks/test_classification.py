import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import COLOURS, TINY, logged, write_class_folders

import seedbed
from seedbed.data.image_files import ImageFiles
from seedbed.errors import ConfigError, DataError
from seedbed.tasks.classification import ClassificationConfig


def source(labels):
    return ImageFiles("photos", [f"{index}.png" for index in range(len(labels))], labels)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["dog", "Zebra", "cat", "10", "2"], ("10", "2", "Zebra", "cat", "dog")),
        (["10", "2", "-1"], ("-1", "2", "10")),
        (["caf\u00e9", "cafe\u0301", "tea"], ("caf\u00e9", "tea")),
    ],
)
def test_class_order(labels, classes):
    assert ClassificationConfig().for_data(source(labels)).classes == classes


def test_labels_out_of_range_are_named_with_their_records():
    with pytest.raises(DataError, match=r"(?s)6\.png: the label '-2'.*5\.png: the label '5'"):
        ClassificationConfig(num_classes=5).for_data(source([*"012345", "-2"]))


@pytest.mark.parametrize(
    ("labels", "message"), [("aa", "the one class 'a'"), ("abc", "task.num_classes is 2")]
)
def test_class_counts_that_do_not_fit(labels, message):
    with pytest.raises(DataError, match=message):
        ClassificationConfig(num_classes=2).for_data(source(list(labels)))


def with_lists(labels):
    images = source(["a"] * len(labels))
    images.labels = labels
    return images


def test_a_split_without_any_label_is_refused():
    with pytest.raises(DataError, match="no record of its split has a label"):
        ClassificationConfig().for_data(with_lists([(), ()]))


def test_an_unlabelled_record_does_not_hide_one_with_several_labels():
    for other in "bcdefghijklm":  # The order of a set of labels depends on their hashes.
        task = ClassificationConfig(classes=("a", other)).build()
        with pytest.raises(DataError, match=r"1\.png: has a list of labels"):
            task.check_split(with_lists([(), ("a", other)]))


def test_calibration_leaves_out_examples_without_a_label():
    def temperature(labels):
        batch = {"label": np.array(labels), "valid": np.ones(len(labels), bool)}
        predictions = {"logits": np.tile([1.0, 0.0], (len(labels), 1))}
        split = SimpleNamespace(name="validation", predictions=lambda: [(batch, predictions)])
        return ClassificationConfig().fit_temperature(split)

    assert temperature([0, 0, 0, 1, -1, -1]) == pytest.approx(1 / np.log(3), rel=1e-3)


def test_labels_that_differ_in_case_are_refused_unless_listed():
    labels = ("Cat", "cat", "dog")
    with pytest.raises(DataError, match="'Cat' differs only in letter case from 'cat'"):
        ClassificationConfig().for_data(source(labels))
    assert ClassificationConfig(classes=labels).for_data(source(labels)).classes == labels


def test_class_weights_are_resolved_from_the_data():
    config = ClassificationConfig(class_weights="balanced").for_data(source(list("aaab")))
    assert config.class_weights == pytest.approx({"a": 2 / 3, "b": 2})
    with pytest.raises(ConfigError, match=r"'cta', which is not a class. Did you mean cat"):
        ClassificationConfig(class_weights={"cta": 2}).for_data(source(["cat", "dog"]))


@pytest.mark.parametrize(
    ("outputs", "found", "kept"), [(1001, 1000, 1001), (1001, 3, 3), (10, 9, 9)]
)
def test_new_data_keeps_only_a_head_that_fits(outputs, found, kept):
    data = source([str(number) for number in range(found)])
    assert (
        ClassificationConfig(num_classes=outputs).without_data(data).for_data(data).num_classes
        == kept
    )


def test_a_split_that_lacks_a_class_keeps_the_runs_ids(trained, tmp_path):
    write_class_folders(tmp_path, 2, {"red": COLOURS["red"]})
    (scores,) = trained.evaluate(tmp_path)
    assert (scores["top1"], scores["macro_recall"]) == (1, 1)
    assert [row["examples"] for row in scores["per_class"].values()] == [0, 0, 2]


def test_an_unknown_validation_class_stops_the_run_before_it_starts(colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    (data / "val" / "red").rename(data / "val" / "Red")
    with pytest.raises(DataError, match=r"val/Red/0\.png: the label 'Red'.*Did you mean red"):
        seedbed.train("digits", *TINY, data=data, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_list_trains_exactly_like_the_folder_that_it_lists(trained, colours, tmp_path):
    files = sorted((colours / "train").glob("*/*"))
    (tmp_path / "all.csv").write_text(
        "file;label\n" + "".join(f"{f};{f.parent.name}\n" for f in files)
    )
    overrides = (*TINY, "train.steps=60", "data.holdout=0")
    seedbed.train("digits", *overrides, data=tmp_path / "all.csv", out=tmp_path / "run")
    assert logged(tmp_path / "run") == logged(trained.path, "train")
