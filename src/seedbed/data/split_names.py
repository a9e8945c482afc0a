"""The standard splits, and the ways in which data sets spell their names."""

import re
from collections.abc import Mapping
from typing import Literal, get_args

SplitName = Literal["train", "validation", "test"]

STANDARD_SPLITS: tuple[str, ...] = get_args(SplitName)

SPELLINGS: Mapping[str, str] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
"""Maps each spelling that every format accepts to its standard split."""

TEXT_SPELLINGS: Mapping[str, str] = {**SPELLINGS, "dev": "validation"}
"""Text corpora also call their validation split `dev`."""

TABLE_SPELLINGS: Mapping[str, str] = {**SPELLINGS, "eval": "validation"}
"""Click logs also call their validation split `eval`."""

SHORT_SPELLINGS = frozenset({"train", "val", "test"})
"""The spellings that data sets put before a clip's number, as in `val_clip3`."""


def split_named(name: str) -> str | None:
    """Returns the standard split that a whole name spells, such as a folder's name, or None."""
    return SPELLINGS.get(name.strip().casefold())


def splits_in(name: str, spellings: Mapping[str, str] = SPELLINGS) -> list[str]:
    """Returns the standard splits that the words of a name spell, in order.

    For example, `instances_val2017.json` gives `["validation"]`.
    """
    words = re.findall("[a-z]+", name.lower())
    return [spellings[word] for word in words if word in spellings]


def last_split_in(name: str, spellings: Mapping[str, str] = SPELLINGS) -> str:
    """Returns the last standard split that a name mentions, or '' if it mentions none."""
    splits = splits_in(name, spellings)
    return splits[-1] if splits else ""
