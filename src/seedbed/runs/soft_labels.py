"""Scores a split against the labels that several people gave to it."""

import collections
from pathlib import Path

import numpy as np

from seedbed.data.soft_labels import read_soft_labels
from seedbed.errors import DataError, InputError
from seedbed.metrics.soft_labels import soft_label_scores
from seedbed.scores import Scores
from seedbed.task import HasClassProbabilities, ScoredSplit

_LEAST_AGREEMENT = 0.5
"""Rows or columns in the wrong order agree with the split's labels only by chance."""


def scores_against_soft_labels(
    task: HasClassProbabilities, split: ScoredSplit, file: Path
) -> Scores:
    """Returns the mean scores of the split's examples that the file has votes for."""
    classes = task.class_names()
    shares = read_soft_labels(file, classes).shares_for(split.source)
    columns = collections.defaultdict(list)
    for batch, predictions in split.predictions():
        if batch["label"].ndim == 2:
            raise InputError("Soft labels need a model that gives each image one class.")
        valid = batch["valid"]
        own = shares[batch["id"][valid]].toarray()
        has_votes = own.any(1)
        own, labels = own[has_votes], batch["label"][valid][has_votes].astype(np.int64)
        log_probabilities = task.class_log_probabilities(predictions)[valid][has_votes]
        own = np.pad(own, [(0, 0), (0, log_probabilities.shape[1] - len(classes))])
        found = soft_label_scores(log_probabilities, own)
        found["agreement"] = own[np.arange(len(own)), labels] == own.max(1)
        for name, values in found.items():
            columns[name].append(values)
    joined = {name: np.concatenate(parts) for name, parts in columns.items()}
    means = {name: float(values.mean()) for name, values in joined.items()}
    if not means["agreement"] >= _LEAST_AGREEMENT:
        raise DataError(
            f"{file}: its most chosen class is the label in {split.name} for only "
            f"{means['agreement']:.0%} of the images, so it has other images, or another order of "
            "images or classes. Choose its split with --split, or give --data as it was published."
        )
    return {"soft_labels": {"examples": len(joined["nll"]), **means}}
