"""What needs a classifier's logits for a whole set: temperature scaling, and unfamiliar images."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from seedbed.errors import DataError, RunError
from seedbed.metrics.uncertainty import TEMPERATURES, best_temperature, separation, strangeness
from seedbed.scores import Scores
from seedbed.training.evaluate import Evaluator
from seedbed.training.state import TrainState

logger = logging.getLogger(__name__)

Strangeness = dict[str, np.ndarray]
Folders = str | Path | Sequence[str | Path]

# Wide enough for log-probabilities that were rounded to bfloat16.
_NORMALISED_WITHIN = 0.02


def fit_temperature(evaluator: Evaluator, weights: TrainState) -> float:
    logits, labels = map(np.concatenate, zip(*_logits(evaluator, weights), strict=True))
    if not np.isfinite(logits).all():
        raise RunError(
            "The logits are not finite, so no temperature fits. Try eval.precision=float32."
        )
    has_mistakes = labels.ndim == 2 or (logits.argmax(1) != labels).any()
    if not has_mistakes:
        raise DataError(
            f"The model is right on all {len(labels):,} examples of {evaluator.name}, so the best "
            "temperature would be 0. Calibrate on more examples, or on harder ones."
        )
    temperature = best_temperature(logits, labels)
    if any(math.isclose(temperature, bound, rel_tol=0.01) for bound in TEMPERATURES):
        logger.warning("The temperature is at its bound. Check the labels of %s.", evaluator.name)
    return temperature


def strangeness_of(predictions: Iterable[tuple[str, Any]], folder: str | Path) -> Strangeness:
    """`predictions` are by file, with a cause in place of each that cannot be read."""
    measured = []
    for file, found in predictions:
        if isinstance(found, str):
            logger.warning("%s %s. It is left out.", file, found)
        else:
            measured.append(strangeness(found["logits"][None]))
    if not measured:
        raise DataError(f"{folder}: has no image that can be read. Give --ood a folder of images.")
    return _joined(measured)


def ood_scores(
    evaluator: Evaluator, weights: TrainState, sets: Mapping[str, Strangeness], temperature: float
) -> Scores:
    """How well each of `sets` is told from the evaluator's examples. Several go by their names."""
    parts, has_logits = [], False
    for logits, _ in _logits(evaluator, weights):
        parts.append(strangeness(logits))
        has_logits |= not _are_log_probabilities(logits.astype(np.float64) * temperature)
    familiar = _joined(parts)
    if not has_logits:
        # An ensemble or a heteroscedastic head averages probabilities, so it has no raw logits.
        # The largest log-probability would be `msp` under another name.
        del familiar["max_logit"]
    by_set = {name: _scores_of(familiar, strange) for name, strange in sets.items()}
    return next(iter(by_set.values())) if len(by_set) == 1 else {"ood_sets": by_set}


def _are_log_probabilities(logits: np.ndarray) -> bool:
    return bool((np.abs(special.logsumexp(logits, axis=1)) < _NORMALISED_WITHIN).all())


def _scores_of(familiar: Strangeness, strange: Strangeness) -> Scores:
    by_measure = {name: separation(familiar[name], strange[name]) for name in familiar}
    return {
        "ood_examples": len(strange["msp"]),
        "ood_auroc": by_measure["msp"]["auroc"],
        "ood": by_measure,
    }


def _joined(parts: list[Strangeness]) -> Strangeness:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _logits(evaluator: Evaluator, weights: TrainState) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for batch, predictions in evaluator.predictions(weights):
        yield predictions["logits"][batch["valid"]], batch["label"][batch["valid"]]
