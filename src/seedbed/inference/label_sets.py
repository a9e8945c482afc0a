"""Gives each prediction its conformal set of labels, and scores such sets."""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from seedbed.data.digests import is_among
from seedbed.errors import DataError, RunError
from seedbed.metrics.conformal import ConformalThreshold, fewest_examples, true_log_probability
from seedbed.scores import Scores
from seedbed.task import HasClassProbabilities, ScoredSplit

logger = logging.getLogger(__name__)

_SEPARATOR = "|"


class _Labelled(NamedTuple):
    """The rows of a batch that are real and have a label."""

    ids: np.ndarray
    log_probabilities: np.ndarray
    of_true_class: np.ndarray


class LabelSets:
    """Fits the threshold of the sets on a validation split, less the examples in `is_trained`."""

    def __init__(
        self,
        task: HasClassProbabilities,
        coverage: float,
        validation: ScoredSplit,
        is_trained: np.ndarray | None,
    ) -> None:
        self._task, self._labels = task, task.class_names()
        columns = [(x.ids, x.of_true_class) for x in self._labelled(validation)]
        ids, values = map(np.concatenate, zip(*columns, strict=True))
        if is_trained is not None and (count := int(is_trained[ids].sum())):
            logger.warning(
                "%s validation examples are also in training, so the sets are fitted without them.",
                f"{count:,}",
            )
            ids, values = ids[~is_trained[ids]], values[~is_trained[ids]]
        if len(ids) < (needed := fewest_examples(coverage)):
            reachable = math.floor(1000 * len(ids) / (len(ids) + 1)) / 1000
            lower = f", or ask for {reachable:g} at most" if len(ids) else ""
            raise DataError(
                f"The validation split is too small for --coverage {coverage}: it has {len(ids):,} "
                f"usable examples, and with fewer than {needed:,} every set would hold all the "
                f"classes. Give --data with a larger validation split{lower}."
            )
        self._threshold = ConformalThreshold(values, coverage)
        self._name = validation.name
        self._is_known_by_content = validation.source.digests() is not None
        identities = self._identities(validation)
        assert identities is not None
        self._fitted_on, first = np.unique(identities[ids], return_index=True)
        self._fitted_values = values[first]
        logger.info(
            "Sets hold each class with a probability of %.4g or more. That was fitted on %s "
            "validation examples, so on data like theirs the coverage is %.3f to %.3f (95%% "
            "interval).",
            math.exp(self._threshold.value),
            f"{len(ids):,}",
            *self._threshold.likely_coverage(),
        )

    def describe(self, prediction: Mapping[str, np.ndarray]) -> Scores:
        """Returns one example's set, with its likeliest label first."""
        (labels,) = self._sets({name: x[None] for name, x in prediction.items()})
        return {"set_size": len(labels), "labels": labels}

    def columns(self, predictions: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the sets of a batch as columns of a table."""
        sets = self._sets(predictions)
        return {
            "set_size": np.array([len(labels) for labels in sets], np.int64),
            "labels": np.array([_SEPARATOR.join(labels) for labels in sets], str),
        }

    def scores(self, split: ScoredSplit) -> Scores:
        """Scores the sets of a split.

        An example that the threshold was fitted on gets the threshold of the other examples. It is
        known by its content, under any name and in any split.
        """
        identities = self._identities(split)
        parts = []
        for ids, log_probabilities, of_true_class in self._labelled(split):
            thresholds = np.full(len(ids), self._threshold.value)
            is_fitted = np.zeros(len(ids), bool)
            if identities is not None:
                is_fitted = is_among(identities[ids], self._fitted_on)
                places = np.searchsorted(self._fitted_on, identities[ids[is_fitted]])
                thresholds[is_fitted] = self._threshold.without(self._fitted_values[places])
            sizes = (log_probabilities[:, : len(self._labels)] >= thresholds[:, None]).sum(1)
            parts.append((of_true_class >= thresholds, sizes, is_fitted))
        is_covered, sizes, is_fitted = map(np.concatenate, zip(*parts, strict=True))
        return {
            "coverage": float(is_covered.mean()),
            "set_size": float(sizes.mean()),
            "empty_sets": float((sizes == 0).mean()),
            "leave_one_out": int(is_fitted.sum()),
        }

    def _sets(self, predictions: Mapping[str, np.ndarray]) -> list[list[str]]:
        sets = []
        for row in self._task.class_log_probabilities(predictions)[:, : len(self._labels)]:
            inside = np.flatnonzero(row >= self._threshold.value)
            sets.append([self._labels[n] for n in inside[np.argsort(-row[inside], kind="stable")]])
        return sets

    def _identities(self, split: ScoredSplit) -> np.ndarray | None:
        """Returns numbers that equal those of the same validation examples, if that is known."""
        if self._is_known_by_content:
            return split.source.digests()
        return np.arange(len(split.source)) if split.name == self._name else None

    def _labelled(self, split: ScoredSplit) -> Iterator[_Labelled]:
        for batch, predictions in split.predictions():
            labels = batch["label"]
            kept = batch["valid"] & (labels.ndim == 2 or labels >= 0)
            log_probabilities = self._task.class_log_probabilities(predictions)[kept]
            if np.isnan(log_probabilities).any():
                raise RunError(
                    "The logits are not finite, so they give no sets. Try eval.precision=float32."
                )
            of_true_class = true_log_probability(log_probabilities, labels[kept])
            yield _Labelled(batch["id"][kept], log_probabilities, of_true_class)
