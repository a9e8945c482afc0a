"""Compares a classifier's probabilities with the shares in which people chose each class."""

import numpy as np
from jaxtyping import Float

ByClass = Float[np.ndarray, "examples classes"]


def soft_label_scores(
    log_probabilities: ByClass, shares: ByClass
) -> dict[str, Float[np.ndarray, " examples"]]:
    """Returns each example's scores.

    The last three are chances that two draws differ: both from the people, both from the model,
    and the generalised energy distance between the two (Monteiro et al., 2020).
    """
    probabilities = np.exp(log_probabilities)
    at_top = shares[np.arange(len(shares)), log_probabilities.argmax(1)]
    label_diversity = 1 - np.square(shares).sum(1)
    sample_diversity = 1 - np.square(probabilities).sum(1)
    across = 1 - (shares * probabilities).sum(1)
    return {
        "top1": at_top,
        "top1_any": (at_top > 0).astype(float),
        "nll": -(shares * np.where(shares > 0, log_probabilities, 0)).sum(1),
        "label_diversity": label_diversity,
        "sample_diversity": sample_diversity,
        "ged": 2 * across - label_diversity - sample_diversity,
    }
