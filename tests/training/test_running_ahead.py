"""On an accelerator the loop queues a step before it reads the one before. Nothing may change."""

import contextlib
import json
import os
import signal
import threading
import time
from unittest import mock

import numpy as np
import pytest
from outside import Ratings
from support import logged, saved_bytes, status

from seedbed.data.loader import Loader
from seedbed.devices.pending import Pending, read_one_behind
from seedbed.errors import RunInterruptedError
from seedbed.training.stepper import Stepper

LONG = ("data.train.rows=400", "train.steps=30", "checkpoint.every=10", "eval.every=15")


@contextlib.contextmanager
def slow_devices():
    """Makes each step's result late. Yields the steps launched ahead of each settled one."""
    leads = []
    result, settle = Pending.result, Stepper.settle

    def late_result(pending):
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.02)
        return result(pending)

    def noting_settle(stepper, dispatch):
        leads.append(stepper.launched_step - stepper.progress.step - len(dispatch.inputs))
        return settle(stepper, dispatch)

    with (
        mock.patch.multiple(Pending, is_ready=lambda _: False, result=late_result),
        mock.patch.object(Stepper, "settle", noting_settle),
    ):
        yield leads


@pytest.mark.parametrize(
    "settings", [("log.every=1",), ("log.every=4", "train.steps_per_dispatch=3")]
)
def test_running_ahead_changes_no_log_score_or_weight(train, settings):
    in_turns = train(*LONG, *settings, out="in turns").path
    with slow_devices() as leads:
        ahead = train(*LONG, *settings).path
    assert (logged(ahead), saved_bytes(ahead)) == (logged(in_turns), saved_bytes(in_turns))
    assert np.mean(np.array(leads) > 0) > 0.5


def test_a_divergence_is_found_at_its_own_step_and_rolled_back_alike(train):
    record = int(Loader(Ratings(rows=400).open(), None, 0, 4).records_of(12)[2])
    settings = (*LONG, f"data.train.odd={json.dumps({record: 'nan'})}", "recovery.max_retries=1")
    in_turns = train(*settings, out="in turns").path
    with slow_devices():
        ahead = train(*settings).path
    assert (logged(ahead), saved_bytes(ahead)) == (logged(in_turns), saved_bytes(in_turns))
    recoveries = [(run / "recoveries.json").read_text() for run in (ahead, in_turns)]
    assert recoveries[0] == recoveries[1]
    assert json.loads(recoveries[0])["recoveries"][0]["cause"]["step"] == 13


def test_a_signal_stops_after_the_queued_step_and_the_run_resumes_exactly(train, tmp_path):
    def interrupt(report):
        if report.step == 4:
            os.kill(os.getpid(), signal.SIGTERM)

    whole = train(*LONG, out="whole").path
    with slow_devices(), pytest.raises(RunInterruptedError):
        train(*LONG, on_step=interrupt)
    assert status(tmp_path / "run")["step"] in (4, 5)
    resumed = train(*LONG).path
    assert (logged(resumed), saved_bytes(resumed)) == (logged(whole), saved_bytes(whole))


def test_a_callback_stops_the_run_at_the_step_that_it_was_told_of(train):
    callback = "callbacks=[{type: 'hooks:Recorder', stop_on: log, stop_at: 6}]"
    with slow_devices():
        assert train(*LONG, "log.every=3", callback).step == 6


def test_each_result_is_read_after_the_next_launch():
    events = []

    def launches():
        for number in range(3):
            events.append(f"launch {number}")
            yield number, Pending(np.float32(number))

    with mock.patch.object(Pending, "is_ready", return_value=False):
        for number, result in read_one_behind(launches()):
            assert result == number
            events.append(f"read {number}")
    assert events == ["launch 0", "launch 1", "read 0", "launch 2", "read 1", "read 2"]
