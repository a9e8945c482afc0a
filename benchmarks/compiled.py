"""Compiles the full recipes for H100s without a GPU, and prints the table of docs/scaling.md.

    python benchmarks/compiled.py [RECIPE ...]

Each recipe is compiled in deterministic mode for 8 GPUs, and for 256 too if its batch has at least
1,024 examples. The exit code is 1 if a step gathers a batch's activations, has a serial scatter
loop or misses a target. It needs the extra `plan`, and up to a few CPU-minutes for each row.
"""

import argparse
import sys

import jax
from rich.filesize import decimal

from seedbed.devices.program import Program
from seedbed.resolve.experiment import load_config
from seedbed.training.plan import compile_for

RECIPES = (
    *("resnet50_imagenet", "darknet53_imagenet", "vit_b16_imagenet21k"),
    *("vit_b16_imagenet21k_heteroscedastic", "vit_b16_finetune", "retinanet_resnetfpn_coco"),
    *("retinanet_spinenet_coco", "maskrcnn_resnetfpn_coco", "maskrcnn_spinenet_coco"),
    *("yolo_v4_coco", "yolo_v4_tiny_coco", "reformer_imagenet64"),
    *("video_classification_kinetics400", "video_classification_kinetics600"),
    *("dlrm_criteo", "dcn_criteo", "dlrm_criteo_small", "detr_resnet50_coco"),
)
LARGE_BATCH = 1024
TARGETS = {
    ("dlrm_criteo", 256): {"bytes": 25_000_000},
    ("resnet50_imagenet", 8): {"collectives": 140},
    ("maskrcnn_resnetfpn_coco", 8): {"longest loop": 100},
}


def faults_of(program: Program, batch_size: int) -> list[str]:
    gathers = program.gathered_activations(batch_size)
    return [
        *(f"{each.source} gathers {decimal(each.bytes)}" for each in gathers),
        *(f"{each.source} is a loop of {each.trips}" for each in program.scatter_loops),
    ]


def report(recipe: str, devices: int) -> list[str]:
    """Prints a row of the table and what is wrong with the step, and returns the latter."""
    experiment = load_config(recipe, ["init.weights=null"])
    experiment = experiment.replace(task=experiment.task.for_fake_data())
    step = compile_for(experiment, f"h100:{devices}")
    program, batch_size = step.program(), experiment.train.batch_size
    figures = {
        "collectives": sum(each.repeats for each in program.collectives),
        "bytes": sum(each.bytes for each in program.collectives),
        "longest loop": program.longest_loop,
    }
    unknown = sum(loop.trips is None for loop in program.loops)
    loops = f"{program.longest_loop:,}" + (f" (and {unknown} by the data)" if unknown else "")
    print(
        f"| `{recipe}` | {devices} | {batch_size:,} | {decimal(sum(step.memory().values()))} "
        f"| {figures['collectives']:,} | {decimal(figures['bytes'])} | {loops} |",
        flush=True,
    )
    faults = faults_of(program, batch_size)
    for name, limit in TARGETS.get((recipe, devices), {}).items():
        if figures[name] > limit:
            faults.append(f"{name}: {figures[name]:,}, where the target is {limit:,}")
    for fault in faults:
        print(f"{recipe} on {devices}: {fault}", file=sys.stderr, flush=True)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", nargs="*", default=RECIPES, metavar="RECIPE")
    print("| Recipe | H100s | Batch | Memory | Collectives | Their bytes | Longest loop |")
    print("|---|---|---|---|---|---|---|")
    faults = []
    for recipe in parser.parse_args().recipes:
        is_large = load_config(recipe).train.batch_size >= LARGE_BATCH
        for devices in (8, 256) if is_large else (8,):
            faults += report(recipe, devices)
            jax.clear_caches()
    print(f"\nGathered batches, serial scatters and missed targets: {len(faults)}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
