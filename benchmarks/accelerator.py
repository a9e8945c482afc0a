"""Checks Seedbed's promises on one GPU, in under 8 minutes and with no download.

    python benchmarks/accelerator.py [--tiny] [--only NAME ...] [--pytorch PYTHON] [--minutes 7.5]

1. Each family trains once unbroken, and once with a SIGKILL and a restart. The bits must be equal.
2. ResNet-50, ViT-B/16 and DLRM are timed in bfloat16: deterministic, not, and in compiled PyTorch.
3. ResNet-50's full loop, on generated JPEG files, is timed against its bare step.

Processes compile side by side, so it needs about 16 cores and 40 GB of GPU memory. PyTorch's column
needs an interpreter with torch and torchvision. Without an accelerator, or with `--tiny`, small
models try the same code, and the timings mean nothing. The exit code is 1 if bits differ, or if
anything fails or is cut off by the time limit.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu.cases import FAMILIES, TIMED, TIMED_TINY
from gpu.timing import READY
from gpu.worker import RESULT

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / ".venv-peers" / "bin" / "python"


class WorkerError(Exception):
    """A worker ended without what it was asked for."""


class Worker:
    """A process that calls one function of the package `gpu`. It is killed at the deadline."""

    def __init__(self, command, environment, deadline):
        self._deadline = deadline
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )
        self._timer = threading.Timer(max(deadline - time.monotonic(), 0), self.process.kill)
        self._timer.start()

    def close(self):
        self._timer.cancel()
        self.process.kill()
        self.process.wait()
        self._errors.close()

    def read(self, prefix):
        """Returns the rest of the next line that starts with `prefix`."""
        for line in self.process.stdout:
            if line.startswith(prefix):
                return line.removeprefix(prefix)
        raise self.failure()

    def result(self):
        return json.loads(self.read(RESULT))

    def failure(self):
        code = self.process.wait()
        if time.monotonic() >= self._deadline:
            return WorkerError("out of time; raise --minutes")
        self._errors.seek(0)
        return WorkerError(f"exit code {code}: {self._errors.read()[-2000:].strip()}")


class Benchmark:
    """Runs the parts, prints their tables and collects what went wrong."""

    def __init__(self, options, folder):
        self.folder, self.pytorch, self.faults = folder, options.pytorch, []
        self.deadline = time.monotonic() + 60 * options.minutes
        paths = filter(None, [str(HERE), os.environ.get("PYTHONPATH")])
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The workers share the GPU.
            "HF_HUB_OFFLINE": "1",
        }
        if options.tiny:
            self.environment |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        platform, name = self.call("device")
        self.is_tiny = platform == "cpu"
        self.shapes, self.steps = (TIMED_TINY, 2) if self.is_tiny else (TIMED, 20)
        if self.is_tiny:
            name += ", with tiny models whose timings mean nothing"
        else:  # A restart that compiles anew must choose the same kernels.
            self.environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        print(f"Device: {name}", flush=True)

    def start(self, function, module="with_seedbed", **arguments):
        python = self.pytorch if module == "with_pytorch" else sys.executable
        command = [python, "-m", "gpu.worker", module, function, json.dumps(arguments)]
        return contextlib.closing(Worker(command, self.environment, self.deadline))

    def call(self, function, **arguments):
        with self.start(function, **arguments) as worker:
            return worker.result()

    @contextlib.contextmanager
    def going_on_after_failure(self, name):
        try:
            yield
        except WorkerError as error:
            self.faults.append(f"{name}: {error}")

    def resume_each(self, families):
        print("\n| Family | Killed and resumed |\n|---|---|", flush=True)
        with ThreadPoolExecutor(max((os.cpu_count() or 1) * 5 // 8, 1)) as pool:
            for family, verdict in zip(families, pool.map(self.resume, families), strict=True):
                print(f"| {family} | {verdict} |", flush=True)

    def resume(self, family):
        whole, broken = (f"{self.folder}/{family}-{name}" for name in ("whole", "broken"))
        case = {"family": family, "is_tiny": self.is_tiny}
        with (
            self.going_on_after_failure(family),
            self.start("train", **case, out=whole, dies=False) as unbroken,
        ):
            with self.start("train", **case, out=broken, dies=True) as dying:
                if dying.process.wait() != -signal.SIGKILL:
                    raise dying.failure()
            resumed = self.call("train", **case, out=broken, dies=False)
            if resumed["first_step"] in (None, 1):
                raise WorkerError("the restart did not go on from a checkpoint inside the run")
            if resumed["state"] == unbroken.result()["state"]:
                return f"bit for bit, from step {resumed['first_step'] - 1}"
            self.faults.append(f"{family}: the resumed run differs from the unbroken one")
            return "DIFFERENT"
        return "failed"

    def time_each(self, models):
        probe = "import importlib.util as u; assert u.find_spec('torchvision')"
        has_pytorch = not subprocess.run(
            [self.pytorch, "-c", probe], capture_output=True
        ).returncode
        print(
            "\n| Model | Batch | Deterministic | Not deterministic | Cost of determinism "
            "| Compiled PyTorch | Speed against it, deterministic and not |\n" + "|---" * 7 + "|"
        )
        bare = {}
        for model in models:
            seconds = self.time(model, has_pytorch)
            exact, fast, peer = (seconds.get(key) for key in ("exact", "fast", "PyTorch"))
            cells = [model, str(self.shapes[model]["batch"]), _ms(exact), _ms(fast)]
            cells += [
                _ratio(exact, fast),
                _ms(peer),
                f"{_ratio(peer, exact)}, {_ratio(peer, fast)}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
            bare[model] = exact
        if not has_pytorch:
            print(f"\nPyTorch was not timed: {self.pytorch} has no torchvision. See --pytorch.")
        if bare.get("resnet"):
            self.time_loop(bare["resnet"])

    def time(self, model, has_pytorch):
        """Returns each contender's seconds per step. None is timed until all have compiled."""
        contenders = {"exact": {"deterministic": True}, "fast": {"deterministic": False}}
        if has_pytorch:
            contenders["PyTorch"] = {"module": "with_pytorch"}
        case = {"model": model, "shape": self.shapes[model], "steps": self.steps}
        ready, seconds = {}, {}
        with contextlib.ExitStack() as stack:
            workers = {
                name: stack.enter_context(self.start("time_step", **case, **own))
                for name, own in contenders.items()
            }
            for name, worker in workers.items():
                with self.going_on_after_failure(f"{model} ({name})"):
                    worker.read(READY)
                    ready[name] = worker
            for name, worker in ready.items():
                with self.going_on_after_failure(f"{model} ({name})"):
                    with contextlib.suppress(BrokenPipeError):  # Reading then says why.
                        os.write(worker.process.stdin.fileno(), b"go\n")
                    seconds[name] = worker.result()
        return seconds

    def time_loop(self, bare):
        with self.going_on_after_failure("the full loop"):
            case = {"shape": self.shapes["resnet"], "steps": 5 * self.steps}
            loop = self.call("time_loop", **case, folder=self.folder)
            print(f"\nThe full loop takes {_ms(loop)}: {_ratio(bare, loop)} the bare step's rate.")


def _ms(seconds):
    return f"{1000 * seconds:.2f} ms" if seconds else "-"


def _ratio(seconds, others):
    return f"{seconds / others:.2f}x" if seconds and others else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="try the code on the CPU")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--pytorch", default=str(PEERS) if PEERS.exists() else sys.executable)
    parser.add_argument("--minutes", type=float, default=7.5, help="the time limit")
    options = parser.parse_args()
    if not shutil.which(options.pytorch):
        parser.error(f"--pytorch: {options.pytorch} is not a program. Name a Python interpreter.")
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        try:
            benchmark = Benchmark(options, folder)
        except WorkerError as error:
            return f"JAX did not start: {error}"
        benchmark.resume_each(options.only)
        benchmark.time_each([model for model in TIMED if model in options.only])
    print(f"\nThis took {time.monotonic() - started:.0f} s.", *benchmark.faults, sep="\n")
    return 1 if benchmark.faults else 0


if __name__ == "__main__":
    sys.exit(main())
