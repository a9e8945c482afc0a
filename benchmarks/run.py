"""Times Seedbed beside the fastest peer of each family.

    python benchmarks/run.py [--only NAME]... [--json]

Each program lives in its own process and does one round of work when asked, so that all meet the
same drift of a shared machine. Peers are installed under --environments when first needed. Each
framework uses a GPU if it finds one.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import huggingface_hub.constants
from speed.cases import CASES, ENVIRONMENTS, Case

HERE = Path(__file__).resolve().parent
CIFAR = HERE.parents[1] / "shared/data/cifar10/cifar10.tar.gz"
WARM_UP_ROUNDS, MIN_ROUNDS, MAX_ROUNDS = 1, 5, 25
PAUSE_SECONDS = 0.25  # OpenMP's threads spin for a while after their work.
PARAMETER_TOLERANCE = 0.02


class Program:
    def __init__(self, name: str, shape: dict, options: argparse.Namespace) -> None:
        self.name, (module, function) = name, name.split(":")
        python = python_of(module, options.environments)
        quiet = {"NO_GCE_CHECK": "true", "TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "2"}
        quiet["HF_HUB_DISABLE_TELEMETRY"] = "1"
        sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-m", "speed.turns", module, function, json.dumps(shape)],
            cwd=HERE,
            env=os.environ | quiet | sharing,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self.latest = self._answer()
        self.first_seconds, self.times = self.latest["seconds"], []

    def take_turn(self) -> None:
        time.sleep(PAUSE_SECONDS)
        print(file=self._process.stdin, flush=True)
        self.latest = self._answer()
        self.times.append(self.latest["seconds"])

    def close(self) -> None:
        self._process.communicate()
        self._log.close()

    def _answer(self) -> dict:
        if not (line := self._process.stdout.readline()):
            self._log.seek(0)
            sys.exit(f"{self._log.read()[-3000:]}\n{self.name} failed.")
        return json.loads(line)


def python_of(environment: str, root: Path) -> str:
    if environment == "seedbed":
        return sys.executable
    folder = root.absolute() / environment
    python, installed = str(folder / "bin/python"), folder / ".installed"
    if not installed.exists():
        print(f"Installing {environment} into {folder}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for line in ENVIRONMENTS[environment]:
            line = with_gpu_builds(line) if has_gpu() else line
            subprocess.run(
                [python, "-m", "pip", "install", "-q", *line.split()], stdout=2, check=True
            )
        installed.touch()
    return python


def has_gpu() -> bool:
    check = "import jax, sys; sys.exit(jax.default_backend() != 'gpu')"
    return subprocess.run([sys.executable, "-c", check], capture_output=True).returncode == 0


def with_gpu_builds(line: str) -> str:
    """Trax stays on the CPU: its old JAX has no GPU build on the package index."""
    return line.replace("tensorflow-cpu", "tensorflow[and-cuda]")


def in_turns(names: list[str], shape: dict, options: argparse.Namespace) -> list[Program]:
    with contextlib.ExitStack() as stack:
        programs = [
            stack.enter_context(contextlib.closing(Program(x, shape, options))) for x in names
        ]
        deadline = time.monotonic() + options.seconds
        for done in range(WARM_UP_ROUNDS + MAX_ROUNDS):
            if done >= WARM_UP_ROUNDS + MIN_ROUNDS and time.monotonic() > deadline:
                break
            for program in programs:
                program.take_turn()
    for program in programs:
        del program.times[:WARM_UP_ROUNDS]
    return programs


def compare(case: Case, shape: dict, matmul_rate: float, options: argparse.Namespace) -> dict:
    ours, *peers = in_turns([f"seedbed:{case.ours}", *case.peers], shape, options)
    peer = min(peers, key=lambda each: statistics.median(each.times))
    sizes = [each.latest.get("parameters", 1) for each in (ours, peer)]
    if abs(sizes[0] / sizes[1] - 1) > PARAMETER_TOLERANCE:
        sys.exit(f"{shape}: the models differ, with {sizes[0]:,} and {sizes[1]:,} parameters.")
    low, median, high = statistics.quantiles(
        [b / a for a, b in zip(ours.times, peer.times, strict=True)], method="inclusive"
    )
    seconds, flops = statistics.median(ours.times), ours.latest.get("flops")
    return {
        "peer": peer.name,
        "speed_ratio": round(median, 2),
        "memory_ratio": round(ours.latest["peak"] / peer.latest["peak"], 2),
        "quartiles": [round(low, 2), round(high, 2)],
        "rounds": len(ours.times),
        "seconds": {x.name: round(statistics.median(x.times), 3) for x in (ours, *peers)},
        "peak_mib": [each.latest["peak"] >> 20 for each in (ours, peer)],
        "first_step_seconds": [round(each.first_seconds, 1) for each in (ours, peer)],
        "matmul_share": flops and round(flops / seconds / matmul_rate, 2),
        "shape": shape,
    }


def write_jpegs(folder: Path) -> Path:
    """512 photos of ImageNet's usual size and quality, cut from scikit-learn's two."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    for label, photo in enumerate(load_sample_images().images):
        (folder / str(label)).mkdir(parents=True)
        for number in range(256):
            top, left = number % 50, number // 2
            crop = Image.fromarray(photo[top : top + 375, left : left + 500])
            crop.save(folder / str(label) / f"{number}.jpg", quality=95)
    return folder


def unpacked(photos: Path, folder: Path) -> Path:
    if photos.is_dir():
        return photos.absolute()
    if not photos.is_file():
        sys.exit(f"{photos}: is not there. For the loop case, give --photos the CIFAR photos.")
    with tarfile.open(photos) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.rglob("train")).parent


def describe(name: str, found: dict) -> str:
    share = (
        f", {found['matmul_share']:.0%} of the matrix-product rate" if found["matmul_share"] else ""
    )
    return (
        "{name} {shape}\n  {speed_ratio}x the speed of {peer} (quartiles {quartiles}, target "
        "{target}){share}\n  {memory_ratio}x its peak memory ({peak_mib} MiB); first step after "
        "{first_step_seconds} s"
    ).format(name=name, share=share, target=CASES[name].target, **found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", action="append", choices=CASES, metavar="NAME")
    parser.add_argument("--json", action="store_true", help="one object a case")
    parser.add_argument("--seconds", type=float, default=30, help="of timing, for each shape")
    parser.add_argument("--environments", type=Path, default=HERE.parent / ".venv-peers")
    parser.add_argument("--photos", type=Path, default=CIFAR, help="a folder or an archive")
    options = parser.parse_args()

    # Downloads must outlast the empty caches below.
    os.environ.setdefault("HF_HOME", huggingface_hub.constants.HF_HOME)
    (product,) = in_turns(
        ["seedbed:matmul"], {}, argparse.Namespace(**vars(options) | {"seconds": 0})
    )
    rate = product.latest["flops"] / statistics.median(product.times)
    print(f"A matrix product runs at {rate / 1e9:,.0f} GFLOP/s.", file=sys.stderr)
    for name in options.only or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            # Compilers start cold, so that their time and memory always count.
            os.environ["XDG_CACHE_HOME"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = (
                f"{scratch}/cache"
            )
            if name in ("jpeg", "predict"):
                os.environ["BENCH_JPEGS"] = str(write_jpegs(Path(scratch, "jpegs")))
            elif name == "loop":
                os.environ["BENCH_PHOTOS"] = str(unpacked(options.photos, Path(scratch)))
            results = [compare(CASES[name], x, rate, options) for x in CASES[name].shapes]
        worst = min(results, key=lambda each: each["speed_ratio"])
        summary = {"name": name, "peer": worst["peer"], "speed_ratio": worst["speed_ratio"]}
        summary |= {"memory_ratio": max(x["memory_ratio"] for x in results), "shapes": results}
        text = "\n".join(describe(name, each) for each in results)
        print(json.dumps(summary) if options.json else text, flush=True)


if __name__ == "__main__":
    main()
