"""Out-of-distribution detection and temperature scaling, on the host, from a whole set's logits."""

import math

import numpy as np
from jaxtyping import Float
from scipy import special

from seedbed.metrics.binary import RocCurve

Logits = Float[np.ndarray, "examples classes"]

TEMPERATURES = (0.01, 100.0)
_RECALL = 0.95
_VALUES_AT_ONCE = 2**22


def ood_measures(logits: Logits) -> dict[str, Float[np.ndarray, " examples"]]:
    """Returns three scores, each higher for an example that is less like the training set."""
    probabilities = special.softmax(logits.astype(np.float64), 1)
    return {
        "msp": 1 - probabilities.max(1),
        "entropy": special.entr(probabilities).sum(1),
        "max_logit": 1 - logits.max(1),
    }


def separation(in_distribution: np.ndarray, out_of_distribution: np.ndarray) -> dict[str, float]:
    """Measures how well a score separates two sets. Out-of-distribution is the positive class."""
    if not (np.isfinite(in_distribution).all() and np.isfinite(out_of_distribution).all()):
        return dict.fromkeys(("auroc", "auprc", "fpr95"), math.nan)
    curve = RocCurve.of(positives=out_of_distribution, negatives=in_distribution)
    return {
        "auroc": curve.auc(),
        "auprc": curve.average_precision(),
        "fpr95": float(curve.false_positive_rate[np.argmax(curve.recall >= _RECALL)]),
    }


def best_temperature(
    logits: Logits, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Returns the temperature, within `TEMPERATURES`, that minimises the NLL (Guo et al., 2017).

    `labels` holds class ids, or multi-hot rows for a model with a sigmoid on each logit.
    """
    parts = min(logits.size // _VALUES_AT_ONCE + 1, len(logits))
    columns = (logits, labels, np.ones(len(logits)) if weights is None else weights)
    chunks = list(zip(*(np.array_split(x, parts) for x in columns), strict=True))

    def nll(log_temperature: float) -> float:
        temperature = math.exp(log_temperature)
        return sum(_nll(x.astype(np.float64) / temperature, y) @ w for x, y, w in chunks)

    from scipy import optimize  # It is slow to import, and only needed here.

    return math.exp(optimize.minimize_scalar(nll, bounds=np.log(TEMPERATURES)).x)


def _nll(logits: Logits, labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 2:
        return -special.log_expit(np.where(labels, logits, -logits)).sum(1)
    return -special.log_softmax(logits, 1)[np.arange(len(labels)), labels]
