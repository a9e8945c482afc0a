import shutil

import pytest
from support import TINY, logged, saved_bytes, saved_steps

import seedbed
from seedbed.errors import InputError


def test_a_branch_with_the_same_config_is_the_same_run(train, tmp_path):
    whole = train("checkpoint.keep_steps=[5]", "log.every=4", out="whole").path
    expected = [row for row in logged(whole) if row["step"] > 5], saved_bytes(whole)
    train("log.every=4", from_run=f"{whole}:5", stop_at=7)
    shutil.rmtree(whole)
    run = train("log.every=4", from_run=f"{whole}:5").path
    assert (logged(run), saved_bytes(run)) == expected


def test_a_branch_can_be_longer_and_add_an_average(train, caplog):
    first = train(out="first").path
    before = logged(first), saved_bytes(first)
    run = train("train.steps=20", "ema.decay=0.9", "train.precision=float16", from_run=first)
    assert (run.step, run.weights, logged(run.path, "train")[0]["step"]) == (20, "ema", 13)
    assert "Changed: train.steps: 12 -> 20" in caplog.text
    assert (logged(first), saved_bytes(first)) == before


def test_a_branch_at_another_batch_size_keeps_its_place_in_the_data(train):
    first = train("checkpoint.keep_steps=[8]", out="first").path
    run = train("train.batch_size=8", from_run=f"{first}:8", rescale=True).path
    assert [(x["step"], x["learning_rate"]) for x in logged(run, "train")] == [(5, 0.2), (6, 0.2)]


def test_what_a_branch_refuses(train, tmp_path):
    first = train(out="first").path
    for overrides, origin, message in [
        ((), tmp_path / "absent", "is not a run folder"),
        ((), f"{first}:7", "has no step 7"),
        (("train.steps=5",), first, "past the config's 5 steps"),
        (("optimizer.type=adam",), first, "does not fit"),
    ]:
        with pytest.raises(InputError, match=message):
            train(*overrides, from_run=origin)
        assert saved_steps(tmp_path / "run") == []
    train(stop_at=2)
    with pytest.raises(InputError, match="did not start from"):
        train(from_run=first)


def test_a_run_on_fake_data_does_not_pass_for_a_real_one(tmp_path):
    fake = seedbed.train("digits", *TINY, out=tmp_path, fake_data=True, stop_at=2)
    assert fake.config.data.train_examples == 1258
    assert fake.evaluate()[0]["examples"] == 64
    with pytest.raises(InputError, match=r'data\.train\.type: "fake" -> "digits"'):
        seedbed.train("digits", *TINY, out=tmp_path)
    with pytest.raises(InputError, match="not both"):
        seedbed.train("digits", out=tmp_path, fake_data=True, data=tmp_path)
