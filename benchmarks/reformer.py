"""Measures the Reformer's memory, its speed by length, and its attention on the copy task.

python benchmarks/reformer.py seed GIN [key=value ...]    # two steps: time and peak memory
python benchmarks/reformer.py depth                       # activation memory, 2 to 12 layers
python benchmarks/reformer.py length                      # a step at 12,800 tokens over 1,280
python benchmarks/reformer.py copy [default|causal|full]  # accuracy on the copy task
"""

import argparse
import json
import resource
import statistics
import tempfile
import time

import numpy as np

import seedbed
from seedbed.data import Source, SourceConfig
from seedbed.devices import runtime
from seedbed.devices.mesh import Layout
from seedbed.resolve.experiment import load_config
from seedbed.seeding import generator, key_data
from seedbed.training.dispatch import CompiledStep
from seedbed.training.step import StepInputs, TrainStep

WORD, SYMBOLS = 63, 32


def report(**figures) -> None:
    print(json.dumps(figures), flush=True)


def seed(config: str, *overrides: str) -> None:
    times = []
    with tempfile.TemporaryDirectory() as out:
        run = seedbed.train(
            config,
            *overrides,
            "log.every=1",
            out=out,
            fake_data=True,
            stop_at=2,
            on_step=lambda _: times.append(time.perf_counter()),
        )
        losses = [row["loss"] for row in run.metrics]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    report(losses=losses, seconds=round(times[-1] - times[-2], 1), peak_gib=round(peak, 2))


def train_step_for(length: int, *overrides: str) -> TrainStep:
    """The ImageNet64 recipe at a quarter of its width, with buckets that follow the length."""
    narrow = ("width=256", "mlp_width=1024", "heads=2", "attention.0.buckets=null")
    settings = [f"task.model.{each}" for each in (*narrow, "positions={type: axial}")]
    settings += [f"task.tokens={{type: ids, length: {length}}}", "train.batch_size=1"]
    experiment = load_config("reformer_imagenet64", [*settings, *overrides])
    return TrainStep(experiment, Layout(experiment.mesh))


def depth() -> None:
    """The compiler's scratch memory for a third sequence in the batch, which is all activations."""
    for reversible in ("true", "false"):
        for layers in (2, 4, 8, 12):
            model = (f"task.model.depth={layers}", f"task.model.reversible={reversible}")
            learners = (train_step_for(12_288, *model, f"train.batch_size={n}") for n in (2, 3))
            two, three = (CompiledStep(x, will_run=False).memory()["scratch"] for x in learners)
            megabytes = {"a_sequence": round((three - two) / 1e6), "of_two": round(two / 1e6)}
            report(reversible=reversible, layers=layers, **megabytes)


def length() -> None:
    def timer(tokens: int):
        train_step = train_step_for(tokens)
        state, step = train_step.initial_state(0), CompiledStep(train_step)
        batch = {k: x[None] for k, x in train_step.task.fake_example(generator(0, "")).items()}
        batch |= {"id": np.zeros(1, np.uint32), "valid": np.ones(1, bool)}
        while True:
            started = time.perf_counter()
            state, _ = step(state, [batch], key_data(0, ""), [StepInputs(0, 1e-4)])
            yield time.perf_counter() - started

    short, long = timer(1280), timer(12_800)
    pairs = [(statistics.median(next(short) for _ in range(3)), next(long)) for _ in range(8)][1:]
    ratios = sorted(round(b / a, 1) for a, b in pairs)
    report(
        seconds=[round(statistics.median(x), 3) for x in zip(*pairs, strict=True)], ratios=ratios
    )


class Copies(SourceConfig):
    """Rows of the form 0 w 0 w, in which only the second w is scored."""

    split: str
    examples: int

    def open(self) -> Source:
        return _Copies(self)


class _Copies(Source):
    def __init__(self, config: Copies) -> None:
        self.config = config

    def __len__(self) -> int:
        return self.config.examples

    def read(self, index: int) -> dict:
        word = generator(0, self.config.split, index).integers(1, SYMBOLS, WORD)
        return {"tokens": np.r_[0, word, 0, word], "weights": np.arange(2 * WORD + 2) > WORD + 1}


def copy(*names: str) -> None:
    kinds = {
        "default": "{type: lsh, chunk: 16, rounds: 2}",
        "causal": "{type: lsh, chunk: 16, rounds: 2, causal: true}",
        "full": "full",
    }
    lsh = "task.model.attention.0"
    other_rules = {
        "default": {
            "causally, with 2 rounds": f"{lsh}.eval_rounds=2",
            "by Trax's rule": f"{lsh}.causal=false",
        },
        "causal": {"with 8 rounds": f"{lsh}.eval_rounds=8"},
    }
    settings = (
        f"task={{type: sequence, vocabulary: {SYMBOLS}}}",
        f"task.tokens={{type: ids, length: {2 * WORD + 2}}}",
        "task.model={type: reformer, width: 64, mlp_width: 64, depth: 1, heads: 2}",
        *("task.model.positions=learned", "train.steps=3000", "train.batch_size=16"),
        "data={train: {type: '__main__:Copies', split: train, examples: 100000}}",
        "data.test={type: '__main__:Copies', split: test, examples: 256}",
        *("eval.every=null", "checkpoint.every=null"),
    )
    for name in names or kinds:
        views = {"as configured": []}
        views |= {view: [change] for view, change in other_rules.get(name, {}).items()}
        for number in range(3):
            with tempfile.TemporaryDirectory() as out:
                own = (f"task.model.attention=[{kinds[name]}]", f"seed={number}")
                seedbed.train("quick_reformer", *settings, *own, out=out)
                for view, changes in views.items():
                    (scores,) = seedbed.evaluate(out, *changes)
                    figures = {k: round(scores[k], 4) for k in ("accuracy", "bits_per_token")}
                    report(attention=name, seed=number, scored=view, **figures)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (seed, depth, length, copy)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("case", choices=cases)
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    runtime.configure()
    cases[options.case](*options.arguments)
