import pytest

from seedbed.config import Clock
from seedbed.errors import ConfigError
from seedbed.optim.schedules import Cosine, Exponential, Stepwise


def test_fractions_follow_the_length_of_the_run():
    schedule = Cosine(learning_rate=1, warmup="10%")
    for total in (100, 5000):
        rates = [schedule.rate(total * n // 100, Clock(total)) for n in (5, 10, 55, 100)]
        assert rates == pytest.approx([0.5, 1, 0.5, 0])


def test_a_boundary_takes_effect_at_its_step_in_any_unit():
    schedule = Stepwise(learning_rate=2, boundaries=(5, "1 epoch", "50%"), factors=(0.5, 0.25, 0))
    rates = [schedule.rate(step, Clock(100, 20)) for step in (4, 5, 19, 20, 49, 50)]
    assert rates == [2, 1, 1, 0.5, 0.5, 0]


def test_boundaries_must_be_in_order():
    with pytest.raises(ConfigError, match=r"\[50, 5\]"):
        Stepwise(learning_rate=1, boundaries=("50%", 5), factors=(1, 1)).rate(0, Clock(100))


def test_a_decay_waits_for_the_warm_up():
    schedule = Exponential(learning_rate=1, warmup=10, decay_factor=0.5, decay_every=10)
    assert [schedule.rate(step, Clock(100)) for step in (5, 10, 20)] == [0.5, 1, 0.5]
