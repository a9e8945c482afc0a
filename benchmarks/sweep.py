"""Measures `seedbed sweep` in real processes.

    python benchmarks/sweep.py speed [--rounds 3]
    python benchmarks/sweep.py kills [--kills 40] [--workers 2] [--seed 0] [--tiny]

`speed` times a grid of six learning rates on `digits` against a shell loop over `seedbed train`.
They take turns, with a warm cache, and must give the same scores. It needs a quiet machine.

`kills` runs a grid and then a search with several workers, and SIGKILLs one at a random moment
again and again. The table must be that of one unbroken worker, and no trial may be begun a second
time unless its worker was killed. `--tiny` trains a table of seven numbers in place of a ResNet.
"""

import argparse
import collections
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SEEDBED = (sys.executable, "-m", "seedbed")
RATE = "schedule.learning_rate"
RATES = ("0.003", "0.01", "0.03", "0.1", "0.2", "0.3")
RESNET = ("digits", "task.backbone.blocks=[1]", "task.backbone.width=8", "task.dropout=0.2")
COMMON = (
    *("seed=0,1,2", "train.steps=120", "eval.every=20", "checkpoint.every=15"),
    *("checkpoint.best=loss", "recovery.loss_bound=1000", "--json"),
)
SWEEPS = {
    "grid": (f"{RATE}=0.001,0.01,0.1,1e6", "optimizer.momentum=0.5,0.9"),
    "search": (f"{RATE}=0.0001..100", "optimizer.momentum=0.5,0.9", "--trials", "20"),
}


def run(*arguments: object) -> str:
    command = [*SEEDBED, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def rows_in(printed: str, folder: Path) -> list[dict]:
    return list(map(json.loads, printed.replace(f"{folder}{os.sep}", "").splitlines()))


def speed(root: Path, rounds: int) -> None:
    run("train", "digits", "--out", root / "warming")
    ratios = []
    for number in range(rounds):
        loop, grid = root / f"loop{number}", root / f"grid{number}"
        times = [os.times()]
        for rate in RATES:
            run("train", "digits", f"{RATE}={rate}", "--out", loop / rate)
        times.append(os.times())
        swept = run("sweep", "digits", f"{RATE}={','.join(RATES)}", "--out", grid, "--json")
        times.append(os.times())

        looped = run("report", loop, "--group", "--sort", "top1", "--json")
        scores = [[row["scores"] for row in rows_in(x, root)] for x in (looped, swept)]
        assert scores[0] == scores[1], "the sweep's scores are not the loop's"
        wall = [times[n + 1].elapsed - times[n].elapsed for n in range(2)]
        busy = [sum(times[n + 1][2:4]) - sum(times[n][2:4]) for n in range(2)]
        ratios.append(wall[1] / wall[0])
        print(
            f"loop {wall[0]:.1f} s, sweep {wall[1]:.1f} s; "
            f"of the processor {busy[0]:.1f} s and {busy[1]:.1f} s"
        )
    print(f"The sweep takes {statistics.median(ratios):.2f} of the loop's time.")


class Workers:
    """The processes that share one sweep, each with a log of its own."""

    def __init__(self, arguments: tuple[str, ...], root: Path) -> None:
        self.root, self.out = root, root / "killed"
        self.command = [*SEEDBED, "sweep", *arguments, "--out", str(self.out)]
        self.logs: dict[subprocess.Popen[str], Path] = {}

    def start(self) -> subprocess.Popen[str]:
        log = self.root / f"{len(self.logs)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(self.command, stdout=subprocess.PIPE, stderr=file, text=True)
        self.logs[process] = log
        return process

    def begun(self, process: subprocess.Popen[str]) -> list[str]:
        return re.findall(r"^Trial (\S+)", self.logs[process].read_text(), re.MULTILINE)

    def first_to_train(self, running: list[subprocess.Popen[str]]) -> subprocess.Popen[str] | None:
        """Waits until a worker has begun a trial. Returns None once the sweep has ended."""
        while all(process.poll() is None for process in running):
            if process := next(filter(self.begun, running), None):
                return process
            time.sleep(0.005)
        return None


def kills(root: Path, arguments: tuple[str, ...], count: int, size: int, seed: int) -> None:
    expected = rows_in(run("sweep", *arguments, "--out", root / "whole"), root / "whole")
    workers, rng = Workers(arguments, root), random.Random(seed)
    running = [workers.start() for _ in range(size)]
    interrupted: collections.Counter[str] = collections.Counter()
    killed = 0
    try:
        while killed < count and (victim := workers.first_to_train(running)):
            time.sleep(rng.uniform(0, 1.5))
            victim = victim if rng.random() < 0.8 else rng.choice(running)  # It may be starting.
            victim.kill()
            victim.communicate()
            killed += 1
            interrupted.update(workers.begun(victim)[-1:])
            running[running.index(victim)] = workers.start()
        for process in running:
            printed = process.communicate()[0]
            assert process.returncode == 0, workers.logs[process].read_text()
            assert rows_in(printed, workers.out) == expected, "the table is another"
    finally:
        for process in running:
            process.kill()
    starts = collections.Counter(name for each in workers.logs for name in workers.begun(each))
    twice = [name for name, times in starts.items() if times > 1 + interrupted[name]]
    assert not twice, f"two workers trained {twice}"
    states = collections.Counter(row["state"] for row in expected)
    print(
        f"the same table after {killed} kills, of which {starts.total() - len(starts)} cut a trial "
        f"short; {len(starts)} runs, in settings that are {dict(states)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("speed", "kills"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--kills", type=int, default=40, help="The most in each sweep.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.case == "speed":
            speed(Path(folder), options.rounds)
            return
        os.chdir(Path(__file__).parents[1] / "tests")  # Where the tiny task is.
        config = ("outside:ratings",) if options.tiny else RESNET
        for name, axes in SWEEPS.items():
            print(f"{name}: ", end="", flush=True)
            (root := Path(folder, name)).mkdir()
            kills(root, (*config, *axes, *COMMON), options.kills, options.workers, options.seed)


if __name__ == "__main__":
    main()
