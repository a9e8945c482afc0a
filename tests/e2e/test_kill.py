import random
import shutil
import signal
import time

import pytest
from support import TINY, has_logged, logged, run_cli, saved_bytes, start_cli, wait_until

STEPS = 300
SETTINGS = (
    *TINY,
    f"train.steps={STEPS}",
    "task.augment=[random_resized_crop, {type: pad_and_crop, pixels: 1}, flip]",
    "task.dropout=0.3",
    "task.backbone.stochastic_depth=0.2",
    "log.every=3",
    "eval.every=35",
    "checkpoint.every=10",
    "checkpoint.keep_last=1",
)


@pytest.fixture(scope="module")
def command(colours, tmp_path_factory):
    data = shutil.copytree(colours, tmp_path_factory.mktemp("kill") / "data")
    (data / "train" / "red" / "3.png").write_bytes(b"corrupt")
    return ("train", "digits", *SETTINGS, "--data", data, "--out")


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    # Without the cache, so that freshly compiled and cached code are compared too.
    assert run_cli(*command, run, env={"JAX_ENABLE_COMPILATION_CACHE": "false"}).returncode == 0
    return logged(run), saved_bytes(run)


def test_sigkill_at_random_moments_changes_no_bit(command, unbroken, tmp_path):
    rng, run = random.Random(2), tmp_path / "run"
    saving = run / "checkpoints" / ".partial"
    kills_during_a_save = 0
    for turn, earliest in enumerate(range(0, 240, 40)):
        step = earliest + 3 * rng.randrange(1, 8) - earliest % 3
        with start_cli(*command, run) as process:
            try:
                if turn == 0:  # While it compiles, before any checkpoint.
                    wait_until((run / "config.yaml").exists, process)
                else:
                    wait_until(lambda step=step: has_logged(run, step), process)
                if turn % 2:
                    wait_until(saving.exists, process)
                time.sleep(rng.uniform(0, 0.01 if turn % 2 else 0.1))
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
        kills_during_a_save += saving.exists()

    finished = run_cli(*command, run)
    assert "Resuming at step" in finished.stderr
    assert finished.returncode == 0
    assert kills_during_a_save
    assert (logged(run), saved_bytes(run)) == unbroken
    assert [row["step"] for row in logged(run, "train")] == [1, *range(3, STEPS + 1, 3)]


def test_a_live_trainer_keeps_its_folder_and_sigterm_exits_75(command, unbroken, tmp_path):
    with start_cli(*command, tmp_path) as process:
        try:
            wait_until(lambda: has_logged(tmp_path, 3), process)
            process.send_signal(signal.SIGSTOP)  # So that it cannot finish meanwhile.
            second = run_cli(*command, tmp_path)
        finally:
            process.send_signal(signal.SIGTERM)
            process.send_signal(signal.SIGCONT)
            process.communicate(timeout=300)
    assert (second.returncode, process.returncode) == (2, 75)
    assert f"another trainer is running here (process {process.pid} " in second.stderr
    assert run_cli(*command, tmp_path).returncode == 0
    assert (logged(tmp_path), saved_bytes(tmp_path)) == unbroken
