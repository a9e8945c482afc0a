import pytest
from support import logged, saved_bytes

import seedbed
from seedbed.devices.memory import LIMIT_VARIABLE
from seedbed.errors import InputError, RunError

LARGE = (
    *("task.backbone.blocks=[3]", "train.batch_size=256", "train.steps=3"),
    *("eval.batch_size=200", "log.every=1"),
)


@pytest.fixture(scope="module")
def whole_step():
    return seedbed.check("digits", *LARGE).memory_bytes["total"]


@pytest.fixture
def fit(monkeypatch, tmp_path, whole_step):
    def fit(share, *overrides, out="run", **options):
        monkeypatch.setenv(LIMIT_VARIABLE, str(share * whole_step / 2**30))
        options = {"fit": True} | options
        return seedbed.train("digits", *LARGE, *overrides, out=tmp_path / out, **options)

    return fit


def test_a_step_that_fits_is_left_alone_and_remat_comes_first(fit, caplog):
    for share, remat in ((2, False), (1, True)):
        train = fit(share, out=str(share)).config.train
        assert (train.microbatches, train.remat) == (1, remat)
    assert "Batch-norm" not in caplog.text


def test_microbatches_keep_the_batch_and_the_schedule_and_are_stored(fit, caplog, whole_step):
    with pytest.raises(RunError, match="Add --fit"):
        fit(0.25, fit=False)
    config = fit(0.25, stop_at=1).config
    size = 256 // config.train.microbatches
    assert (config.train.batch_size, config.eval.batch_size) == (256, size)
    assert f"Fit: train.microbatches: 1 -> {config.train.microbatches}" in caplog.text
    assert f"statistics now cover a microbatch of {size} examples" in caplog.text
    assert seedbed.check(config).memory_bytes["total"] < 0.25 * whole_step

    resumed, unbroken = fit(10).path, fit(10, out="whole", fit=False)
    assert seedbed.load(resumed).config == config
    rates = [[row["learning_rate"] for row in logged(x, "train")] for x in (resumed, unbroken.path)]
    assert rates[0] == rates[1]
    assert saved_bytes(seedbed.train(config, out=resumed.parent / "again").path) == saved_bytes(
        resumed
    )


def test_what_cannot_fit_is_refused(fit, monkeypatch, tmp_path):
    with pytest.raises(RunError, match="Even the smallest pass needs"):
        fit(0.001)
    monkeypatch.setenv(LIMIT_VARIABLE, "lots")
    with pytest.raises(InputError, match="must be a number"):
        seedbed.train("digits", out=tmp_path, fit=True)
