"""Imports real configs at full size, which is too slow for the tests.

python benchmarks/imports.py check ../shared    # `seedbed check` on each that Seedbed has
python benchmarks/imports.py train ../shared    # two steps and an evaluation of both seeds
"""

import argparse
import csv
import json
import re
import tempfile
import time
from pathlib import Path

import seedbed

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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=("check", "train"))
    parser.add_argument("shared", type=Path)
    parser.add_argument("--models", default=MODELS, help="for check: a pattern for them")
    options = parser.parse_args()
    if options.case == "check":
        check(options.shared, options.models)
    else:
        train(options.shared)
