"""A checkpoint that was saved to be kept stays, and the best one is chosen soundly."""

import json
import shutil

import hooks
import pytest
from outside import Ratings, ratings
from support import TESTS, saved_steps, status, taking_less_than

import seedbed
from seedbed.data.loader import Loader
from seedbed.errors import InputError
from seedbed.experiment.best import Best

STORED = TESTS / "runs" / "stored"
EVERY_FIVE = ("train.steps=20", "checkpoint.every=5")
SCRIPTED = ("task.type=hooks:Scripted", "eval.every=3", "checkpoint.keep_last=1")
BEST = "checkpoint.best=accuracy"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def edit_log(run, change):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    (run / "metrics.jsonl").write_text("".join(f"{json.dumps(change(row))}\n" for row in rows))


def test_a_share_of_the_run_stays_kept_when_the_run_grows(train):
    settings = (*EVERY_FIVE, "checkpoint.keep_every=25%")
    train(*settings)
    run = train(*settings, "train.steps=28", accept_changes=True)
    assert saved_steps(run.path) == [5, 10, 15, 20, 21, 25, 28]


@pytest.mark.parametrize(
    ("setting", "kept"),
    [("keep_every=4", [4, 8]), ("keep_steps=[3]", [3]), ("keep_last=9", [5, 9])],
)
def test_kept_checkpoints_outlive_their_setting_and_others_are_pruned(train, setting, kept):
    train(*EVERY_FIVE, f"checkpoint.{setting}", stop_at=9)
    train(*EVERY_FIVE, stop_at=12)
    assert saved_steps(train(*EVERY_FIVE).path) == [*kept, 15, 20]


def test_kept_checkpoints_outlive_an_edit_of_the_stored_config(train):
    hooks.SCORES[:] = [0.9, 0.5, 0.5, 0.5]
    run = train(*SCRIPTED, BEST, "checkpoint.keep_steps=[2]", stop_at=7).path
    changes = ("checkpoint.best=null", "checkpoint.keep_steps=[]")
    (run / "config.yaml").write_text(seedbed.show(run / "config.yaml", *changes))
    assert saved_steps(seedbed.train(run / "config.yaml", out=run).path) == [2, 3, 12]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "dcn" else pytest.mark.slow)
        for name in ("dcn", "mask_rcnn", "reformer", "retinanet", "video", "vit", "yolo")
    ],
)
def test_every_task_keeps_what_its_stored_config_kept(name, tmp_path):
    """The stored runs have no record of kept steps, so their config alone tells."""
    run = shutil.copytree(STORED / name, tmp_path / name)
    without_keeping = shutil.copy(run / "config.yaml", tmp_path)
    edit(run / "config.yaml", "keep_every: null", "keep_every: 5")
    seedbed.train(without_keeping, "checkpoint.every=1", out=run, stop_at=7)
    assert saved_steps(run) == [5, 7]


@pytest.mark.parametrize(
    ("later", "saved"),
    [
        ((), [3, 12]),
        ((BEST, "checkpoint.best_is=lowest"), [3, 9, 12]),
        (("checkpoint.best=loss",), [3, 12]),
    ],
)
def test_the_best_checkpoint_stays_when_its_rule_is_dropped_or_changed(train, later, saved):
    hooks.SCORES[:] = [0.9, 0.5, 0.1, 0.4]
    train(*SCRIPTED, BEST, "schedule.learning_rate=0.01", stop_at=7)
    assert saved_steps(train(*SCRIPTED, *later, "schedule.learning_rate=0.01").path) == saved


def test_a_resumed_run_keeps_no_more_than_an_unbroken_one(train):
    hooks.SCORES[:] = [0.5, 0.4, 0.9, 0.4]
    train(*SCRIPTED, BEST, stop_at=7)
    assert saved_steps(train(*SCRIPTED, BEST).path) == [9, 12]


def test_a_finished_runs_last_checkpoint_stays_when_it_is_extended(train):
    train(*EVERY_FIVE)
    run = train(*EVERY_FIVE, "train.steps=40", accept_changes=True)
    assert saved_steps(run.path) == [20, 35, 40]


def test_the_checkpoint_at_which_patience_ran_out_stays_when_the_run_goes_on(train):
    hooks.SCORES[:] = [0.9, 0.5, 0.5, 0.5]
    assert train(*SCRIPTED, BEST, "checkpoint.patience=1").step == 6
    assert saved_steps(train(*SCRIPTED, BEST).path) == [3, 6, 12]


def test_kept_checkpoints_stay_through_a_roll_back(train):
    record = Loader(Ratings(rows=400).open(), None, 0, 4).records_of(12)[2]
    poison = f'data.train.odd={{"{record}": "inf"}}'
    settings = (*EVERY_FIVE, "data.train.rows=400", poison, "recovery.max_retries=1")
    train(*settings, "checkpoint.keep_every=4", stop_at=9)
    run = train(*settings).path
    assert ((run / "recoveries.json").exists(), saved_steps(run)) == (True, [4, 8, 15, 20])


def test_a_corrupt_record_of_kept_steps_deletes_nothing(train):
    run = train(*EVERY_FIVE, "checkpoint.keep_steps=[2]", stop_at=5).path
    (run / "kept.json").write_text("{")
    with pytest.raises(InputError, match=r"kept\.json: is corrupt"):
        train(*EVERY_FIVE)
    assert saved_steps(run) == [2, 5]


def test_scores_of_different_sets_are_not_compared_and_both_winners_stay(train):
    hooks.SCORES[:] = [0.9, 0.8, 0.3, 0.2]
    settings = (*SCRIPTED, BEST, "checkpoint.patience=2")
    train(*settings, stop_at=7)
    run = train(*settings, "data.validation.rows=30", accept_changes=True).path
    assert (saved_steps(run), status(run)["best_step"]) == ([3, 9, 12], 9)
    assert seedbed.load(run, step="best").step == 9


def test_rows_that_name_no_content_match_any():
    experiment = ratings()
    best = Best(experiment.replace(checkpoint=experiment.checkpoint.replace(best="mae")))
    scores = [{"mae": 1}, {"mae": 2, "content": "a"}, {"mae": 3}, {"mae": 4, "content": "b"}]
    steps = []
    for step, each in enumerate(scores, 1):
        best.add({"step": step, "split": "validation", **each})
        steps.append(best.step)
    assert steps == [1, 1, 1, 4]


def test_a_stored_choice_by_the_test_split_opens_but_the_split_chooses_no_more(train):
    hooks.SCORES[:] = [0.5, 0.4, 0.9, 0.1]
    run = train(*SCRIPTED, BEST, "checkpoint.patience=2", stop_at=7).path
    # Such a run can no longer be started, so this one is rewritten as Seedbed 0.1 stored them.
    to_test = ("data.validation=null", "data.test={type: 'outside:Ratings', rows: 37}")
    (run / "config.yaml").write_text(seedbed.show(run / "config.yaml", *to_test))
    edit(run / "metrics.jsonl", '"validation"', '"test"')
    edit_log(run, lambda row: {k: row[k] for k in row.keys() - {"total", "overlap", "content"}})
    assert seedbed.load(run, step="best").step == 3
    assert seedbed.train(run / "config.yaml", out=run).step == 12
    assert (saved_steps(run), seedbed.load(run, step="best").step) == ([3, 12], 3)


def test_finding_the_best_takes_time_in_proportion_to_the_log():
    experiment = ratings()
    best = Best(experiment.replace(checkpoint=experiment.checkpoint.replace(best="mae")))
    rows = [{"step": n, "split": "validation", "mae": abs(n - 503)} for n in range(100_000)]
    with taking_less_than(1):
        best.replay(rows, list(range(0, 100_000, 10)))
    assert best.step == 500
