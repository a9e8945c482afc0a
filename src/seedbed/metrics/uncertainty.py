"""On the host, from a whole set's logits: telling unfamiliar images, and temperature scaling."""

import math

import numpy as np
from jaxtyping import Float
from scipy import special

Logits = Float[np.ndarray, "examples classes"]

TEMPERATURES = (0.01, 100.0)
_RECALL = 0.95
_VALUES_AT_ONCE = 2**22


def ood_measures(logits: Logits) -> dict[str, Float[np.ndarray, " examples"]]:
    """Three measures, each higher for an image that is less like the training set."""
    probabilities = special.softmax(logits.astype(np.float64), 1)
    return {
        "msp": 1 - probabilities.max(1),
        "entropy": special.entr(probabilities).sum(1),
        "max_logit": 1 - logits.max(1),
    }


def separation(familiar: np.ndarray, strange: np.ndarray) -> dict[str, float]:
    """How well a measure tells the two sets apart. The strange one is the positive class."""
    from sklearn import metrics  # It takes a second to import.

    measure = np.concatenate([familiar, strange])
    if not np.isfinite(measure).all():
        return dict.fromkeys(("auroc", "auprc", "fpr95"), math.nan)
    is_strange = np.arange(len(measure)) >= len(familiar)
    false_alarms, recall, _ = metrics.roc_curve(is_strange, measure, drop_intermediate=False)
    return {
        "auroc": float(metrics.auc(false_alarms, recall)),
        "auprc": float(metrics.average_precision_score(is_strange, measure)),
        "fpr95": float(false_alarms[np.argmax(recall >= _RECALL)]),
    }


def best_temperature(logits: Logits, labels: np.ndarray) -> float:
    """The divisor of the logits that gives the least NLL (Guo et al., 2017), within its bounds.

    `labels` are class ids; or rows of yes and no, for a sigmoid on each logit.
    """
    parts = min(logits.size // _VALUES_AT_ONCE + 1, len(logits))
    pairs = list(zip(np.array_split(logits, parts), np.array_split(labels, parts), strict=True))

    def nll(log_temperature: float) -> float:
        return sum(_nll(x.astype(np.float64) / math.exp(log_temperature), y) for x, y in pairs)

    from scipy import optimize  # Slow to import, and only needed here.

    return math.exp(optimize.minimize_scalar(nll, bounds=np.log(TEMPERATURES)).x)


def _nll(logits: Logits, labels: np.ndarray) -> float:
    if labels.ndim == 2:
        return -special.log_expit(np.where(labels, logits, -logits)).sum()
    return -special.log_softmax(logits, 1)[np.arange(len(labels)), labels].sum()
