"""Writes reference/protocol.json: python make_protocol_reference.py UNCERTAINTY_BASELINES_CHECKOUT

It needs TensorFlow, JAX, scikit-learn and MAPIE. Upstream's functions are taken from their files
one by one, since those import packages that no longer install.
"""

import ast
import json
import sys
import typing
from pathlib import Path

import jax
import mapie
import numpy as np
import tensorflow as tf
from mapie.classification import SplitConformalClassifier
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin


def upstream(file, *names):
    tree = ast.parse(Path(sys.argv[1], "baselines/jft", file).read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", None) in names]
    scope = {"jax": jax, "jnp": jax.numpy, "np": np, "tf": tf, "Tuple": typing.Tuple}  # noqa: UP006
    exec(compile(tree, file, "exec"), scope)
    return [scope[name] for name in names]


class Softmax(ClassifierMixin, BaseEstimator):
    def fit(self, logits, labels):
        self.classes_ = np.arange(logits.shape[1])
        self.n_features_in_ = logits.shape[1]
        return self

    def predict_proba(self, logits):
        return special.softmax(logits, 1)

    def predict(self, logits):
        return logits.argmax(1)


def mahalanobis(rng):
    fit, distance = upstream("ood_utils.py", "compute_mean_and_cov", "compute_mahalanobis_distance")
    labels = rng.integers(3, size=40)
    train = (rng.normal(size=(40, 4)) + 2 * rng.normal(size=(3, 4))[labels]).round(2)
    test = (3 * rng.normal(size=(8, 4))).round(2)
    nearest = distance(test, *fit(train, labels, np.arange(3))).min(1)
    overall = distance(test, *fit(train, 0 * labels, np.arange(1)))[:, 0]
    given = {"train": train, "labels": labels, "test": test}
    return given | {"mahalanobis": nearest, "relative_mahalanobis": nearest - overall}


def energy_distance(rng):
    (compute,) = upstream("data_uncertainty_utils.py", "generalized_energy_distance")
    shares, logits = rng.multinomial(10, [0.25] * 4, 6) / 10, rng.normal(size=(6, 4)).round(2)
    found = compute(np.float32(shares), np.float32(special.softmax(logits, 1)), 4)
    names = ("label_diversity", "sample_diversity", "ged")
    return {"shares": shares, "logits": logits} | dict(zip(names, found, strict=True))


def leave_self_out(rng):
    (select,) = upstream("fewshot_utils.py", "select_best_l2_reg")
    accuracies = rng.random((6, 7)).round(4)  # Upstream's order of ties depends on the processor.
    results = {
        name: {(1, l2): {"test_prec@1": x} for l2, x in enumerate(row)}
        for name, row in enumerate(accuracies)
    }
    best = select(results, [1], range(7), "leave-self-out")
    return {"accuracies": accuracies, "best": [best[name, 1] for name in results]}


def conformal(rng):
    logits = (2 * rng.normal(size=(90, 4))).round(2)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    levels = [0.5, 0.8, 0.9, 0.95]
    model = SplitConformalClassifier(Softmax().fit(logits, labels), levels, "lac", prefit=True)
    _, sets = model.conformalize(logits[:57], labels[:57]).predict_set(logits[57:])
    return {"logits": logits, "labels": labels[:57], "levels": levels, "sets": sets.T.astype(int)}


if __name__ == "__main__":
    source = f"google/uncertainty-baselines (baselines/jft), and MAPIE {mapie.__version__}"
    cases = {"source": source}
    for make in (mahalanobis, energy_distance, leave_self_out, conformal):
        made = make(np.random.default_rng(0))
        cases[make.__name__] = {name: np.asarray(x).tolist() for name, x in made.items()}
    (Path(__file__).parent / "reference" / "protocol.json").write_text(json.dumps(cases) + "\n")
