"""Measures the coverage of conformal sets over random splits of one set of labelled images.

python benchmarks/conformal.py RUN IMAGES    # IMAGES holds CLASS/IMAGE, none of them trained on
"""

import argparse
import math
from pathlib import Path

import numpy as np
from scipy import special

import seedbed
from seedbed.metrics.conformal import ConformalThreshold, true_log_probability
from seedbed.metrics.uncertainty import best_temperature

SPLITS = 1000
HELD_OUT = 499


def one_split(
    logits: np.ndarray, labels: np.ndarray, coverage: float, calibrate: bool, seed: int
) -> tuple[float, float]:
    """Returns the coverage and the mean size of the sets, on the examples that are not fitted."""
    fitted, new = np.split(np.random.default_rng(seed).permutation(len(labels)), [HELD_OUT])
    temperature = best_temperature(logits[fitted], labels[fitted]) if calibrate else 1
    log_probabilities = special.log_softmax(logits / temperature, 1)
    values = true_log_probability(log_probabilities, labels)
    threshold = ConformalThreshold(values[fitted], coverage).value
    return (values[new] >= threshold).mean(), (log_probabilities[new] >= threshold).sum(1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("images")
    arguments = parser.parse_args()
    run = seedbed.load(arguments.run)
    results = run.predict(arguments.images)
    logits = np.log([each["probabilities"] for each in results])
    labels = np.array([run.labels.index(Path(each["file"]).parent.name) for each in results])
    print(f"top1 {(logits.argmax(1) == labels).mean():.3f} on {len(labels):,} images")
    for coverage, calibrate in ((0.8, False), (0.9, False), (0.9, True), (0.99, False)):
        rows = [one_split(logits, labels, coverage, calibrate, seed) for seed in range(SPLITS)]
        (mean, size), spread = np.mean(rows, 0), np.std(rows, 0)[0]
        print(
            f"target {coverage}, calibrate {calibrate}: coverage {mean:.4f} ± "
            f"{spread / math.sqrt(SPLITS):.4f}, spread {spread:.4f}, set size {size:.2f}"
        )


if __name__ == "__main__":
    main()
