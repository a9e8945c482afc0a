"""What a ranking model's step, reader and tables cost, and how it compares with boosted trees.

python benchmarks/ranking.py step      # 100,000 table rows against 10 million
python benchmarks/ranking.py reader    # 1 million rows of text against 10 million
python benchmarks/ranking.py quality ../shared/data    # quick_dcn and scikit-learn's boosted trees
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
LIST_SIZE = 8
STEPS = {
    "sgd": ("embeddings.optimizer=sgd",),
    "adagrad": ("embeddings.optimizer=adagrad",),
    "adam, with lists": (
        "embeddings.optimizer=adam",
        f"task.columns.lists={{C1: {{size: {LIST_SIZE}}}, C2: {{size: {LIST_SIZE}}}}}",
    ),
}
LABELS = {
    "titanic/table": "Survived",
    "criteo": "label",
    "adult/table": "column15",
    "movielens/ratings": "rating",
}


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
    for optimizer, overrides in STEPS.items():
        small, large = (stepper(n, *overrides) for n in (10**5, 10**7))
        times = [(small(), large()) for _ in range(55)][5:]
        few, many = (round(1000 * statistics.median(x), 1) for x in zip(*times, strict=True))
        ratio = round(statistics.median(b / a for a, b in times), 2)
        print(
            json.dumps({"optimizer": optimizer, "small_ms": few, "large_ms": many, "ratio": ratio})
        )


def write_logs(file: Path, rows: int, has_lists: bool) -> None:
    rng = np.random.default_rng(0)
    lines = [
        [str(rng.integers(2)), *map(str, rng.integers(-1, 999, 13))]
        + [f"{x:08x}" if x % 9 else "" for x in rng.integers(2**32, size=26)]
        for _ in range(10**4)
    ]
    if has_lists:
        for line in lines:
            values = rng.integers(2**32, size=rng.integers(1, LIST_SIZE + 1))
            line[-1] = "|".join(f"{x:08x}" for x in values)
    text = "".join("\t".join(line) + "\n" for line in lines)
    with file.open("w") as out:
        for _ in range(rows // len(lines)):
            out.write(text)


def read(file: Path, has_lists: bool) -> dict:
    started = time.perf_counter()
    overrides = ["data.holdout=0"]
    if has_lists:
        overrides.append("task.columns.lists={C26: {}}")
    experiment, splits = resolve("dlrm_criteo_small", overrides, file)
    source, opened = splits["train"], time.perf_counter()
    loader = Loader(source, fill_in_from_data(experiment, splits).task.build(), 0, BATCH)
    reading, cpu = time.perf_counter(), time.process_time()
    with loader.training(range(10**7 // BATCH)) as batches:
        count = sum(len(batch["label"]) for batch, _ in batches)
    return {
        "rows": len(source),
        "open_seconds": round(opened - started, 1),
        "rows_a_second": round(count / (time.perf_counter() - reading)),
        "rows_a_cpu_second": round(count / (time.process_time() - cpu)),
    }


def reader() -> None:
    for rows, has_lists in ((10**6, False), (10**6, True), (10**7, True)):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            write_logs(file := Path(folder, "day_0"), rows, has_lists)
            for cache in ("cold", "warm"):
                found = alone(read, file, has_lists)
                print(json.dumps({"lists": has_lists, "cache": cache} | found), flush=True)


def quick_dcn(data: Path, label: str) -> dict:
    started, cpu = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as out:
        run = seedbed.train("quick_dcn", f"task.columns.label={label}", data=data, out=out)
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu
        (scores,) = run.evaluate(split="test")
    name = "auc" if "auc" in scores else "rmse"
    times = {"seconds": round(seconds), "cpu_seconds": round(cpu_seconds)}
    return {name: round(scores[name], 4), "steps": run.step} | times


def boosted_trees(data: Path, label: str) -> dict:
    """scikit-learn's defaults, on all the training rows and on the columns that Seedbed reads.

    Its trees take 255 categories, so larger columns are target-encoded. A list becomes indicators.
    """
    # The other cases measure memory, to which these would add.
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.metrics import roc_auc_score, root_mean_squared_error
    from sklearn.model_selection import KFold
    from sklearn.preprocessing import OrdinalEncoder, TargetEncoder

    _, splits = resolve("quick_dcn", [f"task.columns.label={label}", "data.holdout=0"], data)
    schema, train, test = splits["train"].schema, splits["train"].sample(), splits["test"].sample()
    is_number = schema.target.type == "number"
    parts, categorical = [(train["numbers"], test["numbers"])], []
    for name, slots in schema.code_slots.items():
        ours, theirs = train["codes"][:, slots], test["codes"][:, slots]
        if name in schema.lists:
            values = np.unique(ours[ours != 0])
            parts.append(tuple((x[..., None] == values).any(1) for x in (ours, theirs)))
            continue
        if len(np.unique(ours)) < 255:
            encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
            categorical.append(sum(part[0].shape[1] for part in parts))
        else:
            folds = KFold(5, shuffle=True, random_state=0)
            encoder = TargetEncoder(target_type="continuous", cv=folds)
        parts.append((encoder.fit_transform(ours, train["label"]), encoder.transform(theirs)))
    inputs, test_inputs = map(np.hstack, zip(*parts, strict=True))
    kind = HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier
    trees = kind(categorical_features=categorical or None, random_state=0)
    trees.fit(inputs, train["label"])
    if is_number:
        return {
            "rmse": round(root_mean_squared_error(test["label"], trees.predict(test_inputs)), 4)
        }
    return {"auc": round(roc_auc_score(test["label"], trees.decision_function(test_inputs)), 4)}


def quality(data: Path) -> None:
    for name, label in LABELS.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder  # Converting and compiling count.
            found = {"table": name, "quick_dcn": alone(quick_dcn, data / name, label)}
            print(json.dumps(found | {"trees": boosted_trees(data / name, label)}), flush=True)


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
    parser.add_argument("case", choices=("step", "reader", "quality", "full"))
    parser.add_argument("data", type=Path, nargs="?")
    options = parser.parse_args()
    if options.case in ("step", "reader"):
        {"step": step, "reader": reader}[options.case]()
    else:
        {"quality": quality, "full": full}[options.case](options.data)
