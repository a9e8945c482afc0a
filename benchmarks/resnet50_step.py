"""Times a ResNet-50 training step on the CPU, in turns with PyTorch eager.

    python benchmarks/resnet50_step.py --peer-python PYTHON_WITH_TORCH [--json]

Each program lives in its own process and takes one step when asked, so that all of them meet
the same drift of a shared machine. The step is forward, backward and SGD with momentum and weight
decay, in float32, on a batch that is already in memory.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

PARAMETERS = 25_557_032
WARM_UP_ROUNDS = 3


def seedbed_step(batch_size: int, side: int) -> tuple[Callable[[], float], int]:
    import numpy as np

    from seedbed.data.loader import mark_rows
    from seedbed.devices import runtime
    from seedbed.devices.mesh import Layout
    from seedbed.resolve import load_config
    from seedbed.seeding import key_data
    from seedbed.training.dispatch import CompiledStep
    from seedbed.training.step import Learner, Turn

    runtime.configure()
    shape = [f"task.image.size={side}", f"train.batch_size={batch_size}"]
    experiment = load_config("resnet50_imagenet", [*shape, "train.precision=float32"])
    learner = Learner(experiment, Layout(experiment.mesh))
    compiled = CompiledStep(learner)
    state, rng = learner.initial_state(0), np.random.default_rng(0)
    images = rng.uniform(0, 255, (batch_size, side, side, 3)).astype(np.float32)
    batch = {"image": images, "label": rng.integers(1000, size=batch_size, dtype=np.int32)}
    batch = mark_rows(batch, np.arange(batch_size), np.ones(batch_size, bool))

    def step() -> float:
        nonlocal state
        state, (measured,) = compiled(state, [batch], key_data(0, ""), [Turn(0, 1e-3)])
        return float(sum(measured.terms.values()))

    return step, sum(x.size for x in state.params.values())


def serve(program: str, batch_size: int, side: int) -> None:
    """Prints the time of one step for each line of input."""
    if program == "seedbed":
        step, parameters = seedbed_step(batch_size, side)
    else:
        from pytorch_resnet50 import pytorch_step

        step, parameters = pytorch_step(batch_size, side, program.endswith("channels_last"))
    if parameters != PARAMETERS:
        sys.exit(f"{program} has {parameters:,} parameters, so it is not ResNet-50.")
    for _ in sys.stdin:
        started = time.perf_counter()
        step()
        print(time.perf_counter() - started, flush=True)


def take_turns(options: argparse.Namespace) -> dict[str, list[float]]:
    pythons = dict.fromkeys(("pytorch", "pytorch_channels_last"), options.peer_python)
    shape = [f"--batch-size={options.batch_size}", f"--side={options.side}"]
    with contextlib.ExitStack() as stack:
        workers = {
            program: stack.enter_context(
                subprocess.Popen(
                    [python, str(Path(__file__)), f"--serve={program}", *shape],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=os.environ | {"JAX_PLATFORMS": "cpu"},
                )
            )
            for program, python in {"seedbed": sys.executable, **pythons}.items()
        }
        seconds: dict[str, list[float]] = {program: [] for program in workers}
        for _ in range(WARM_UP_ROUNDS + options.rounds):
            for program, worker in workers.items():
                print(file=worker.stdin, flush=True)
                if not (answer := worker.stdout.readline()):
                    sys.exit(f"The {program} process failed.")
                seconds[program].append(float(answer))
                time.sleep(0.3)  # OpenMP's threads spin for a while after their work.
    return {program: times[WARM_UP_ROUNDS:] for program, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has torch")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--side", type=int, default=128, help="of the square images, in pixels")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve, options.batch_size, options.side)
        return

    seconds = take_turns(options)
    ours = seconds.pop("seedbed")
    for peer, theirs in seconds.items():
        ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
        low, median, high = statistics.quantiles(ratios, n=4)
        result = {
            "name": "resnet50",
            "peer": peer,
            "speed_ratio": round(median, 3),
            "quartiles": [round(low, 3), round(high, 3)],
            "seconds": round(statistics.median(ours), 3),
            "peer_seconds": round(statistics.median(theirs), 3),
        }
        line = (
            "{speed_ratio}x the speed of {peer} (quartiles {quartiles}): "
            "{seconds} s a step against {peer_seconds} s"
        )
        print(json.dumps(result) if options.json else line.format(**result))


if __name__ == "__main__":
    main()
