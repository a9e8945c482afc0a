"""Scores a model on each corruption and severity, and averages them as the benchmarks do."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from seedbed.data import Source
from seedbed.data.corrupted import SEVERITIES, CorruptedSet
from seedbed.data.relabelled import Relabelled
from seedbed.pretrained.class_names import imagenet_classes, respelt
from seedbed.scores import Scores, summary
from seedbed.task.labels import names_in

logger = logging.getLogger(__name__)

# These figures are from Hendrycks and Dietterich (2019), who made the benchmarks.
_FOR_TUNING = frozenset({"gaussian_blur", "saturate", "spatter", "speckle_noise"})
_ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}

ByCorruption = Mapping[str, Mapping[str, Scores]]
"""The scores of each corruption, by severity."""


def corrupted_scores(
    sets: Sequence[CorruptedSet], classes: Sequence[str], score: Callable[[str, Source], Scores]
) -> Scores:
    """Returns one result for all the sets. `score` scores a source under a name."""
    by_corruption: dict[str, dict[str, Scores]] = {}
    counts = dict.fromkeys(("examples", "total", "unreadable"), 0)
    for each in sets:
        name = f"{each.corruption}/{each.severity}"
        scores = score(name, _in_terms_of(classes, each.open()))
        counts = {key: count + scores[key] for key, count in counts.items()}
        numbers = {key: x for key, x in scores.items() if isinstance(x, float)}
        by_corruption.setdefault(each.corruption, {})[str(each.severity)] = numbers
        logger.info("%s", summary(scores))
    is_imagenet = len(classes) in (len(imagenet_classes()), len(imagenet_classes()) + 1)
    return {"split": "corrupted", **counts, **summarised(by_corruption, is_imagenet)}


def summarised(by_corruption: ByCorruption, is_imagenet: bool) -> Scores:
    """Averages over the corruptions, except those that the benchmarks keep for tuning."""
    averaged = [name for name in by_corruption if name not in _FOR_TUNING] or list(by_corruption)
    rows = [by_corruption[name] for name in averaged]
    severities = sorted({severity for row in rows for severity in row})
    if lacking := [name for name in averaged if len(by_corruption[name]) < len(severities)]:
        logger.warning(
            "%s: some severities are missing, so the means are uneven.", ", ".join(lacking)
        )
    means = _mean([_mean(row.values()) for row in rows])
    if is_imagenet and all(len(by_corruption.get(x, ())) == SEVERITIES for x in _ALEXNET_ERRORS):
        errors = {name: 1 - _mean(by_corruption[name].values())["top1"] for name in _ALEXNET_ERRORS}
        means["mce"] = float(np.mean([errors[name] / x for name, x in _ALEXNET_ERRORS.items()]))
    return means | {
        "averaged": averaged,
        "by_severity": {x: _mean([row[x] for row in rows if x in row]) for x in severities},
        "by_corruption": by_corruption,
    }


def _mean(rows: Collection[Scores]) -> Scores:
    return {name: float(np.mean([row[name] for row in rows])) for name in next(iter(rows))}


def _in_terms_of(classes: Sequence[str], source: Source) -> Source:
    """Gives the run's names to CIFAR's class numbers and ImageNet's WordNet ids."""
    used = {name for label in set(source.labels or ()) for name in names_in(label)}
    return Relabelled(source, dict(zip(respelt(classes, used), classes, strict=True)))
