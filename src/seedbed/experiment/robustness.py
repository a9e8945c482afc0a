"""The settings for what `seedbed eval` scores beyond a run's own splits."""

from typing import Annotated, Literal

import pydantic

from seedbed.config import Config, setting
from seedbed.data import SourceConfig
from seedbed.data.paths import PathOrUrl

OodMeasure = Literal[
    "msp",
    "entropy",
    "max_logit",
    "disagreement",
    "gp_variance",
    "mahalanobis",
    "relative_mahalanobis",
]

DataSet = PathOrUrl | SourceConfig
"""A path whose format is detected, or the settings of one split."""


class FewShotSet(Config):
    """A few-shot data set whose splits are stated one by one."""

    train: DataSet = setting("The path or the source that the shots are taken from.")
    test: DataSet = setting("The path or the source that is scored.")
    ood: DataSet | None = setting(
        "Images of other classes, which the linear classifier should be unsure of.", default=None
    )


class FewShotConfig(Config):
    """Linear classifiers that are fitted to the frozen embeddings of a few examples per class."""

    sets: dict[str, PathOrUrl | FewShotSet] = setting(
        "The data sets by name, each a path with a train split and another, or its splits. "
        "`--few-shot` replaces them.",
        default={},
    )
    shots: tuple[pydantic.PositiveInt, ...] = setting(
        "The numbers of examples per class.", default=(1, 5, 10, 25), min_length=1, max_length=100
    )
    l2: tuple[Annotated[float, pydantic.Field(gt=0)], ...] = setting(
        "The L2 penalties to choose from. Each is 1 / C in scikit-learn's terms.",
        default=(0.01, 0.1, 1.0, 10.0, 100.0, 1000.0),
        min_length=1,
        max_length=100,
    )
    choose_l2_on: Literal["spare", "other_sets"] = setting(
        "What chooses the penalty: training examples that are not among the shots, or the test "
        "accuracy on the other data sets. A set's own test split never does.",
        default="spare",
    )
    seed: pydantic.NonNegativeInt | None = setting(
        "Seeds the draw of the shots. With null, they are the first examples of each class.",
        default=0,
    )
