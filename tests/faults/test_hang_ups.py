"""Losing the terminal, or the reader of a pipe, loses no training."""

import contextlib
import os
import pty
import signal
import sys

import pytest
from support import saved_steps, start_cli, status

from seedbed.errors import RunInterruptedError


@contextlib.contextmanager
def on_sighup(handler):
    previous = signal.signal(signal.SIGHUP, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)


def hang_up_at_step_5(report):
    if report.step == 5:
        signal.raise_signal(signal.SIGHUP)


def test_a_hang_up_saves_and_asks_for_a_restart(train, tmp_path):
    # The handler stands in for the default action, which would end the tests.
    with on_sighup(lambda *_: None), pytest.raises(RunInterruptedError, match="SIGHUP") as caught:
        train(on_step=hang_up_at_step_5)
    run = tmp_path / "run"
    assert (caught.value.exit_code, saved_steps(run), status(run)["state"]) == (75, [5], "stopped")


def test_under_nohup_a_hang_up_stays_ignored(train):
    with on_sighup(signal.SIG_IGN):
        assert train(on_step=hang_up_at_step_5).step == 12


@pytest.mark.parametrize("name", ["stdout", "stderr"])
@pytest.mark.parametrize("connect", [os.pipe, pty.openpty])
def test_printing_to_a_closed_pipe_or_terminal_ends_no_run(train, monkeypatch, name, connect):
    reading, writing = connect()
    os.close(reading)
    with open(writing, "w", buffering=1) as stream, monkeypatch.context() as patch:
        patch.setattr(sys, name, stream)
        run = train(on_step=lambda report: print(report, file=getattr(sys, name)))
    assert (run.step, status(run.path)["state"]) == (12, "finished")


def test_the_command_finishes_with_nobody_reading(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = ("train", "outside:ratings", "--out", tmp_path)
    path = os.pathsep.join(sys.path)
    with start_cli(*arguments, stdout=writing, stderr=writing, env={"PYTHONPATH": path}) as process:
        os.close(writing)
        assert process.wait(300) == 0
    assert (status(tmp_path)["state"], saved_steps(tmp_path)) == ("finished", [12])
