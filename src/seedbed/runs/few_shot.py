"""Few-shot evaluation: how well a linear classifier does on a model's frozen embeddings."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from seedbed.data import Source
from seedbed.data.source import Subset
from seedbed.errors import DataError, RunError, some_of
from seedbed.experiment.robustness import FewShotConfig
from seedbed.inference.predictor import Predictor
from seedbed.metrics.linear_probe import LinearProbe
from seedbed.metrics.uncertainty import separation
from seedbed.plurals import counted
from seedbed.runs.extra_sets import FewShotSplits
from seedbed.runs.ood import readable_batches
from seedbed.scores import Scores
from seedbed.seeding import generator
from seedbed.task.embedding import EMBEDDING
from seedbed.task.panels import CalibrationBins

logger = logging.getLogger(__name__)

_SPARE_EXAMPLES = 1000


class _Trial(NamedTuple):
    """The outcome of one penalty."""

    scores: Scores
    spare_nll: float | None


def few_shot_scores(
    predictor: Predictor, sets: Mapping[str, FewShotSplits], settings: FewShotConfig
) -> list[Scores]:
    """Returns a result for each data set. The predictor must give embeddings."""
    uses_others = settings.choose_l2_on == "other_sets" and len(sets) > 1
    if settings.choose_l2_on == "other_sets" and not uses_others:
        logger.warning("There is one few-shot set, so its spare examples choose the L2 penalty.")
    results, trials = {}, {}
    for name, splits in sets.items():
        embedded = _EmbeddedSet(name, splits, predictor, settings, needs_spare=not uses_others)
        results[name] = embedded.about()
        trials[name] = {n: [embedded.trial(n, l2) for l2 in settings.l2] for n in settings.shots}
    for name, result in results.items():
        by_shots = {}
        for shots, own in trials[name].items():
            if uses_others:
                others = [each[shots] for other, each in trials.items() if other != name]
                best = best_by_rank([[x.scores["top1"] for x in each] for each in others])
            else:
                best = _best_on_spare(own, settings.l2)
            by_shots[str(shots)] = own[best].scores
            result[f"top1_{shots}_shot"] = own[best].scores["top1"]
        result["few_shot"] = by_shots
    return list(results.values())


def best_by_rank(accuracies: Sequence[Sequence[float]]) -> int:
    """Returns the column with the best mean rank in its rows, which are data sets."""
    return int(np.argsort(accuracies, 1, kind="stable").argsort(1).mean(0).argmax())


def _best_on_spare(trials: Sequence[_Trial], penalties: Sequence[float]) -> int:
    """With no example to spare, it takes the penalty that is nearest to 1."""
    losses = [each.spare_nll for each in trials if each.spare_nll is not None]
    return int(np.argmin(losses or np.abs(np.log(penalties))))


class _EmbeddedSet:
    """The embeddings of a test split, and of only as much of the training split as is needed."""

    def __init__(
        self,
        name: str,
        splits: FewShotSplits,
        predictor: Predictor,
        settings: FewShotConfig,
        needs_spare: bool,
    ) -> None:
        self._name, self._predictor, self._total = name, predictor, len(splits.test)
        train_labels, test_labels = self._labels_of(splits.train), self._labels_of(splits.test)
        self._classes, train_ids = np.unique(train_labels, return_inverse=True)
        if len(self._classes) < 2:
            raise DataError(f"{name}: has one class, and a classifier needs two. Add another.")
        if unknown := np.setdiff1d(test_labels, self._classes).tolist():
            raise DataError(f"{name}: has no training example of {some_of(unknown)}. Add some.")

        order = np.arange(len(train_ids))
        if settings.seed is not None:
            order = generator(settings.seed, "few-shot").permutation(order)
        spare = math.ceil(_SPARE_EXAMPLES / len(self._classes)) if needs_spare else 0
        chosen = order[_rank_in_class(train_ids[order]) < max(settings.shots) + spare]
        kept, self._train = self._embedded(Subset(splits.train, chosen))
        self._train_ids = train_ids[chosen[kept]]
        self._ranks = _rank_in_class(self._train_ids)
        kept, self._test = self._embedded(splits.test)
        self._test_ids = np.searchsorted(self._classes, test_labels[kept])
        self._ood = None if splits.ood is None else self._embedded(splits.ood)[1]

        counts = np.bincount(self._train_ids, minlength=len(self._classes))
        if counts.min() < max(settings.shots):
            logger.warning(
                "%s: %s has only %s. A class gives all that it has for more shots than that.",
                name,
                self._classes[counts.argmin()],
                counted(counts.min(), "training example"),
            )

    def about(self) -> Scores:
        """Describes what is scored."""
        return {
            "split": self._name,
            "examples": len(self._test),
            "total": self._total,
            "unreadable": self._total - len(self._test),
            "classes": len(self._classes),
        }

    def trial(self, shots: int, l2: float) -> _Trial:
        """Fits a classifier to the first examples of each class, and scores it."""
        is_shot = self._ranks < shots
        probe = LinearProbe(self._train[is_shot], self._train_ids[is_shot], len(self._classes), l2)
        found = probe.log_probabilities(self._test)
        is_right = found.argmax(1) == self._test_ids
        scores: Scores = {
            "top1": float(is_right.mean()),
            "nll": _nll(found, self._test_ids),
            "ece": CalibrationBins.of(np.exp(found.max(1)), is_right).ece,
        }
        if self._ood is not None:
            on_ood = probe.log_probabilities(self._ood)
            scores["ood_auroc"] = separation(-found.max(1), -on_ood.max(1))["auroc"]
        scores |= {"l2": l2, "fitted_on": int(is_shot.sum())}
        if is_shot.all():
            return _Trial(scores, None)
        spare = probe.log_probabilities(self._train[~is_shot])
        return _Trial(scores, _nll(spare, self._train_ids[~is_shot]))

    def _labels_of(self, source: Source) -> np.ndarray:
        if source.labels is None or not all(isinstance(x, str) for x in source.labels):
            raise DataError(f"{self._name}: few-shot evaluation needs one label for each example.")
        return np.array(source.labels, object)

    def _embedded(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """Returns the indices of the records that can be read, and their embeddings."""
        batches = readable_batches(self._predictor, source, self._name)
        parts = [(indices, found[EMBEDDING]) for indices, found in batches]
        indices, embeddings = map(np.concatenate, zip(*parts, strict=True))
        if not np.isfinite(embeddings).all():
            raise RunError("The embeddings are not finite. Try eval.precision=float32.")
        return indices, embeddings


def _rank_in_class(ids: np.ndarray) -> np.ndarray:
    """Returns how many earlier examples have each example's class."""
    order = np.argsort(ids, kind="stable")
    ranks = np.empty(len(ids), np.int64)
    ranks[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return ranks


def _nll(log_probabilities: np.ndarray, labels: np.ndarray) -> float:
    return float(-log_probabilities[np.arange(len(labels)), labels].mean())
