"""Runs a model on out-of-distribution sets, and adds the measures that need its training data."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from seedbed.data import Batch, Source
from seedbed.data.relabelled import Relabelled
from seedbed.errors import DataError, InputError, RunError
from seedbed.inference.evaluation import Evaluation
from seedbed.inference.predictor import Predictions, Predictor
from seedbed.metrics.mahalanobis import ClassGaussians
from seedbed.plurals import counted
from seedbed.scores import Scores
from seedbed.task import HasUncertainty, ScoredSplit
from seedbed.task.embedding import EMBEDDING

logger = logging.getLogger(__name__)

_DISTANCES = frozenset({"mahalanobis", "relative_mahalanobis"})


def ood_scores(
    task: HasUncertainty,
    predictor: Predictor,
    splits: Sequence[Evaluation],
    others: Mapping[str, Source],
    measures: Sequence[str] | None,
    open_train: Callable[[], Evaluation | None],
) -> list[Scores]:
    """Scores how well each split is told apart from each of the other sets."""
    in_distribution: Sequence[ScoredSplit] = splits
    gaussians = None
    if _DISTANCES.intersection(measures or ()) and predictor.network.has_embedding:
        gaussians = _fitted_gaussians(open_train(), len(predictor.task.labels))
        in_distribution = [_WithDistances(split, gaussians) for split in splits]
        predictor = predictor.with_embeddings()

    def rows(name: str) -> Iterator[Predictions]:
        for _, found in readable_batches(predictor, others[name], name):
            if gaussians:
                found |= gaussians.measures(found[EMBEDDING])
            for values in zip(*found.values(), strict=True):
                yield dict(zip(found, values, strict=True))

    results = task.ood_scores(in_distribution, {name: rows(name) for name in others})
    if measures:
        comparisons: list[Scores] = []
        for scores in results:
            comparisons += scores["ood_sets"].values() if "ood_sets" in scores else [scores]
        _keep_only(measures, comparisons)
    return results


def readable_batches(
    predictor: Predictor, source: Source, name: str
) -> Iterator[tuple[np.ndarray, Predictions]]:
    """Yields the indices and predictions of the records that can be read, whatever their labels."""
    readable = 0
    for (batch, unreadable), found in predictor.batches(Relabelled(source, None)):
        for index, cause in unreadable.items():
            logger.warning("%s %s. It is left out.", source.place(index), cause)
        valid = batch["valid"]
        readable += valid.sum()
        yield batch["id"][valid], {key: x[valid] for key, x in found.items()}
    if not readable:
        raise DataError(f"{name}: has no image that can be read. Give a folder of images.")


def _fitted_gaussians(train: Evaluation | None, classes: int) -> ClassGaussians:
    if train is None:
        raise InputError(
            "The Mahalanobis distances are fitted on the training split. Give --data with one, or "
            "take them out of eval.ood_measures."
        )

    def labelled() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch, found in train.predictions(embeds=True):
            labels, kept = batch["label"], batch["valid"]
            if labels.ndim == 2:  # Of several classes the first counts, as upstream.
                labels, kept = labels.argmax(1), kept & labels.any(1)
            if not np.isfinite(found[EMBEDDING][kept]).all():
                raise RunError("The embeddings are not finite. Try eval.precision=float32.")
            yield found[EMBEDDING][kept], labels[kept]

    logger.info("Fitting the Mahalanobis distances on %s.", counted(len(train.source), "example"))
    return ClassGaussians(labelled(), classes)


class _WithDistances:
    """A `ScoredSplit` whose predictions include the Mahalanobis distances."""

    def __init__(self, split: Evaluation, gaussians: ClassGaussians) -> None:
        self._split, self._gaussians = split, gaussians
        self.name, self.source, self.threshold = split.name, split.source, split.threshold
        self.scores, self.predictions_for = split.scores, split.predictions_for

    def predictions(self) -> Iterator[tuple[Batch, Predictions]]:
        for batch, found in self._split.predictions(embeds=True):
            yield batch, found | self._gaussians.measures(found[EMBEDDING])


def _keep_only(measures: Sequence[str], comparisons: Sequence[Scores]) -> None:
    available = list(comparisons[0]["ood"])
    absent = [name for name in measures if name not in available]
    problem = f"This model has no {' or '.join(absent)}"
    if set(absent) == set(measures):
        raise InputError(f"{problem}. Set eval.ood_measures to some of {', '.join(available)}.")
    if absent:
        logger.warning("%s, so only the other measures are scored.", problem)
    for each in comparisons:
        each["ood"] = {name: each["ood"][name] for name in measures if name in available}
