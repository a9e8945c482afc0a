import shutil

import pytest
from support import write_class_folders

from seedbed.errors import DataError
from seedbed.resolve.experiment import resolve


def test_training_evaluates_on_validation_and_else_on_test(colours, tmp_path):
    assert list(resolve("digits", (), colours)[0].eval_sets()) == ["validation"]
    data = shutil.copytree(colours, tmp_path / "data", ignore=shutil.ignore_patterns("val"))
    assert list(resolve("digits", (), data)[0].eval_sets()) == ["test"]
    sets = resolve("resnet50_imagenet", (), data)[0].eval_sets()
    assert {name: each.split for name, each in sets.items()} == {
        "eval_train": "train",
        "test": "test",
    }
    experiment, splits = resolve("digits", ["data.holdout=0.25"], data)
    assert (list(experiment.eval_sets()), len(splits["validation"])) == (["validation"], 6)


def test_a_lone_split_has_a_part_held_out(colours, caplog):
    _, splits = resolve("digits", (), colours / "train")
    assert (len(splits["train"]), len(splits["validation"])) == (21, 3)
    assert "10% of each class is held out" in caplog.text


def test_nothing_is_held_out_of_classes_of_one(tmp_path, caplog):
    experiment, splits = resolve("digits", (), write_class_folders(tmp_path, 1))
    assert (experiment.eval_sets(), len(splits["train"])) == ({}, 3)
    assert "none can be held out" in caplog.text


def test_data_replaces_the_classes_unless_an_override_states_them(colours):
    assert resolve("resnet50_imagenet", (), colours)[0].task.num_classes is None
    assert resolve("resnet50_imagenet", ["task.num_classes=7"], colours)[0].task.num_classes == 7


def test_an_override_can_adjust_a_source_that_data_found(colours):
    override = f"data.validation.path={colours / 'test'}"
    assert len(resolve("digits", [override], colours)[1]["validation"]) == 6


def test_a_config_without_data_asks_for_it():
    with pytest.raises(DataError, match="Give --data PATH"):
        resolve("digits", ["data.train=null"], None)[1]["train"]
