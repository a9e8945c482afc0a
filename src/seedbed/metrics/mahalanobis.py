"""How far an embedding lies from those of the training classes."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

Embeddings = Float[np.ndarray, "examples features"]

# Layer norm and dead units leave directions in which the variance is only rounding.
_LEAST_RELATIVE_VARIANCE = 1e-10


class ClassGaussians:
    """A Gaussian for each class, with one shared covariance, and one for all classes together.

    It is fitted in one pass over batches of embeddings and class ids, which it does not keep.
    """

    def __init__(self, batches: Iterable[tuple[Embeddings, np.ndarray]], classes: int) -> None:
        counts = np.zeros(classes)
        sums = products = np.zeros(())
        for embeddings, labels in batches:
            x = embeddings.astype(np.float64)
            if not sums.ndim:
                sums = np.zeros((classes, x.shape[1]))
            np.add.at(sums, labels, x)
            counts += np.bincount(labels, minlength=classes)
            products = products + x.T @ x
        self._by_class = _Gaussians(sums[counts > 0], counts[counts > 0], products)
        self._overall = _Gaussians(sums.sum(0, keepdims=True), counts.sum(keepdims=True), products)

    def measures(self, embeddings: Embeddings) -> dict[str, Float[np.ndarray, " examples"]]:
        """Returns the squared distance to the nearest class, and that less the overall one.

        These are the measures of Lee et al. (2018) and of Ren et al. (2021).
        """
        nearest = self._by_class.to_nearest(embeddings)
        relative = nearest - self._overall.to_nearest(embeddings)
        return {"mahalanobis": nearest, "relative_mahalanobis": relative}


class _Gaussians:
    def __init__(self, sums: np.ndarray, counts: np.ndarray, products: np.ndarray) -> None:
        means = sums / counts[:, None]
        variances, axes = np.linalg.eigh((products - sums.T @ means) / counts.sum())
        varies = variances > _LEAST_RELATIVE_VARIANCE * variances.max()
        self._whitening = axes[:, varies] / np.sqrt(variances[varies])
        self._means = means @ self._whitening

    def to_nearest(self, embeddings: np.ndarray) -> np.ndarray:
        x, means = embeddings @ self._whitening, self._means
        return np.square(x).sum(1) + (np.square(means).sum(1) - 2 * x @ means.T).min(1)
