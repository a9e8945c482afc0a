import shutil

import pytest
from support import TESTS, TINY, logged

import seedbed
from seedbed.errors import ConfigError, InputError


def test_eval_repeats_the_score_that_training_logged(trained):
    validation, test = seedbed.evaluate(trained.path)
    assert logged(trained.path)[-1].items() <= validation.items()
    assert (test["split"], test["examples"], test["top1"]) == ("test", 6, 1)
    assert trained.evaluate(split="train")[0]["examples"] == 24


def test_eval_on_other_data(trained, colours):
    def found(*arguments):
        return [(each["split"], each["examples"]) for each in trained.evaluate(*arguments)]

    assert found(colours) == [("validation", 9), ("test", 6)]
    assert found(colours, "test") == found(colours / "test") == [("test", 6)]
    assert found(colours / "val") == found(colours, "val") == [("validation", 9)]
    with pytest.raises(InputError, match="Did you mean test"):
        found(colours, "tets")


def test_eval_on_the_runs_own_data_still_holds_its_part_out(colours, tmp_path):
    run = seedbed.train("digits", *TINY, data=colours / "train", out=tmp_path)
    assert run.evaluate(colours / "train") == run.evaluate()
    assert run.evaluate()[0]["examples"] == 3


def test_eval_takes_only_overrides_that_it_reads(trained):
    assert "top2" in seedbed.evaluate(trained.path, "task.top_k=[2]", "task.image.size=6")[0]
    with pytest.raises(ConfigError, match=r"task\.dropout, schedule\.learning_rate: only training"):
        seedbed.evaluate(trained.path, "schedule.learning_rate=1", "task.dropout=0.5")
    with pytest.raises(InputError, match="does not fit"):
        seedbed.evaluate(trained.path, "task.backbone.width=8")


@pytest.mark.smoke
def test_predictions_come_in_order_from_a_moved_run(trained, colours, tmp_path):
    moved = shutil.copytree(trained.path, tmp_path / "moved")
    files = [colours / "test/red/0.png", tmp_path / "absent.png", colours / "test/blue"]
    red, absent, *blues = seedbed.predict(moved, files)
    assert (red["file"], red["label"], red["class_id"]) == (str(files[0]), "red", 2)
    assert sum(each["score"] for each in red["top"]) == pytest.approx(1)
    assert absent == {"file": str(files[1]), "error": "cannot be read: No such file or directory"}
    assert [each["label"] for each in blues] == ["blue", "blue"]
    assert trained.predict(files[0])[0]["score"] == pytest.approx(red["score"], rel=1e-5)


def test_folders_and_steps_that_are_not_there(trained, tmp_path):
    with pytest.raises(InputError, match="is not a run folder"):
        seedbed.load(tmp_path)
    with pytest.raises(InputError, match=r"has no step 7\. It holds: 60"):
        seedbed.load(trained.path, step=7)


@pytest.mark.smoke
def test_a_run_of_format_1_still_opens_and_resumes(tmp_path):
    """Never regenerate the stored folder: it stands for the runs that users already have."""
    run = shutil.copytree(TESTS / "runs" / "format_1", tmp_path / "run")
    stored = logged(run)
    scores = seedbed.evaluate(run, split="validation", step=20)[0]
    assert scores["loss"] == pytest.approx(logged(run, "validation")[0]["loss"], rel=1e-4)
    assert seedbed.train(run / "config.yaml", out=run).step == 30
    assert logged(run)[: len(stored)] == stored
