"""Compares the methods for uncertainty on six classes of CIFAR-10. The other four are unfamiliar.

python benchmarks/uncertainty.py CIFAR OUT    # CIFAR holds train/CLASS/IMAGE and test/CLASS/IMAGE

OUT keeps the runs, so that the same command goes on where it stopped.
"""

import argparse
import json
import shutil
import statistics
import time
from pathlib import Path

import jax

import seedbed
from seedbed.inference.network import batch_shapes
from seedbed.seeding import key_data
from seedbed.training.flops import in_products

UNFAMILIAR = ("automobile", "deer", "dog", "ship")
COMMON = (
    *("task.backbone.width=16", "task.backbone.activation=relu", "task.loss.label_smoothing=0"),
    *("task.dropout=0.1", "task.backbone.stochastic_depth=0.1", "optimizer.weight_decay=5e-4"),
    "data.holdout=0.1",
    *("eval.every=null", "eval.batch_size=64", "checkpoint.best=null", "checkpoint.every=null"),
)
NOISE = "task.heteroscedastic={factors: 3, samples: 100, eval_samples: 1000}"
SNGP = (
    "task.gaussian_process={features: 256, feature_scale: 0.25, length_scale: 2}",
    "task.spectral_norm.bound=6",
)
TRAINED = {
    "Deterministic": (),
    "Heteroscedastic": (NOISE,),
    "SNGP": SNGP,
    "HetSNGP": (*SNGP, NOISE),
    "BatchEnsemble": ("task.batch_ensemble.members=3",),
}
MEMBERS, DROPOUT_SAMPLES = 3, 10
OWN_MEASURES = ("gp_variance", "disagreement")


def divide(cifar: Path, out: Path) -> None:
    """Copies the familiar classes, and the test images of the others."""
    if not (out / "unfamiliar").exists():
        without_others = shutil.ignore_patterns(*UNFAMILIAR)
        shutil.copytree(cifar, out / "familiar", ignore=without_others, dirs_exist_ok=True)
        for name in UNFAMILIAR:
            shutil.copytree(cifar / "test" / name, out / "unfamiliar" / name)


def train(out: Path, method: str, seed: int, epochs: float) -> tuple[Path, float]:
    """Returns the run's folder, and the processor seconds that training took."""
    folder, record = out / f"{method}_{seed}", out / f"{method}_{seed}.json"
    if not record.exists():
        settings = (*COMMON, *TRAINED[method], f"seed={seed}", f"train.epochs={epochs}")
        start = time.process_time()
        seedbed.train("quick_resnet", *settings, data=out / "familiar", out=folder)
        record.write_text(json.dumps(time.process_time() - start))
    return folder, json.loads(record.read_text())


def models(out: Path, seed: int, epochs: float):
    """Yields each method's model and training time. Ensembles of adjacent seeds share members."""
    plain = [train(out, "Deterministic", seed + number, epochs) for number in range(MEMBERS)]
    (first, seconds), *others = plain
    yield "Deterministic", seedbed.load(first), seconds
    yield "Temperature scaling", seedbed.load(first).calibrated(), seconds
    yield "MC dropout", seedbed.load(first, f"task.dropout_samples={DROPOUT_SAMPLES}"), seconds
    for method in list(TRAINED)[1:]:
        folder, seconds = train(out, method, seed, epochs)
        yield method, seedbed.load(folder), seconds
    ensemble = seedbed.load(first, ensemble=[folder for folder, _ in others])
    yield "Deep ensemble", ensemble, sum(seconds for _, seconds in plain)


def measure(run: seedbed.Run, out: Path) -> dict:
    (scores,) = run.evaluate(split="test", ood=out / "unfamiliar")
    network, size = run.predictor.network, run.config.eval_batch_size
    batch = batch_shapes(network.task, size, training=False)
    traced = jax.make_jaxpr(network.predictions)(run.predictor.weights, batch, key_data(0, ""))
    own = [scores["ood"][name]["auroc"] for name in OWN_MEASURES if name in scores["ood"]]
    return {
        **{name: scores[name] for name in ("top1", "nll", "ece", "ood_auroc")},
        "own_auroc": own[0] if own else None,
        "flops": in_products(traced.jaxpr) / size,
        "parameters": sum(x.size for x in network.blueprint.param_shapes.values()),
    }


def print_table(rows: list[dict]) -> None:
    """Scores are means with standard deviations. The time is a median, as one seed compiles."""
    for method in dict.fromkeys(row["method"] for row in rows):
        own = [row for row in rows if row["method"] == method]
        cells = [method]
        for name in ("top1", "nll", "ece", "ood_auroc", "own_auroc"):
            x = [row[name] for row in own]
            cells.append(
                "" if None in x else f"{statistics.mean(x):.3f} ± {statistics.stdev(x):.3f}"
            )
        cells.append(f"{statistics.median(row['seconds'] for row in own):.0f}")
        cells += [f"{own[0]['flops'] / 1e6:.1f}", f"{own[0]['parameters']:,}"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cifar", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=float, default=6)
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 100), metavar="N")
    options, results = parser.parse_args(), []
    divide(options.cifar, options.out)
    for method in TRAINED:  # Seeds of one method follow each other, to share their compiled code.
        for seed in range(options.seeds + (MEMBERS - 1 if method == "Deterministic" else 0)):
            train(options.out, method, seed, options.epochs)
    for seed in range(options.seeds):
        for method, run, seconds in models(options.out, seed, options.epochs):
            row = {"method": method, "seed": seed, "seconds": seconds}
            results.append(row | measure(run, options.out))
            print(json.dumps(results[-1]), flush=True)
    print_table(results)
