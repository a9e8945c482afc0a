"""What a click model's step, reader and tables cost.

python benchmarks/ranking.py step      # 100,000 table rows against 10 million
python benchmarks/ranking.py reader    # 1 million rows of text against 10 million
python benchmarks/ranking.py full ../shared/data/criteo    # 6 GB of tables: train, save, resume
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import seedbed
from seedbed.data.loader import Loader, mark_rows
from seedbed.devices import runtime
from seedbed.devices.mesh import Layout
from seedbed.resolve.experiment import load_config, resolve
from seedbed.seeding import key_data
from seedbed.training.dispatch import CompiledStep
from seedbed.training.job import fill_in_from_data
from seedbed.training.step import StepInputs, TrainStep

BATCH = 4096


def stepper(rows: int, *overrides: str):
    sizes = (f"task.table_rows={[rows // 26] * 26}", f"train.batch_size={BATCH}")
    experiment = load_config("dlrm_criteo_small", [*sizes, *overrides])
    train_step, rng = TrainStep(experiment, Layout(experiment.mesh)), np.random.default_rng(0)
    state, step = train_step.initial_state(0), CompiledStep(train_step)

    def seconds() -> float:
        nonlocal state
        batch = train_step.task.fake_batch(rng, BATCH)  # Uniform ids: the fewest cache hits.
        batch = mark_rows(batch, np.arange(BATCH), np.ones(BATCH, bool))
        started = time.perf_counter()
        state, _ = step(state, [batch], key_data(0, ""), [StepInputs(0, 1e-3, embedding_rate=0.1)])
        return time.perf_counter() - started

    return seconds


def step() -> None:
    runtime.configure()
    for optimizer in ("sgd", "adagrad"):
        small, large = (stepper(n, f"embeddings.optimizer={optimizer}") for n in (10**5, 10**7))
        times = [(small(), large()) for _ in range(55)][5:]
        few, many = (round(1000 * statistics.median(x), 1) for x in zip(*times, strict=True))
        ratio = round(statistics.median(b / a for a, b in times), 2)
        print(
            json.dumps({"optimizer": optimizer, "small_ms": few, "large_ms": many, "ratio": ratio})
        )


def write_logs(file: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    lines = [
        [str(rng.integers(2)), *map(str, rng.integers(-1, 999, 13))]
        + [f"{x:08x}" if x % 9 else "" for x in rng.integers(2**32, size=26)]
        for _ in range(10**4)
    ]
    text = "".join("\t".join(line) + "\n" for line in lines)
    with file.open("w") as out:
        for _ in range(rows // len(lines)):
            out.write(text)


def read(file: Path) -> dict:
    started = time.perf_counter()
    experiment, splits = resolve("dlrm_criteo_small", ["data.holdout=0"], file)
    source, opened = splits["train"], time.perf_counter()
    loader = Loader(source, fill_in_from_data(experiment, splits).task.build(), 0, BATCH)
    reading = time.perf_counter()
    with loader.training(range(10**7 // BATCH)) as batches:
        count = sum(len(batch["label"]) for batch, _ in batches)
    rate = round(count / (time.perf_counter() - reading))
    return {"rows": len(source), "open_seconds": round(opened - started, 1), "rows_a_second": rate}


def reader() -> None:
    for rows in (10**6, 10**7):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            write_logs(file := Path(folder, "day_0"), rows)
            for cache in ("cold", "warm"):
                print(json.dumps({"cache": cache} | alone(read, file)), flush=True)


def train(data: Path, out: str, stop_at: int) -> dict:
    started = time.perf_counter()
    run = seedbed.train("dlrm_criteo_small", "train.steps=20", data=data, out=out, stop_at=stop_at)
    return {"step": run.step, "seconds": round(time.perf_counter() - started)}


def full(data: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        for stop_at in (10, 20):
            print(json.dumps(alone(train, data, out, stop_at)), flush=True)


def alone(function, *arguments) -> dict:
    """In a new process, with its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(with_peak, function, *arguments).result()


def with_peak(function, *arguments) -> dict:
    found = function(*arguments)
    return found | {"peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=("step", "reader", "full"))
    parser.add_argument("data", type=Path, nargs="?")
    options = parser.parse_args()
    {"step": step, "reader": reader, "full": lambda: full(options.data)}[options.case]()
