"""Temperature scaling and out-of-distribution scores, which need the logits of a whole set."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from seedbed.metrics.uncertainty import ood_measures, separation
from seedbed.scores import Scores
from seedbed.task import ScoredSplit, TaskConfig
from seedbed.task.evaluation import concatenated
from seedbed.task.uncertainty import fitted_temperature

Measures = dict[str, np.ndarray]
"""The out-of-distribution score of each example, by the name of the measure."""

# This is wide enough for log-probabilities that were rounded to bfloat16.
_LOG_PROBABILITY_TOLERANCE = 0.02
_PREDICTED_MEASURES = ("disagreement", "gp_variance", "mahalanobis", "relative_mahalanobis")


class UncertainConfig(TaskConfig):
    """A task that predicts `logits` for a `label`.

    It implements `HasUncertainty` and `HasClassProbabilities`. A subclass declares the
    `temperature` setting.
    """

    @property
    def has_several_labels(self) -> bool:
        """Whether each logit has a sigmoid of its own."""
        return dict(self).get("multi_label", False)

    def class_names(self) -> Sequence[str]:
        """Returns the name of each class, by id."""
        return self.build().labels

    def class_log_probabilities(self, predictions: Mapping[str, np.ndarray]) -> np.ndarray:
        """Works from the logits in 64 bits, since float32 rounds many probabilities to 1."""
        logits = predictions["logits"].astype(np.float64)
        return (
            special.log_expit(logits) if self.has_several_labels else special.log_softmax(logits, 1)
        )

    def fit_temperature(self, split: ScoredSplit) -> float:
        """Returns the temperature that gives the lowest negative log-likelihood on the split."""
        batches = ((found["logits"], labels) for found, labels in _predictions(split))
        logits, labels = map(np.concatenate, zip(*batches, strict=True))
        if labels.ndim == 1:  # An example without a label has a negative one.
            logits, labels = logits[labels >= 0], labels[labels >= 0]
        return dict(self)["temperature"] * fitted_temperature(split.name, logits, labels)

    def ood_scores(
        self,
        splits: Sequence[ScoredSplit],
        others: Mapping[str, Iterable[Mapping[str, np.ndarray]]],
    ) -> list[Scores]:
        """Scores how well the model separates each split from each folder of other images.

        With several folders, the scores are nested under `ood_sets` by folder name.
        """
        out_of_distribution = {
            folder: concatenated([_measures({k: x[None] for k, x in row.items()}) for row in rows])
            for folder, rows in others.items()
        }
        scores: list[Scores] = []
        for split in splits:
            in_distribution = _measures_of(split, dict(self)["temperature"])
            by_folder = {
                name: _compared(in_distribution, x) for name, x in out_of_distribution.items()
            }
            if len(by_folder) == 1:
                scores.extend(by_folder.values())
            else:
                scores.append({"ood_sets": by_folder})
        return scores


def _measures_of(split: ScoredSplit, temperature: float) -> Measures:
    """Returns the out-of-distribution scores of a split's own examples."""
    parts = []
    has_raw_logits = False
    for found, _ in _predictions(split):
        parts.append(_measures(found))
        unscaled = found["logits"].astype(np.float64) * temperature
        has_raw_logits |= not _are_log_probabilities(unscaled)
    measures = concatenated(parts)
    if not has_raw_logits:
        # An ensemble or a heteroscedastic head averages probabilities, so it has no raw logits.
        # The largest log-probability would be `msp` under another name.
        del measures["max_logit"]
    return measures


def _measures(predictions: Mapping[str, np.ndarray]) -> Measures:
    own = {name: predictions[name] for name in _PREDICTED_MEASURES if name in predictions}
    return ood_measures(predictions["logits"]) | own


def _are_log_probabilities(logits: np.ndarray) -> bool:
    return bool((np.abs(special.logsumexp(logits, axis=1)) < _LOG_PROBABILITY_TOLERANCE).all())


def _compared(in_distribution: Measures, out_of_distribution: Measures) -> Scores:
    """Scores how well each measure separates the two sets."""
    by_measure = {
        name: separation(x, out_of_distribution[name]) for name, x in in_distribution.items()
    }
    return {
        "ood_examples": len(out_of_distribution["msp"]),
        "ood_auroc": by_measure["msp"]["auroc"],
        "ood": by_measure,
    }


def _predictions(split: ScoredSplit) -> Iterator[tuple[dict[str, np.ndarray], np.ndarray]]:
    """Yields the predictions and the labels of each batch, without its padding."""
    for batch, predictions in split.predictions():
        valid = batch["valid"]
        yield {name: x[valid] for name, x in predictions.items()}, batch["label"][valid]
