import pytest
from support import TINY

import seedbed
from seedbed.errors import ConfigError
from seedbed.nn import Blueprint

ABSENT = ("data.train={type: image_folder, path: /no/such/data}", "task.num_classes=3")


def test_check_allocates_no_weights_and_agrees_with_training(trained, colours, monkeypatch):
    monkeypatch.setattr(Blueprint, "initial", lambda *_: pytest.fail("allocated"))
    report = seedbed.check("digits", *TINY, "train.steps=60", data=colours, lr_at=[0, 3, 59])
    logged = {row["step"] - 1: row.get("learning_rate") for row in trained.metrics[:-1]}
    assert report.learning_rate == {done: logged[done] for done in (0, 3, 59)}
    convolutions, norms, head = 9 * (3 * 4 + 2 * 4 * 4), 3 * 2 * 4, 4 * 3 + 3
    assert report.parameters == convolutions + norms + head
    assert report.decayed_parameters == convolutions + head
    forward = 2 * convolutions * 8 * 8 * 4
    assert 2.5 * forward < report.flops_per_step < 5 * forward
    assert report.batch["image"] == (4, 8, 8, 3)


def test_check_does_without_the_data(caplog):
    report = seedbed.check("digits", *TINY[:2], *ABSENT)
    assert (report.steps, report.tensors["head/bias"].shape) == (None, (3,))
    assert "Checking without the data. /no/such/data: no such folder" in caplog.text
    with pytest.raises(ConfigError, match=r"data\.train_examples"):
        seedbed.check("digits", *ABSENT, lr_at=[5])
