"""Logistic regression on frozen embeddings, on the host."""

import numpy as np
from jaxtyping import Float, Int
from scipy import special

# These are the limits of scikit-learn's solver, as Uncertainty Baselines calls it.
_SOLVER = {"maxiter": 150, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}
_LEAST_DEVIATION = 1e-5


class LinearProbe:
    """Minimises the summed cross-entropy plus `l2` / 2 times the squared weights.

    The features are standardised first, and the biases have no penalty.
    """

    def __init__(
        self,
        embeddings: Float[np.ndarray, "examples features"],
        labels: Int[np.ndarray, " examples"],
        classes: int,
        l2: float,
    ) -> None:
        from scipy import optimize  # It is slow to import, and only needed here.

        self._mean = embeddings.mean(0, np.float64)
        self._deviation = embeddings.std(0, np.float64) + _LEAST_DEVIATION
        x, rows = self._standardised(embeddings), np.arange(len(labels))
        if classes == 2:
            l2 *= 2  # Binary regression has one vector, which a softmax splits between two.

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = flat.reshape(-1, classes)
            kernel, bias = parameters[:-1], parameters[-1]
            log_probabilities = special.log_softmax(x @ kernel + bias, 1)
            loss = l2 / 2 * np.square(kernel).sum() - log_probabilities[rows, labels].sum()
            errors = np.exp(log_probabilities)
            errors[rows, labels] -= 1
            gradient = np.vstack([x.T @ errors + l2 * kernel, errors.sum(0)])
            return loss / len(x), gradient.ravel() / len(x)

        start = np.zeros((x.shape[1] + 1) * classes)
        fitted = optimize.minimize(
            loss_and_gradient, start, method="L-BFGS-B", jac=True, options=_SOLVER
        )
        self._parameters = fitted.x.reshape(-1, classes)

    def log_probabilities(
        self, embeddings: Float[np.ndarray, "examples features"]
    ) -> Float[np.ndarray, "examples classes"]:
        """Classifies other embeddings."""
        kernel, bias = self._parameters[:-1], self._parameters[-1]
        return special.log_softmax(self._standardised(embeddings) @ kernel + bias, 1)

    def _standardised(self, embeddings: np.ndarray) -> np.ndarray:
        return (embeddings - self._mean) / self._deviation
