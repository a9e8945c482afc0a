import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedbed.config import Clock, Duration
from seedbed.errors import ConfigError

parse = pydantic.TypeAdapter(Duration).validate_python
CLOCK = Clock(total_steps=1000, steps_per_epoch=30)


@pytest.mark.parametrize(
    ("stated", "steps"),
    [
        (0, 0),
        (1e2, 100),
        ("7 steps", 7),
        ("1 epoch", 30),
        ("2.5 Epochs", 75),
        ("5epochs", 150),
        ("10%", 100),
        ("0%", 0),
        (0.07, 70),
        ("0.001 %", 1),
    ],
)
def test_units(stated, steps):
    assert CLOCK.steps(parse(stated)) == steps


@given(st.integers() | st.floats() | st.text("0123456789.% epochst-") | st.booleans())
def test_a_duration_is_refused_or_stable(stated):
    try:
        duration = parse(stated)
    except pydantic.ValidationError:
        return
    assert parse(duration) == duration
    assert CLOCK.steps(duration) >= 0


def test_epochs_need_the_size_of_the_data():
    with pytest.raises(ConfigError, match="Give --data"):
        Clock(10).steps("1 epoch")
