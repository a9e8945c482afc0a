"""What every task must do. A new one gets all of it by being listed."""

import pytest
from support import TINY, logged, saved_bytes

import seedbed
from seedbed.data.splits import Splits
from seedbed.resolve import load_config
from seedbed.seeding import key_data
from seedbed.task import TaskConfig
from seedbed.training.job import Job

TASKS = {
    "classification": ("digits", *TINY, "task.dropout=0.1"),
    "outside backbone and loss": (
        *("digits", *TINY[2:], "schedule.learning_rate=0.03"),
        *(
            "task.backbone=outside:StockNet",
            "task.backbone.width=16",
            "task.loss=outside:SquaredError",
        ),
    ),
    "outside task on a table": ("outside:ratings",),
}


@pytest.fixture(params=TASKS)
def experiment(request):
    config, *overrides = TASKS[request.param]
    return load_config(config, overrides)


def test_every_built_in_task_is_listed():
    listed = {load_config(config).task.type_name() for config, *_ in TASKS.values()}
    assert listed >= set(TaskConfig.types)


def test_the_config_survives_yaml(experiment, tmp_path):
    (tmp_path / "run.yaml").write_text(experiment.to_yaml())
    assert load_config(tmp_path / "run.yaml") == experiment


def test_one_batch_is_overfitted(experiment):
    job = Job(experiment, Splits(experiment.data))
    state, losses = job.learner.initial_state(0), []
    with job.loader.training(range(1)) as batches:
        batch, _ = next(batches)
    for step in range(300):
        rate = experiment.schedule.learning_rate
        state, log = job.learner.train_step(state, batch, key_data(0, ""), step, rate)
        losses.append(float(log["loss"]))
    assert min(losses[-20:]) < 0.35 * losses[0]


@pytest.mark.smoke
def test_resuming_is_exact_and_padding_counts_for_nothing(experiment, tmp_path):
    seedbed.train(experiment, out=tmp_path / "whole")
    assert seedbed.train(experiment, out=tmp_path / "parts", stop_at=5).step == 5
    run = seedbed.train(experiment, out=tmp_path / "parts")
    assert saved_bytes(tmp_path / "parts") == saved_bytes(tmp_path / "whole")
    assert logged(tmp_path / "parts") == logged(tmp_path / "whole")

    first, *others = (
        seedbed.evaluate(run.path, "eval.max_examples=37", f"eval.batch_size={size}")[0]
        for size in (37, 8, 16)
    )
    assert first["examples"] == 37
    for scores in others:
        for name, value in first.items():
            assert scores[name] == (
                pytest.approx(value, rel=1e-5) if type(value) is float else value
            )
