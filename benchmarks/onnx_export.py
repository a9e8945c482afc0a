"""Compares Seedbed's ONNX export of a timm model with PyTorch's, in onnxruntime on the CPU.

    python benchmarks/onnx_export.py graphs|accuracy|speed [--model resnet18.a1_in1k] [--out FOLDER]

`graphs` counts the operators that onnxruntime runs once it has optimised each file. `accuracy`
quantises both, and scores them on the ImageNet sample: each half of its images is scored by a file
that was calibrated on the other half. `speed` lets the files take turns. With --out, the exports
are kept, and are made only once.
"""

import argparse
import collections
import logging
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from run import HERE, python_of

import seedbed

SAMPLE = HERE.parents[1] / "shared/data/imagenet_sample"
WITH_PYTORCH = """
import sys, timm, torch
name, file, *size = sys.argv[1:]
torch.onnx.export(
    timm.create_model(name, pretrained=True).eval(), (torch.zeros(2, 3, *map(int, size)),), file,
    input_names=["image"], output_names=["logits"], dynamic_shapes=({0: "batch"},),
    opset_version=18, external_data=False, verbose=False,
)
"""


class Exports:
    """Makes each file when it is first needed, and feeds it images as it takes them."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._options, self.folder = options, folder
        self._run = seedbed.load(f"hf:timm/{options.model}")
        self.files = sorted(options.sample.glob("images/*/*"))

    def ours(self, name: str = "seedbed", **options: object) -> Path:
        file = self.folder / f"{name}.onnx"
        return file if file.exists() else self._run.export(file, **options)

    def ours_in_int8(self, half: int) -> Path:
        images = self.folder / f"images-{half}"
        for file in self.files[half::2]:
            (images / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, images / file.parent.name)
        return self.ours(f"seedbed-int8-{half}", precision="int8", data=images)

    def pytorch(self) -> Path:
        file, options = self.folder / "pytorch.onnx", self._options
        if not file.exists():
            python = options.python or python_of("pytorch", options.environments)
            size = map(str, self._run.config.task.image.size)
            environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
            command = [python, "-c", WITH_PYTORCH, options.model, file, *size]
            subprocess.run(command, check=True, env=environment)
        return file

    def inputs_for(self, file: Path, images: list[Path]) -> np.ndarray:
        """PyTorch's export takes normalised pixels, with their channels first."""
        pixels = self._run.prepare(images)["image"]
        if file.name.startswith("pytorch"):
            pixels = self._run.config.task.image.normalise(pixels)
        if file.name.startswith(("pytorch", "seedbed-first")):
            pixels = pixels.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(pixels, np.float32)

    def top_classes(self, file: Path, images: list[Path]) -> np.ndarray:
        session = onnxruntime.InferenceSession(file)
        rows = self.inputs_for(file, images)[:, None]
        return np.array([session.run(["logits"], {"image": x})[0].argmax() for x in rows])

    def plainly_quantised(self, file: Path, half: int) -> Path:
        """Calls `quantize_static` with its defaults, but for a scale per channel."""
        target = file.with_name(f"{file.stem}-plain-{half}.onnx")
        if not target.exists():
            rows = self.inputs_for(file, self.files[half::2])[:, None]
            quantization.quantize_static(file, target, Reader(rows), per_channel=True)
        return target


class Reader(quantization.CalibrationDataReader):
    def __init__(self, batches: np.ndarray) -> None:
        self._batches = ({"image": x} for x in batches)

    def get_next(self) -> dict | None:
        return next(self._batches, None)


def graphs(exports: Exports) -> None:
    for file in exports.ours(), exports.pytorch():
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.optimized_model_filepath = str(exports.folder / "optimised.onnx")
        onnxruntime.InferenceSession(file, options)
        for stage, each in ("written", file), ("optimised", options.optimized_model_filepath):
            counts = collections.Counter(node.op_type for node in onnx.load(each).graph.node)
            listed = ", ".join(f"{count} {name}" for name, count in counts.most_common())
            print(f"{file.name}, {stage}: {counts.total()} nodes: {listed}")


def accuracy(exports: Exports) -> None:
    lines = (exports.files[0].parents[2] / "synsets.txt").read_text().splitlines()
    synsets = [line.split()[0] for line in lines]
    halves = [exports.files[1::2], exports.files[::2]]  # What each calibration has not seen.
    labels = np.array([synsets.index(file.parent.name) for half in halves for file in half])
    ours, theirs = exports.ours(), exports.pytorch()
    groups = {
        "Seedbed": {
            "float32": lambda _: ours,
            "`quantize_static`": lambda half: exports.plainly_quantised(ours, half),
            "`--precision int8`": exports.ours_in_int8,
            "`--precision float16`": lambda _: exports.ours("seedbed-half", precision="float16"),
        },
        "PyTorch": {
            "float32": lambda _: theirs,
            "`quantize_static`": lambda half: exports.plainly_quantised(theirs, half),
        },
    }
    print("| Export | Top-1 | Same top class as in float32 | MB |\n|---|---|---|---|")
    for exporter, forms in groups.items():
        found = {}
        for form, file_for in forms.items():
            classes = [exports.top_classes(file_for(n), half) for n, half in enumerate(halves)]
            found[form] = np.concatenate(classes)
            top1, same = ((found[form] == x).mean() for x in (labels, found["float32"]))
            size = file_for(0).stat().st_size / 1e6
            print(f"| {exporter}, {form} | {top1:.3f} | {same:.3f} | {size:.0f} |", flush=True)


def speed(exports: Exports, rounds: int = 40) -> None:
    first = exports.ours("seedbed-first", channels_first=True)
    files = [exports.pytorch(), exports.ours(), first, exports.ours_in_int8(0)]
    options = onnxruntime.SessionOptions()
    # Otherwise the threads of one session would spin while the next takes its turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = [onnxruntime.InferenceSession(file, options) for file in files]
    print("| Export | Batch | Median ms | Time against PyTorch's |\n|---|---|---|---|")
    for size in 1, 8:
        inputs = [{"image": exports.inputs_for(file, exports.files[:size])} for file in files]
        times: list[list[float]] = [[] for _ in files]
        for _ in range(rounds):
            for session, batch, own in zip(sessions, inputs, times, strict=True):
                start = time.perf_counter()
                session.run(None, batch)
                own.append(time.perf_counter() - start)
        for file, own in zip(files, times, strict=True):
            ratio = statistics.median(a / b for a, b in zip(own, times[0], strict=True))
            print(f"| {file.stem} | {size} | {1000 * statistics.median(own):.1f} | {ratio:.3f} |")


def main() -> None:
    measures = {each.__name__: each for each in (graphs, accuracy, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--sample", type=Path, default=SAMPLE)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--python", help="An interpreter that has timm and onnxscript.")
    parser.add_argument("--environments", type=Path, default=HERE.parent / ".venv-peers")
    options = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        measures[options.measure](Exports(options, folder))


if __name__ == "__main__":
    main()
