"""Kills real training processes at random, and compares the outcome with an unbroken run's.

    python benchmarks/kills.py [--kills 100] [--seed 0]

Half of the kills strike a lone trainer, which is started again. The other half strike one of two
processes, which each write their own shards and which `--processes` restarts. After some kills of
either kind, a bit of the newest checkpoint is flipped or one of its files is cut.

Every second kill waits for a save to be under way. The run is in float16 with overflows, and has
augmentation, dropout, an average and a best checkpoint.
"""

import argparse
import collections
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from seedbed.checkpoints import open_store

STEPS_A_KILL = 30
SETTINGS = (
    *("digits", "task.backbone.blocks=[1]", "task.backbone.width=8", "task.dropout=0.2"),
    *("train.precision=float16", "train.initial_loss_scale=1e6", "train.loss_scale_growth=7"),
    *("train.microbatches=2", "ema.decay=0.9", "mesh.fully_sharded=true", "log.every=1"),
    *("checkpoint.every=10", "checkpoint.keep_last=3", "checkpoint.best=loss", "eval.every=25"),
)


class Trial:
    def __init__(self, folder: Path, kills: int, flags: list[str], rng: random.Random) -> None:
        self.run, self.log, self.kills, self.rng = folder / "run", folder / "log", kills, rng
        self.store = open_store(self.run / "checkpoints")
        length = f"train.steps={STEPS_A_KILL * (kills + 4)}"
        self.command = [sys.executable, "-m", "seedbed", "train", *SETTINGS, length, *flags]
        self.tally: collections.Counter[str] = collections.Counter()

    def start(self, out: Path) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as log:
            return subprocess.Popen([*self.command, "--out", str(out)], stdout=log, stderr=log)

    def kill_lone_trainers(self) -> None:
        for turn in range(self.kills):
            with self.start(self.run) as process:
                self.strike(turn, process, lambda process=process: psutil.Process(process.pid))
            self.harm_now_and_then(turn)
        self.finish(self.start(self.run))

    def kill_peers(self) -> None:
        process = self.start(self.run)
        for turn in range(self.kills):
            self.strike(
                turn, process, lambda: self.rng.choice(psutil.Process(process.pid).children())
            )
            self.harm_now_and_then(turn)  # The new processes take seconds to start.
        self.finish(process)

    def strike(
        self, turn: int, process: subprocess.Popen[bytes], victim: Callable[[], psutil.Process]
    ) -> None:
        saving = self.run / "checkpoints" / ".partial"
        step = STEPS_A_KILL * (turn + 1) + self.rng.randrange(10)
        try:
            # Past what a killed process can have logged, so that it is a new one that is struck.
            step = max(step, self.last_logged() + 5)
            self.wait_until(lambda: self.last_logged() >= step, process)
            target = victim()
            if turn % 2:
                self.wait_until(saving.exists, process)
            time.sleep(self.rng.uniform(0, 0.02))
        except BaseException:
            process.kill()
            raise
        self.tally["kills during a save"] += saving.exists()
        target.kill()
        self.tally["kills"] += 1
        time.sleep(1)

    def harm_now_and_then(self, turn: int) -> None:
        if turn % 5 >= 3:
            self.harm_the_newest("flipped bits" if turn % 5 == 3 else "cut files")

    def harm_the_newest(self, harm: str) -> None:
        newest = self.run / "checkpoints" / str(self.store.steps()[-1])
        files = sorted(x for x in newest.rglob("*") if x.is_file() and x.stat().st_size)
        file = self.rng.choice(files)
        data = bytearray(file.read_bytes())
        place = self.rng.randrange(len(data))
        data[place] ^= 1 << self.rng.randrange(8)
        file.write_bytes(data if harm == "flipped bits" else data[:place])
        self.tally[harm] += 1

    def report(self) -> dict[str, int | bool]:
        unbroken = self.run.with_name("unbroken")
        named = len(re.findall("is damaged", self.log.read_text()))
        self.finish(self.start(unbroken))
        rows, _ = ours = outcome(self.run)
        overflows = max(row.get("overflows", 0) for row in rows)
        identical = ours == outcome(unbroken)
        return {
            **self.tally,
            "named as damaged": named,
            "overflows": overflows,
            "identical": identical,
        }

    def last_logged(self) -> int:
        file = self.run / "metrics.jsonl"
        steps = re.findall(rb'{"step": (\d+),', file.read_bytes()[-2000:]) if file.exists() else []
        return int(steps[-1]) if steps else 0

    def wait_until(self, condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
        while not condition():
            if process.poll() is not None:
                sys.exit(f"The trainer ended by itself:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.002)

    def finish(self, process: subprocess.Popen[bytes]) -> None:
        if process.wait():
            sys.exit(f"The trainer failed:\n{self.log.read_text()[-3000:]}")


def outcome(run: Path) -> tuple[list[dict], dict[int, dict[str, bytes]]]:
    """The log without its times, and every checkpoint that is kept, the best among them."""
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    store = open_store(run / "checkpoints")
    saved = {n: {k: x.tobytes() for k, x in store.read(n).arrays.items()} for n in store.steps()}
    timed = dict.fromkeys(["time", "examples_per_second", "flops_per_second", "input_wait"])
    return [row | timed for row in rows], saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, reports = random.Random(options.seed), []
    for name, flags in (("one process", []), ("two processes", ["--processes", "2"])):
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(Path(folder), options.kills // 2, flags, rng)
            trial.kill_peers() if flags else trial.kill_lone_trainers()
            reports.append(trial.report())
        print(json.dumps({"name": name, **reports[-1]}), flush=True)
    sys.exit(not all(report["identical"] for report in reports))


if __name__ == "__main__":
    main()
