"""Imports real configs at full size, which is too slow for the tests.

python benchmarks/imports.py check ../shared    # `seedbed check` on each that Seedbed has
python benchmarks/imports.py train ../shared    # two steps and an evaluation of both seeds
python benchmarks/imports.py baselines ../uncertainty-baselines    # each config of a checkout
"""

import argparse
import csv
import json
import re
import tempfile
import time
from pathlib import Path

import seedbed
from seedbed.errors import SeedbedError

MODELS = "(CSP)?Darknet|ResNet(-RS|3D)?$|ViT|Reformer|RetinaNet|Mask R-CNN|YOLO|DLRM|DCN"


def check(shared: Path, models: str) -> None:
    with (shared / "configs" / "index.tsv").open() as index:
        rows = [row for row in csv.DictReader(index, delimiter="\t") if row["expect"] == "runs"]
    for row in rows:
        if re.match(models, row["model"]):
            started = time.perf_counter()
            report = seedbed.check(shared / "configs" / row["file"], base=row["base"] or None)
            seconds = round(time.perf_counter() - started)
            found = {"file": row["file"], "parameters": report.parameters, "seconds": seconds}
            print(json.dumps(found), flush=True)


def train(shared: Path) -> None:
    data = shared / "reference" / "model_garden" / "files" / "tfds_tfrecord"
    for seed in sorted((shared / "seeds").iterdir())[:2]:
        with tempfile.TemporaryDirectory() as out:
            sizes = ("train.batch_size=2", "eval.batch_size=2")
            run = seedbed.train(seed, *sizes, data=data, stop_at=2, out=out)
            counts = {scores["split"]: scores["examples"] for scores in run.evaluate()}
            print(json.dumps({"file": seed.name, "step": run.step, **counts}), flush=True)


def baselines(checkout: Path, compiles: bool) -> None:
    """Imports each ViT config of Uncertainty Baselines, and with `compiles` also checks it."""
    folder, imported = checkout / "baselines" / "jft" / "experiments", 0
    files = [x for x in sorted(folder.rglob("*.py")) if "def get_config" in x.read_text()]
    for file in files:
        found = {"file": str(file.relative_to(folder))}
        try:
            report = seedbed.import_config(file)
            found |= {"base": report.base, "points": len(report.to_tree()["sweep"])}
            experiment = report.experiment
        except SeedbedError as error:
            found["refused"] = str(error).replace(str(file), file.name)
        else:
            imported += 1
            if compiles:
                # Most of them count their length in epochs of data that is not here.
                found["parameters"] = seedbed.check(experiment, "train.steps=1").parameters
        print(json.dumps(found), flush=True)
    print(json.dumps({"configs": len(files), "imported": imported}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=("check", "train", "baselines"))
    parser.add_argument("shared", type=Path, help="for baselines: a checkout of that project")
    parser.add_argument("--models", default=MODELS, help="for check: a pattern for them")
    parser.add_argument("--compile", action="store_true", help="for baselines: check them too")
    options = parser.parse_args()
    if options.case == "check":
        check(options.shared, options.models)
    elif options.case == "baselines":
        baselines(options.shared, options.compile)
    else:
        train(options.shared)
