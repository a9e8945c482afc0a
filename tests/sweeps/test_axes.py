import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedbed.errors import ConfigError
from seedbed.sweeps.axes import Range, parse_arguments, split_values
from seedbed.sweeps.trials import name_of

SCALARS = st.none() | st.booleans() | st.integers() | st.text("ab,[]{}()'\" \\:/.=A_")
VALUES = st.recursive(SCALARS, lambda x: st.lists(x) | st.dictionaries(st.text("a,]"), x))


@given(st.lists(VALUES, min_size=1, max_size=5))
def test_any_values_in_json_are_split_as_they_were_joined(values):
    texts = list(map(json.dumps, values))
    assert split_values(",".join(texts)) == texts


@pytest.mark.parametrize(
    "values",
    [["ann's", "bob's"], ["{type: a, b: 'x,]'}", "c"], ["(1, 2)", r"p(\d{1,3})"], ["'it''s, so'"]],
)
def test_typed_values_are_split_outside_brackets_and_quotes(values):
    assert split_values(", ".join(values)) == values


def test_arguments_are_sorted_by_their_role():
    given = ["a=[1,2]", "b[0].c=1,2", "seed=3..5", "data.fold=1", "d=1e-4..1e-1", "e=../x", "f=1"]
    fixed, axes, repeats = parse_arguments(given, swept_before=["f"])
    assert fixed == ["a=[1,2]", "e=../x"]
    assert axes == {"b.0.c": ("1", "2"), "d": Range(1e-4, 0.1, True, False), "f": ("1",)}
    assert repeats == {"seed": ("3", "4", "5"), "data.fold": ("1",)}


def test_a_dict_gives_the_same_as_text():
    given = {"a": np.array([0.5, 1.5]), "b": [[1, 2]], "c": {"e": "x,y"}, "d": "1..4"}
    assert parse_arguments([given, {"seed": range(2)}]) == parse_arguments(
        ["a=0.5,1.5", "b=[1, 2]", 'c.e="x,y"', "d=1..4", "seed=0,1"]
    )


@pytest.mark.parametrize(
    ("text", "is_log"),
    [("0.03..0.3", True), ("0.8..0.99", False), ("0..1", False), ("1..99:linear", False)],
)
def test_a_range_over_a_factor_of_ten_is_logarithmic(text, is_log):
    assert parse_arguments([f"a={text}"]).axes["a"].is_log == is_log


@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e6), st.floats(0, 1))
def test_rounding_stays_in_the_range_and_near_the_number(low, width, share):
    high, number = low + width, low + share * width
    rounded = float(Range(low, high, False, False).text(number))
    assert low <= rounded <= high
    assert abs(rounded - number) <= width / 100


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("a=1,,2", "a value is missing"),
        ("a=1,", "without spaces"),
        ("a=0.1,1e-1", "the same value twice"),
        ("a=1,2 a=3", "is given twice"),
        ("a=2..1", "lower end first"),
        ("a=0..1:log", "must start above 0"),
        ("a=1..2:lin", ":log or :linear"),
        ("seed=0..1e9", "at most 10,000 whole numbers"),
        ("data.holdout=0.1,0.2", "scored on different examples"),
        ("data.validation.path=a,b", "scored on different examples"),
        ("init.weights=s3://me:secret@a/b,c", "hold credentials"),
    ],
)
def test_mistakes_are_explained(given, message):
    with pytest.raises(ConfigError, match=message) as caught:
        parse_arguments(given.split())
    assert "secret" not in str(caught.value)


@given(st.lists(st.tuples(st.text("aA/._=b "), st.text("aA/._=b ")), min_size=2, unique=True))
def test_different_values_get_different_folders_inside_the_sweep(pairs):
    names = [name_of({"x.a": json.dumps(a), "b": json.dumps(b)}, {"seed": "0"}) for a, b in pairs]
    assert len({name.lower() for name in names}) == len(pairs)
    assert not any("/" in name or name.startswith(".") for name in names)


def test_a_name_depends_on_neither_order_nor_spelling():
    first = name_of({"schedule.learning_rate": "1e-1", "optimizer.type": "adam"}, {"seed": "0"})
    second = name_of({"optimizer.type": '"adam"', "schedule.learning_rate": "0.10"}, {"seed": "0"})
    assert first == second == "optimizer.type=adam_learning_rate=0.1_seed=0"
