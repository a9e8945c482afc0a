"""What the model's outputs mean for each type of label, and how they are scored."""

import abc
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from seedbed.metrics import Mean, Metric
from seedbed.metrics.binary import Roc, between_thresholds
from seedbed.metrics.classes import CalibrationError, ClassCounts
from seedbed.metrics.ranking import ScoredRows
from seedbed.scores import Scores
from seedbed.task.ensemble import mean_of_sigmoids, mean_of_softmaxes
from seedbed.tasks.ranking.features import Features
from seedbed.tasks.ranking.losses import BinaryCrossEntropy, RankingLoss, SoftmaxCrossEntropy
from seedbed.tasks.ranking.settings import RankingSettings

Predictions = Mapping[str, np.ndarray]

_SMALLEST_GAIN = 0.005
"""A loss that is not this share below that of the best constant is no better than it."""


class Objective(abc.ABC):
    """The part of the task that depends on the type of label."""

    outputs = 1
    """The width of the model's last layer."""
    loss_name = "label"
    error_name = "log_loss"
    """The score that `error` computes."""

    def __init__(self, config: RankingSettings, features: Features) -> None:
        self._config = config
        self._features = features

    def from_model(self, raw: Array) -> Array:
        """Turns the last layer's values into the task's outputs: logits, or the number."""
        return raw[:, 0]

    def loss(self, loss: RankingLoss, outputs: Array, labels: Array) -> Array:
        """Returns the loss of each row."""
        return loss(outputs, labels)

    @abc.abstractmethod
    def pooled(self, outputs: Array) -> Array:
        """Returns outputs that predict the mean of those along the first axis."""

    @abc.abstractmethod
    def predictions(self, outputs: Array) -> dict[str, Array]:
        """Returns what `predict` gives, and any `logits`, which do not round to 0 or 1."""

    @abc.abstractmethod
    def metrics(self, outputs: Array, labels: Array, weights: Array) -> dict[str, Metric]:
        """Returns the metric states of a batch, whose padding has the weight 0."""

    @abc.abstractmethod
    def scores(self, metrics: Mapping[str, Any]) -> Scores:
        """Computes the scores, with a `note` if the model has learned nothing."""

    @abc.abstractmethod
    def error(self, predictions: Predictions, labels: np.ndarray, weights: np.ndarray) -> float:
        """Computes the score `error_name` on the host."""

    def describe(self, prediction: Predictions) -> Scores:
        """Returns one row's prediction as plain data."""
        return {"score": prediction["score"].tolist()}

    def columns(self, predictions: Predictions) -> dict[str, np.ndarray]:
        """Returns the columns that `predict -o` writes."""
        return {"score": predictions["score"]}


class Probabilistic(Objective):
    """An objective whose outputs are logits."""

    @abc.abstractmethod
    def log_probabilities(self, predictions: Predictions) -> np.ndarray:
        """Returns a column for each class."""

    def error(self, predictions: Predictions, labels: np.ndarray, weights: np.ndarray) -> float:
        own = self.log_probabilities(predictions)[np.arange(len(labels)), labels.astype(np.int64)]
        return float(-np.average(own, weights=weights))

    def _note(self, log_loss: float, shares: np.ndarray) -> Scores:
        present = shares[shares > 0]
        return _against_a_constant("log_loss", log_loss, float(-present @ np.log(present)))


class Binary(Probabilistic):
    """Predicts the probability of the positive label."""

    loss_name = "click"

    def pooled(self, outputs: Array) -> Array:
        return mean_of_sigmoids(outputs)

    def predictions(self, outputs: Array) -> dict[str, Array]:
        return {"score": jax.nn.sigmoid(outputs), "logits": outputs}

    def metrics(self, outputs: Array, labels: Array, weights: Array) -> dict[str, Metric]:
        probabilities = jax.nn.sigmoid(outputs)
        thresholds = self._config.auc_thresholds
        ranks = between_thresholds(probabilities, thresholds) if thresholds else outputs
        auc: Metric = Roc.of(ranks, labels > 0, weights > 0)
        if self._features.weight:
            auc = ScoredRows.of(ranks, labels, weights, jnp.ones(len(labels), jnp.uint32))
        return {
            "auc": auc,
            "log_loss": Mean.of(BinaryCrossEntropy()(outputs, labels), weights),
            "accuracy": Mean.of((outputs > 0) == (labels > 0), weights),
            "ece": CalibrationError.of(probabilities, labels > 0, weights),
            "mean_score": Mean.of(probabilities, weights),
            "positive_rate": Mean.of(labels, weights),
        }

    def scores(self, metrics: Mapping[str, Any]) -> Scores:
        auc = metrics["auc"].compute()
        scores: Scores = {"auc": auc.auc() if self._features.weight else auc}
        scores |= _means(metrics, "log_loss", "accuracy", "ece", "mean_score", "positive_rate")
        rate = scores["positive_rate"]
        scores["calibration"] = scores["mean_score"] / rate if rate else math.nan
        if math.isnan(scores["auc"]):
            return scores | {"note": "the AUC is undefined, as all labels are the same"}
        return scores | self._note(scores["log_loss"], np.array([rate, 1 - rate]))

    def log_probabilities(self, predictions: Predictions) -> np.ndarray:
        logits = predictions["logits"].astype(np.float64)
        return special.log_expit(np.stack([-logits, logits], 1))


class MultiClass(Probabilistic):
    """Predicts a probability for each of several classes."""

    def __init__(self, config: RankingSettings, features: Features) -> None:
        super().__init__(config, features)
        self._names = features.as_schema().target.classes
        self.outputs = len(self._names)

    def from_model(self, raw: Array) -> Array:
        return raw

    def pooled(self, outputs: Array) -> Array:
        return mean_of_softmaxes(outputs)

    def predictions(self, outputs: Array) -> dict[str, Array]:
        return {"probabilities": jax.nn.softmax(outputs), "logits": outputs}

    def metrics(self, outputs: Array, labels: Array, weights: Array) -> dict[str, Metric]:
        ids = labels.astype(jnp.int32)
        is_right = outputs.argmax(1) == ids
        shares = weights.astype(jnp.float32) @ jax.nn.one_hot(ids, self.outputs)
        return {
            "accuracy": Mean.of(is_right, weights),
            "log_loss": Mean.of(SoftmaxCrossEntropy()(outputs, labels), weights),
            "ece": CalibrationError.of(jax.nn.softmax(outputs).max(1), is_right, weights),
            "shares": Mean(shares, shares.sum()),
            "per_class": ClassCounts.of(outputs, ids, weights > 0),
        }

    def scores(self, metrics: Mapping[str, Any]) -> Scores:
        scores = _means(metrics, "accuracy", "log_loss", "ece")
        scores["per_class"] = dict(zip(self._names, metrics["per_class"].compute(), strict=True))
        return scores | self._note(scores["log_loss"], metrics["shares"].compute())

    def log_probabilities(self, predictions: Predictions) -> np.ndarray:
        return special.log_softmax(predictions["logits"].astype(np.float64), 1)

    def describe(self, prediction: Predictions) -> Scores:
        probabilities = prediction["probabilities"]
        best = int(probabilities.argmax())
        return {
            "label": self._names[best],
            "class_id": best,
            "score": float(probabilities[best]),
            "probabilities": probabilities.tolist(),
        }

    def columns(self, predictions: Predictions) -> dict[str, np.ndarray]:
        probabilities = predictions["probabilities"]
        labels = np.array(self._names)[probabilities.argmax(1)]
        best = {"label": labels, "score": probabilities.max(1)}
        by_class = zip(self._names, probabilities.T, strict=True)
        return best | {f"score_{name}": column for name, column in by_class}


class Regression(Objective):
    """Predicts a number. The model and the loss work in its standard deviations from its mean."""

    error_name = "rmse"

    def from_model(self, raw: Array) -> Array:
        features = self._features
        return raw[:, 0].astype(jnp.float32) * features.label_deviation + features.label_mean

    def loss(self, loss: RankingLoss, outputs: Array, labels: Array) -> Array:
        return loss(self._standardised(outputs), self._standardised(labels))

    def pooled(self, outputs: Array) -> Array:
        return outputs.mean(0)

    def predictions(self, outputs: Array) -> dict[str, Array]:
        return {"score": outputs}

    def metrics(self, outputs: Array, labels: Array, weights: Array) -> dict[str, Metric]:
        # Squares in the label's own unit could overflow float32.
        errors = (outputs - labels) / self._features.label_deviation
        labels = self._standardised(labels)
        return {
            "squared_error": Mean.of(jnp.square(errors), weights),
            "absolute_error": Mean.of(jnp.abs(errors), weights),
            "label": Mean.of(labels, weights),
            "squared_label": Mean.of(jnp.square(labels), weights),
        }

    def scores(self, metrics: Mapping[str, Any]) -> Scores:
        means = _means(metrics, "squared_error", "absolute_error", "label", "squared_label")
        unit = self._features.label_deviation
        rmse = unit * math.sqrt(means["squared_error"])
        spread = unit * math.sqrt(max(means["squared_label"] - means["label"] ** 2, 0))
        scores = {"rmse": rmse, "mae": unit * means["absolute_error"]}
        return scores | _against_a_constant("rmse", rmse, spread)

    def error(self, predictions: Predictions, labels: np.ndarray, weights: np.ndarray) -> float:
        errors = predictions["score"].astype(np.float64) - labels
        return math.sqrt(np.average(np.square(errors), weights=weights))

    def _standardised(self, values: Array) -> Array:
        return (values - self._features.label_mean) / self._features.label_deviation


def objective_for(config: RankingSettings, features: Features) -> Objective:
    """Returns the objective that suits the features' label."""
    kinds: dict[str, Any] = {"binary": Binary, "classes": MultiClass, "number": Regression}
    return kinds[features.label_type](config, features)


def _means(metrics: Mapping[str, Any], *names: str) -> Scores:
    return {name: float(metrics[name].compute()) for name in names}


def _against_a_constant(name: str, score: float, of_a_constant: float) -> Scores:
    if score < (1 - _SMALLEST_GAIN) * of_a_constant:
        return {}
    return {"note": f"no better than a constant, whose {name} is {of_a_constant:.4f}"}
