"""Measures what long and large runs depend on.

python benchmarks/scaling.py sharding    # ResNet-50's bytes on each of four simulated devices
python benchmarks/scaling.py memory      # resident memory over 10,000 steps of digits
python benchmarks/scaling.py saving      # what a save a minute costs ResNet-50
python benchmarks/scaling.py dispatch    # digits at 1 and at 16 steps a dispatch
"""

import argparse
import collections
import contextlib
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path

import jax
import psutil

import seedbed
from seedbed.checkpoints import open_store
from seedbed.devices.mesh import Layout
from seedbed.resolve import load_config
from seedbed.training.loop import StepReport
from seedbed.training.step import Learner


def sharding(folder: Path) -> dict:
    """Adds up the buffers that each device really holds."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    megabytes = {}
    for mesh in ("{}", "{fully_sharded: true}", "{model: 2, fully_sharded: true}", "{model: 4}"):
        experiment = load_config("resnet50_imagenet", [f"mesh={mesh}"])
        state = Learner(experiment, Layout(experiment.mesh)).initial_state(0)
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


def main() -> None:
    cases = {case.__name__: case for case in (sharding, memory, saving, dispatch)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=cases)
    name = parser.parse_args().case
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps({"name": name, **cases[name](Path(folder))}))


if __name__ == "__main__":
    main()
