"""Measures what long and large runs depend on.

python benchmarks/scaling.py sharding    # ResNet-50's bytes on each of four simulated devices
python benchmarks/scaling.py memory      # resident memory over 10,000 steps of digits
python benchmarks/scaling.py saving      # what a save a minute costs ResNet-50
python benchmarks/scaling.py dispatch    # digits at 1 and at 16 steps a dispatch
python benchmarks/scaling.py records     # opening 20,000 and 200,000 TFRecords
"""

import argparse
import collections
import contextlib
import itertools
import json
import os
import statistics
import struct
import tempfile
import time
import tracemalloc
from pathlib import Path

import jax
import psutil

import seedbed
from seedbed.checkpoints import open_store
from seedbed.data.records.image_records import ImageRecords
from seedbed.devices.mesh import Layout
from seedbed.protos import checksum
from seedbed.resolve.experiment import load_config
from seedbed.training.loop import StepReport
from seedbed.training.step import TrainStep


def sharding(folder: Path) -> dict:
    """Adds up the buffers that each device really holds."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    megabytes = {}
    for mesh in ("{}", "{fully_sharded: true}", "{model: 2, fully_sharded: true}", "{model: 4}"):
        experiment = load_config("resnet50_imagenet", [f"mesh={mesh}"])
        state = TrainStep(experiment, Layout(experiment.mesh)).initial_state(0)
        held: collections.Counter = collections.Counter()
        for array in jax.tree.leaves((state.params, state.optimizer)):
            for shard in array.addressable_shards:
                held[shard.device] += shard.data.on_device_size_in_bytes()
        megabytes[mesh] = round(max(held.values()) / 1e6, 1)
    return {"megabytes on the fullest device": megabytes}


def memory(folder: Path) -> dict:
    process, resident = psutil.Process(), {}

    def sample(report: StepReport) -> None:
        if report.step % 1000 == 0:
            resident[report.step] = round(process.memory_info().rss / 1e6, 1)

    settings = ("train.steps=10000", "eval.every=250", "checkpoint.every=250", "ema.decay=0.99")
    seedbed.train("digits", *settings, out=folder, on_step=sample)
    return {"resident megabytes by step": resident}


def saving(folder: Path, minutes: int = 8) -> dict:
    """A shared machine drifts by more than a save costs, so each save is held against the steps
    just before and after it. The window covers the stall and the background writing."""
    ended, window = [], 8

    def note(report: StepReport) -> None:
        ended.append(time.perf_counter())
        if ended[-1] - ended[0] > 60 * minutes + 30:
            raise KeyboardInterrupt

    shape = ("train.batch_size=8", "task.image.size=128", "schedule.learning_rate=0.01")
    settings = (*shape, "checkpoint.every_minutes=1", "checkpoint.keep_last=99", "log.every=99999")
    with contextlib.suppress(KeyboardInterrupt):
        seedbed.train("resnet50_imagenet", *settings, out=folder, fake_data=True, on_step=note)
    seconds, costs = [b - a for a, b in itertools.pairwise(ended)], []
    for step in open_store(folder / "checkpoints").steps():
        first = step - 1
        around = seconds[first - 2 * window : first] + seconds[first + window : first + 3 * window]
        costs.append(sum(seconds[first : first + window]) - window * statistics.fmean(around))
    return {
        "seconds a step": round(statistics.median(seconds), 3),
        "seconds that each save adds": [round(cost, 2) for cost in costs],
        "share of a minute": round(statistics.fmean(costs) / 60, 4),
    }


def dispatch(folder: Path) -> dict:
    speeds = collections.defaultdict(list)
    for turn, count in enumerate([1, 16] * 5):
        settings = ("train.steps=800", "log.every=160", "eval.sets={}", "checkpoint.every=null")
        run = seedbed.train(
            "digits", *settings, f"train.steps_per_dispatch={count}", out=folder / str(turn)
        )
        speeds[count].append(statistics.median(x["examples_per_second"] for x in run.metrics[1:]))
    ratios = sorted(round(many / one, 2) for one, many in zip(*speeds.values(), strict=True))
    return {"examples a second at 1": statistics.median(speeds[1]), "speed of 16 over 1": ratios}


def records(folder: Path) -> dict:
    os.environ["XDG_CACHE_HOME"] = str(folder)
    # A tf.Example with 100 bytes under `i`, and the label 1 under `l`.
    image = b"\n\x6d\n\x01i\x12\x68\n\x66\n\x64" + bytes(100)
    payload = b"\n\x7b" + image + b"\n\x0a\n\x01l\x12\x05\x1a\x03\n\x01\x01"
    parts = (struct.pack("<Q", len(payload)), payload)
    record = b"".join(part + struct.pack("<I", checksum(part)) for part in parts)
    first, again = collections.defaultdict(list), collections.defaultdict(list)
    for turn, count in enumerate([20_000, 200_000] * 15):
        (file := folder / str(turn)).write_bytes(record * count)
        config = ImageRecords(files=[str(file)], image_key="i", label_key="l")
        for seconds in (first, again):
            started = time.perf_counter()
            assert set(config.open().labels) == {"1"}
            seconds[count].append(time.perf_counter() - started)
    tracemalloc.start()
    source = config.open()
    return {
        "seconds at first": {n: round(statistics.median(x), 3) for n, x in first.items()},
        "seconds with the index": {n: round(statistics.median(x), 3) for n, x in again.items()},
        "bytes held a record": round(tracemalloc.get_traced_memory()[0] / len(source), 1),
    }


def main() -> None:
    cases = {case.__name__: case for case in (sharding, memory, saving, dispatch, records)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=cases)
    name = parser.parse_args().case
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps({"name": name, **cases[name](Path(folder))}))


if __name__ == "__main__":
    main()
