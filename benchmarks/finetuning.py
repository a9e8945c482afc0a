"""Measures the time to accuracy of the fine-tuning recipes, beside timm and torchvision.

    python benchmarks/finetuning.py RECIPE DATA [key=value ...] [--out RUN]

Seedbed trains first, with an empty compilation cache. The peer then gets the same starting weights,
splits, image size and number of steps. Each time runs from the start of the process, so it includes
imports, compiling and the evaluations so far. DATA must hold image files. With --out, the run is
kept, and a second call repeats only the peer.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from run import HERE, python_of

import seedbed
from seedbed.data import Source
from seedbed.runs.run import Run

PEERS = {"finetune": ("timm", "top1"), "finetune_detector": ("torchvision", "ap")}


def train_with_seedbed(options: argparse.Namespace, out: Path, scratch: Path) -> float:
    """Trains unless that has been done, and returns the time at which the command started."""
    started = out.with_name(f"{out.name}.started")
    if not started.exists():
        command = [sys.executable, "-m", "seedbed", "train", options.recipe, *options.overrides]
        empty_cache = {"JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled")}
        now = time.time()
        subprocess.run(
            [*command, "--data", options.data, "--out", out],
            env=os.environ | empty_cache,
            stdout=sys.stderr,
            check=True,
        )
        started.write_text(str(now))
    return float(started.read_text())


def examples_of(source: Source, labels: list[str]) -> list[dict]:
    """Lists each image's file with its class, or with its boxes as (x0, y0, x1, y1)."""
    examples = []
    for index in range(len(source)):
        record = source.read(index)
        if objects := record.get("objects"):
            names = [labels.index(category.name) for category in objects.categories]
            target = {"boxes": objects.boxes[:, [1, 0, 3, 2]].tolist(), "labels": names}
        else:
            target = {"label": labels.index(record["label"])}
        examples.append({"file": source.file(index), **target})
    return examples


def job_for(run: Run, evaluations: list[int]) -> dict:
    """Returns what the peer needs to repeat the run."""
    config, labels = run.config, list(run.labels)
    task, splits = config.task, config.splits()
    job = {
        name: examples_of(splits[name], labels) if name in config.data.split_names else []
        for name in ("train", "validation", "test")
    }
    job |= {
        "weights": config.init.weights.removeprefix("hf:timm/"),
        "classes": len(labels),
        "size": task.image.size,
        "steps": run.step,
        "batch_size": config.train.batch_size,
        "evaluations": evaluations,
        "learning_rate": config.schedule.learning_rate,
        "weight_decay": config.optimizer.weight_decay,
        "layer_decay": config.optimizer.layer_decay,
    }
    if task.type_name() == "retinanet":
        job |= {"width": task.head.width, "depth": task.head.depth, "jitter": task.augment.scale}
        job |= {"anchor_size": task.anchors.size, "scales": task.anchors.scales}
        job["backbone_scale"] = config.optimizer.rate_scales[0].scale
    return job


def print_curve(name: str, rows: list[dict], started: float, test: float | None) -> None:
    points = ", ".join(f"{row['score']:.3f} at {row['time'] - started:.0f} s" for row in rows)
    print(f"| {name} | {points} | {'' if test is None else f'{test:.3f}'} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe", choices=PEERS)
    parser.add_argument("data")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--environments", type=Path, default=HERE.parent / ".venv-peers")
    options = parser.parse_args()
    peer, score = PEERS[options.recipe]
    python = python_of("pytorch", options.environments)

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        out = options.out or scratch / "run"
        started = train_with_seedbed(options, out, scratch)
        run = seedbed.load(out)
        rows = [x | {"score": x[score]} for x in run.metrics if x["split"] == "validation"]
        has_test = "test" in run.config.data.split_names
        print(f"| Trainer | Validation `{score}` | Test |\n|---|---|---|")
        test = run.evaluate(split="test")[0][score] if has_test else None
        print_curve("Seedbed", rows, started, test)

        job = scratch / "job.json"
        job.write_text(json.dumps(job_for(run, [row["step"] for row in rows])))
        started = time.time()
        printed = subprocess.check_output(
            [python, "-m", f"finetune.with_{peer}", job],
            cwd=HERE,
            env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"},
        )
    rows = [json.loads(line) for line in printed.splitlines()]
    test = rows.pop()["test"] if has_test else None
    print_curve(peer, rows, started, test)


if __name__ == "__main__":
    main()
