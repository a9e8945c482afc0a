"""The standard splits, and the ways in which data sets spell their names."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

SplitName = Literal["train", "validation", "test"]

STANDARD_SPLITS: tuple[str, ...] = get_args(SplitName)

SPELLINGS: Mapping[str, str] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}
"""Maps each spelling that every format accepts to its standard split."""

TABLE_SPELLINGS: Mapping[str, str] = {**SPELLINGS, "eval": "validation"}
"""Click logs also call their validation split `eval`."""

SHORT_SPELLINGS = frozenset({"train", "val", "test"})
"""The spellings that data sets put before a clip's number, as in `val_clip3`."""

_FILLERS = (
    "set|data|dataset|split|images?|imgs?|photos|pictures|pics|samples|files|folder|dir|seg|"
    "labels?|list|annotations?|metadata|final|v"
)
_ROLES = "|".join([*SPELLINGS, "trainval", "eval", "evaluation"])
_DECORATED = re.compile(f"(?:{_FILLERS}){{0,3}}({_ROLES})(?:{_FILLERS}){{0,3}}")


def split_named(name: str) -> str | None:
    """Returns the standard split that a whole name spells, such as a folder's name, or None."""
    return SPELLINGS.get(name.strip().casefold())


def split_of_folder(name: str) -> str | None:
    """Returns the split that a name such as `training_set` or `val2017` stands for, or None.

    The name must say nothing else, so `test_tube` is no split.
    """
    return SPELLINGS.get(_role(name))


def splits_among(names: Sequence[str]) -> dict[str, str]:
    """Returns the split of each name that stands for one, among the entries of one folder.

    Neighbours settle what a name alone cannot: `cars_train` is a split beside `cars_test`, and
    `bullet_train` is none beside `bus`.
    """
    roles = {name: role for name in names if (role := _role(name))}
    mentions = {name: found[0] for name in names if len(found := splits_in(spaced(name))) == 1}
    rests = {name: [x for x in words_in(name) if x not in SPELLINGS] for name in mentions}
    for name, split in mentions.items():
        others = [other for other in mentions if mentions[other] != split]
        if any(rests[other] == rests[name] or len(mentions) == len(names) for other in others):
            roles.setdefault(name, split)
    taken = {SPELLINGS.get(role) for role in roles.values()}
    # What is called eval may be meant as a test split, so it selects checkpoints only beside one.
    evaluation = next((x for x in ("test", "validation") if x not in taken), None)
    meanings = {**SPELLINGS, "eval": evaluation, "evaluation": evaluation}
    if "train" not in taken:
        meanings["trainval"] = "train"
        if "trainval" in roles.values():  # It includes the validation split.
            meanings = {role: split for role, split in meanings.items() if split != "validation"}
    return {name: meant for name in names if (meant := meanings.get(roles.get(name, "")))}


def words_in(name: str) -> list[str]:
    """Returns a name's words in lower case, so `trainLabels2` gives `train` and `labels`."""
    return re.findall(r"[^\W\d_]+", spaced(name).casefold())


def spaced(name: str) -> str:
    """Puts a space between the words of a name such as `trainLabels`."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name)


def _role(name: str) -> str:
    match = _DECORATED.fullmatch("".join(words_in(name)))
    return match[1] if match else ""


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
