import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedbed.api.preparing import imported_for_training
from seedbed.config import Clock
from seedbed.config.duration import scaled
from seedbed.config.inspection import differences
from seedbed.config.validation import overridden
from seedbed.errors import InputError
from seedbed.importers.translate import ImportOptions
from seedbed.resolve.experiment import load_config
from seedbed.resolve.rescale import rescaled

IN_EPOCHS = load_config("resnet50_imagenet")
IN_STEPS = overridden(
    IN_EPOCHS,
    [
        *("train.steps=1000", "eval={every: 100, sets: {validation: {every: 10%}}}"),
        "schedule={type: stepwise, learning_rate: 0.4, warmup: 50}",
        *("schedule.boundaries=[300, 80%]", "schedule.factors=[0.1, 0.01]"),
        *("checkpoint={every: 200, keep_steps: [500]}", "ema.start=0", "profile.steps=[20]"),
    ],
)


def changes(written, *overrides, examples=None):
    given = overridden(written, overrides)
    given = given.with_train_examples(examples) if examples else given
    return {x.key: x.new for x in differences(given, rescaled(written, given, overrides))}


def test_a_smaller_batch_of_a_recipe_in_epochs(caplog):
    found = changes(IN_EPOCHS, "train.batch_size=256")
    assert found == {"schedule.learning_rate": 0.1, "log.every": 400}
    assert "Rescaled: schedule.learning_rate: 0.4 -> 0.1" in caplog.messages


def test_a_smaller_batch_of_a_recipe_in_steps():
    assert changes(IN_STEPS, "train.batch_size=512") == {
        "train.steps": 2000,
        "schedule.learning_rate": 0.2,
        "schedule.warmup": 100,
        "schedule.boundaries.0": 600,
        "eval.every": 200,
        "checkpoint.every": 400,
        "checkpoint.keep_steps.0": 1000,
        "log.every": 200,
    }


def test_a_shorter_run_keeps_its_shape_and_its_rate():
    found = changes(IN_EPOCHS, "train.epochs=9")
    assert (found["schedule.warmup"], found["eval.every"]) == ("0.5 epochs", "1 epoch")
    assert "schedule.learning_rate" not in found


def test_a_smaller_data_set_keeps_the_epochs():
    found = changes(IN_STEPS, examples=1_281_167 // 10)
    assert (found["train.steps"], found["schedule.boundaries.0"]) == (100, 30)


def test_adam_scales_by_the_root_and_overrides_have_the_last_word():
    stated = ("train.batch_size=256", "optimizer.type=adam", "train.steps=500", "eval.every=7")
    found = changes(IN_STEPS, *stated, "schedule.boundaries=[1, 2]")
    assert (found["schedule.learning_rate"], found["schedule.warmup"]) == (0.2, 25)
    assert not found.keys() & {"train.steps", "eval.every", "schedule.boundaries.0"}
    assert changes(IN_STEPS) == {}


@given(st.integers(1, 500), st.integers(1, 10**4), st.integers(1, 10**7), st.integers(1, 10**4))
def test_a_duration_keeps_its_share_of_the_run(epochs, old_epoch, new_total, new_epoch):
    old, new = Clock(500 * old_epoch, old_epoch), Clock(new_total, new_epoch)
    for duration in (f"{epochs} epochs", epochs * old_epoch):
        expected = pytest.approx(epochs / 500 * new_total, rel=1e-5, abs=1)
        assert new.steps(scaled(duration, old, new)) == expected


def test_a_foreign_override_is_refused_although_the_import_adds_one_of_its_own(tmp_path):
    file = tmp_path / "model.gin"
    file.write_text(
        "import trax.models\n"
        "train.model = @trax.models.TransformerLM\n"
        "train.steps = 10\n"
        "TransformerLM.vocab_size = 256\n"
    )
    given = ["train.optimizer=@Adam"]
    assert imported_for_training(file, given, ImportOptions())[1] == ["task.vocabulary=256"]
    with pytest.raises(InputError, match="Seedbed's spelling"):
        imported_for_training(file, given, ImportOptions(), rescale=True)
