import itertools
import shutil
import threading
import time
from pathlib import Path

import hooks
import numpy as np
import pytest
from support import logged, saved_bytes, saved_steps, status

import seedbed
from seedbed.checkpoints import layout, open_store
from seedbed.errors import ConfigError, InputError, RunError
from seedbed.storage import durable

BEST = (
    *("task.type=hooks:Scripted", "eval.every=3", "ema.decay=0.9"),
    *("checkpoint.best=accuracy", "checkpoint.keep_last=1"),
)


def test_the_best_checkpoint_and_the_average_survive_a_restart(train):
    hooks.SCORES[:] = [0.8, 0.5, 0.6, 0.8] * 2
    whole = train(*BEST, out="whole").path
    train(*BEST, stop_at=7)
    run = train(*BEST).path
    assert (saved_steps(run), status(run)["best_step"]) == ([3, 12], 3)
    assert seedbed.load(run, step="best").step == 3
    assert "ema/table" in saved_bytes(run)
    assert saved_bytes(run) == saved_bytes(whole)


def test_a_better_checkpoint_replaces_the_best(train):
    hooks.SCORES[:] = [0.8, 0.5, float("nan"), 0.4]
    assert saved_steps(train(*BEST, "checkpoint.best_is=lowest").path) == [12]


def test_early_stopping_counts_across_a_restart_and_stays_stopped(train, caplog):
    hooks.SCORES[:] = [0.5, 0.8, 0.7, 0.8]
    settings = (*BEST, "train.steps=30", "checkpoint.patience=2")
    train(*settings, stop_at=10)
    for _ in range(2):
        run = train(*settings)
        assert (run.step, status(run.path)["state"]) == (12, "finished")
    assert "validation/accuracy was best at step 6 (0.8000)" in caplog.text
    assert saved_steps(run.path) == [6, 12]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("checkpoint.best=acuracy", "Did you mean accuracy"),
        ("checkpoint.best=valid/loss", "no set valid. Did you mean validation"),
        ("checkpoint.best=oddness", "Set checkpoint.best_is"),
        ("eval.sets={}", "needs an evaluation set"),
    ],
)
def test_an_unknown_best_is_refused_before_training(train, tmp_path, override, message):
    with pytest.raises(ConfigError, match=message):
        train(*BEST, override)
    assert not (tmp_path / "run").exists()


def test_picking_by_the_test_split_is_refused(train):
    only_test = ("data.validation=null", "data.test={type: 'outside:Ratings'}")
    with pytest.raises(ConfigError, match="the test split would choose"):
        train(*only_test, "checkpoint.best=test/loss")


def test_there_is_no_best_unless_one_was_asked_for(trained):
    with pytest.raises(InputError, match=r"without checkpoint\.best"):
        seedbed.load(trained.path, step="best")


def test_saving_by_the_clock_and_at_listed_steps(train, monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr(
        "seedbed.training.run_logger.time", type("Time", (), {"monotonic": lambda: now[0]})
    )

    def half_a_minute_passes(report):
        now[0] += 30.001

    settings = ("checkpoint.every_minutes=2", "checkpoint.keep_last=3", "checkpoint.keep_steps=[1]")
    run = train(*settings, "train.steps=19", on_step=half_a_minute_passes)
    assert saved_steps(run.path) == [1, 13, 17, 19]


def test_training_goes_on_during_a_save_and_does_not_disturb_it(train, monkeypatch):
    expected = open_store(train(stop_at=4, out="stopped").path / "checkpoints").read(4)
    went_on, write = threading.Event(), layout.write_part

    def slowly(*arguments):
        assert went_on.wait(60)
        return write(*arguments)

    monkeypatch.setattr(layout, "write_part", slowly)
    run = train("checkpoint.keep_steps=[4]", on_step=lambda x: x.step == 9 and went_on.set())
    found = open_store(run.path / "checkpoints").read(4)
    np.testing.assert_equal((found.arrays, found.notes), (expected.arrays, expected.notes))


@pytest.mark.parametrize("failing", [6, 12])
def test_a_failed_background_save_ends_the_run_and_prunes_nothing(
    train, tmp_path, monkeypatch, failing
):
    write, steps = layout.write_part, itertools.count(3, 3)

    def full(*arguments):
        if next(steps) >= failing:
            raise OSError(28, "No space left on device")
        return write(*arguments)

    monkeypatch.setattr(layout, "write_part", full)
    with pytest.raises(RunError, match=f"{failing}: could not be saved: .*No space"):
        train("checkpoint.every=3", "checkpoint.keep_last=1")
    run = tmp_path / "run"
    assert (saved_steps(run), status(run)["state"]) == ([failing - 3], "failed")
    assert logged(run)[-1]["step"] <= failing + 3


def test_a_kill_at_any_stage_of_a_save_leaves_a_whole_checkpoint(train, tmp_path, monkeypatch):
    """Before each write, rename and removal, the folder is copied as a kill would leave it."""
    settings, left = ("checkpoint.keep_last=1", "train.steps=6"), []
    folder = train(*settings, stop_at=3).path / "checkpoints"

    def watched(function):
        def copy_first(path, *arguments, **options):
            if Path(path).is_relative_to(folder):
                left.append(shutil.copytree(folder, tmp_path / str(len(left))))
            return function(path, *arguments, **options)

        return copy_first

    stages = [(durable, "write_text"), (durable, "rename"), (Path, "rename"), (shutil, "rmtree")]
    with monkeypatch.context() as patch:
        for owner, name in stages:
            patch.setattr(owner, name, watched(getattr(owner, name)))
        train(*settings)
    held = [[store.read(step).step for step in store.steps()] for store in map(open_store, left)]
    assert [steps for steps, _ in itertools.groupby(held)] == [[3], [3, 6], [6]]
