import os
import shutil
import signal
import struct

import pytest
from support import TINY, logged, saved_bytes, status, write_class_folders
from tensorboardX.proto.event_pb2 import Event

import seedbed
from seedbed.errors import ConfigError, DataError, InputError, RunError, RunInterruptedError
from seedbed.experiment.folder import RunFolder


def tensorboard_values(run, tag):
    (file,) = (run / "tensorboard").iterdir()
    data, values = file.read_bytes(), []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        values += [(event.step, v.simple_value) for v in event.summary.value if v.tag == tag]
    return values


def test_the_run_folder(train):
    run = train("checkpoint.every=2", "checkpoint.keep_every=5", "log.every=5").path
    assert {path.name for path in run.glob("[!.]*")} == {
        *("config.yaml", "metrics.jsonl", "environment.json", "status.json"),
        *("tensorboard", "checkpoints", "kept.json", "examples.hashes"),
    }
    assert RunFolder(run).checkpoints.steps() == [5, 10, 12]
    assert [row["step"] for row in logged(run, "train")] == [1, 5, 10, 12]
    assert (status(run)["state"], status(run)["step"]) == ("finished", 12)
    assert not (train("log.tensorboard=false", out="other").path / "tensorboard").exists()


def test_a_logged_loss_is_the_mean_since_the_last_line(train):
    each = [row["loss"] for row in logged(train(out="each").path, "train")]
    means = [row["loss"] for row in logged(train("log.every=6").path, "train")]
    assert means == pytest.approx([each[0], sum(each[1:6]) / 5, sum(each[6:]) / 6])


def test_each_evaluation_set_has_its_own_interval_and_size(train):
    sets = "{often: {split: train, every: 25%, max_examples: 7}, validation: {batch_size: 5}}"
    rows = logged(train("eval.every=1 epoch", f"eval.sets={sets}").path)
    found = [(row["step"], row["split"], row["examples"]) for row in rows if "examples" in row]
    often = [(step, "often", 7) for step in (3, 6, 9, 12)]
    assert found == sorted([*often, *((step, "validation", 37) for step in (5, 10, 12))])


def test_stopping_at_every_step_changes_nothing(train):
    settings = (
        *("schedule.type=stepwise", "schedule.boundaries=[7]", "schedule.factors=[0.1]"),
        *("schedule.warmup=4", "optimizer.type=adamw", "log.every=5", "eval.every=3"),
    )
    whole = train(*settings, out="whole").path
    for step in range(1, 12):
        run = train(*settings, stop_at=step).path
        assert status(run)["state"] == "stopped"
        assert step not in [row["step"] for row in logged(run, "validation")]
    for _ in range(2):  # The second time finds it finished.
        train(*settings)
        assert (logged(run), saved_bytes(run)) == (logged(whole), saved_bytes(whole))
    losses = [(row["step"], pytest.approx(row["loss"])) for row in logged(run, "train")]
    assert tensorboard_values(run, "train/loss") == losses


def test_a_damaged_checkpoint_and_a_torn_log_are_recovered_from(train, caplog):
    whole = train("checkpoint.every=3", out="whole").path
    run = train("checkpoint.every=3", stop_at=9).path
    (run / "checkpoints" / "9" / "arrays" / "manifest.ocdbt").write_bytes(b"")
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 10, "spl')
    train("checkpoint.every=3")
    assert "9 is damaged: arrays/manifest.ocdbt fails its checksum" in caplog.text
    assert "Resuming at step 6" in caplog.text
    assert (logged(run), saved_bytes(run)) == (logged(whole), saved_bytes(whole))
    assert list((run / "checkpoints").glob("9.damaged-*/manifest.json"))


def test_a_changed_config_is_shown_and_needs_consent(train):
    run = train(stop_at=4).path
    before = (run / "config.yaml").read_text(), logged(run)
    changes = ("train.steps=20", "train.batch_size=2", "log.every=2")
    with pytest.raises(InputError, match="--accept-changes") as caught:
        train(*changes)
    assert str(caught.value).splitlines()[1:-1] == [
        "  train.steps: 12 -> 20",
        "  train.batch_size: 4 -> 2",
    ]
    assert ((run / "config.yaml").read_text(), logged(run)) == before
    assert train(*changes, accept_changes=True).step == 20


@pytest.mark.parametrize(
    ("override", "message"),
    [("optimizer.type=adam", "optimizer/count should be .* absent"), ("train.steps=3", "past the")],
)
def test_changes_that_consent_cannot_cover(train, override, message):
    train(stop_at=4)
    with pytest.raises(InputError, match=message):
        train(override, accept_changes=True)
    assert train().step == 12


def test_logging_saving_and_evaluation_may_change_freely(train):
    train(stop_at=4)
    free = ("log.every=3", "checkpoint.keep_last=9", "eval.every=2", "data.validation.rows=5")
    assert saved_bytes(train(*free, "data.workers=1").path) == saved_bytes(train(out="whole").path)


def test_changed_training_records_need_consent(colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    seedbed.train("digits", *TINY, data=data, out=tmp_path / "run", stop_at=2)
    (data / "train" / "red" / "0.png").rename(data / "train" / "blue" / "moved.png")
    with pytest.raises(InputError, match=r"data\.train: its records were"):
        seedbed.train("digits", *TINY, data=data, out=tmp_path / "run")


def test_a_second_trainer_is_refused(train, tmp_path):
    def intrude(report):
        with pytest.raises(InputError, match=f"another trainer .*process {os.getpid()}"):
            train()

    assert train(stop_at=1, on_step=intrude).step == 1


def test_other_peoples_files_are_not_overwritten(train, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite its config\.yaml"):
        train(out=".")
    with pytest.raises(InputError, match="cannot be used as a run folder"):
        train(out="config.yaml")
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_stops(train, tmp_path, number):
    handler = signal.getsignal(number)
    with pytest.raises(RunInterruptedError, match="saved at step 7"):
        train(on_step=lambda report: report.step == 7 and signal.raise_signal(number))
    assert (status(tmp_path / "run")["state"], signal.getsignal(number)) == ("stopped", handler)
    assert seedbed.load(tmp_path / "run").step == 7


def test_divergence_stops_the_run_and_leaves_sound_checkpoints(train, tmp_path):
    with pytest.raises(RunError, match=r"lower schedule\.learning_rate"):
        train("schedule.learning_rate=1e9", "checkpoint.every=1")
    assert status(tmp_path / "run")["state"] == "failed"
    assert abs(seedbed.load(tmp_path / "run").model.table[...]).max() < float("inf")


def test_idle_settings_are_pointed_out(train, caplog):
    rules = "optimizer.decay_scales=[{pattern: tab, scale: 0}, {pattern: table, scale: 2}]"
    train("schedule.warmup=13", "optimizer.weight_decay=0.1", rules, "schedule.warmup_from=0")
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    warnings = [each for each in warnings if "also in the training data" not in each]
    assert len(warnings) == 2
    assert warnings[0].startswith("optimizer.decay_scales.0 has no effect")
    assert "never reaches the end of the warm-up (step 13)" in warnings[1]


def test_a_set_without_a_split_is_refused(train):
    with pytest.raises(ConfigError, match=r"no split validaton\. Did you mean validation"):
        train("eval.sets.validaton.every=2")


@pytest.fixture
def damaged(tmp_path):
    """Twenty images a split, of which one is cut in half and one is empty."""
    for split in ("train", "val"):
        root = write_class_folders(tmp_path / split, 10, {"dark": (0,) * 3, "light": (255,) * 3})
        whole = (root / "dark" / "0.png").read_bytes()
        (root / "dark" / "0.png").write_bytes(whole[: len(whole) // 2])
        (root / "light" / "1.png").write_bytes(b"")
    return tmp_path


def test_corrupt_images_are_named_and_counted_alike_after_resuming(damaged, caplog):
    whole = seedbed.train("digits", *TINY, data=damaged, out=damaged / "whole").path
    assert "train/light/1.png is empty" in caplog.text
    assert "val/dark/0.png cannot be read" in caplog.text
    *_, last, scores = logged(whole)
    assert (last["unreadable"], scores["unreadable"], scores["examples"]) == (2, 2, 18)
    for stop_at in (5, None):
        parts = seedbed.train("digits", *TINY, data=damaged, out=damaged / "parts", stop_at=stop_at)
    assert (logged(parts.path), saved_bytes(parts.path)) == (logged(whole), saved_bytes(whole))


def test_too_many_corrupt_images_stop_the_run(damaged):
    with pytest.raises(DataError, match="2 of 20 records are unreadable, and the limit is 1"):
        seedbed.train(
            "digits", *TINY, "data.max_unreadable=0.05", data=damaged, out=damaged / "run"
        )
