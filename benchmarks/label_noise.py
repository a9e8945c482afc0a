"""Compares the plain and the heteroscedastic head on CIFAR-10 with class-dependent label noise.

python benchmarks/label_noise.py CIFAR    # CIFAR holds train/CLASS/IMAGE and test/CLASS/IMAGE
"""

import argparse
import csv
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np

import seedbed

MISTAKEN_FOR = {
    "truck": "automobile",
    "bird": "airplane",
    "deer": "horse",
    "cat": "dog",
    "dog": "cat",
}
RECIPES = {"plain": "quick_vit", "heteroscedastic": "quick_heteroscedastic"}
SCORES = ("top1", "nll", "ece")


def write_noisy_list(images: Path, rate: float, rng: np.random.Generator, target: Path) -> Path:
    with target.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file", "label"])
        for image in sorted(images.resolve().glob("*/*.jpg")):
            label = image.parent.name
            rows.writerow([image, MISTAKEN_FOR.get(label, label) if rng.random() < rate else label])
    return target


def measure(cifar: Path, rate: float, seed: int, scratch: Path) -> list[dict]:
    """Both heads get the same labels, batches and initial backbone."""
    rng, rows = np.random.default_rng(seed), []
    train = write_noisy_list(cifar / "train", rate, rng, scratch / "noisy_train.csv")
    tests = {
        "clean": cifar / "test",
        "noisy": write_noisy_list(cifar / "test", rate, rng, scratch / "noisy_test.csv"),
    }
    for head, recipe in RECIPES.items():
        run = seedbed.train(
            recipe, f"seed={seed}", "data.holdout=0", data=train, out=scratch / head
        )
        for labels, data in tests.items():
            (scores,) = run.evaluate(data)
            found = {name: scores[name] for name in SCORES}
            rows.append({"seed": seed, "head": head, "test_labels": labels, **found})
            print(json.dumps(rows[-1]), flush=True)
    return rows


def print_table(rows: list[dict]) -> None:
    """The mean over the seeds, and their standard deviation."""
    for labels in ("clean", "noisy"):
        for head in RECIPES:
            own = [row for row in rows if (row["test_labels"], row["head"]) == (labels, head)]
            columns = ([row[name] for row in own] for name in SCORES)
            cells = (f"{statistics.mean(x):.3f} ± {statistics.stdev(x):.3f}" for x in columns)
            print(f"| {labels} | {head} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cifar", type=Path)
    parser.add_argument("--rate", type=float, default=0.4, help="of mistakes in five classes")
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 100), metavar="N")
    options, results = parser.parse_args(), []
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            results += measure(options.cifar, options.rate, seed, Path(scratch))
    print_table(results)
