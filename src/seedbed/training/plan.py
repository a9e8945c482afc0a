"""Implements `check --on`, which compiles the train step for GPUs that are not here."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator

from seedbed.config.inspection import differences
from seedbed.devices import memory, runtime
from seedbed.devices.chips import Chip, Machine
from seedbed.devices.gpu_compiler import planned_devices
from seedbed.devices.hosts import Hosts
from seedbed.devices.mesh import Layout
from seedbed.experiment.config import Experiment, TrainConfig
from seedbed.nn.ops.platform import targeting
from seedbed.training.dispatch import CompiledStep
from seedbed.training.fit import FitSearch, NothingFitsError, bytes_of_sparse_tables
from seedbed.training.step import TrainStep

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a step would need on a machine. All of it comes from the compiler, and nothing ran."""

    chip: str
    devices: int
    mesh: dict[str, int]
    fits: bool
    """Whether the step's memory is within `memory_limit_bytes`, so that `--fit` changes nothing."""
    memory_limit_bytes: int
    fit: dict[str, object] | None
    """The settings that `--fit` would change, with their new values, or None if nothing fits."""
    collectives: dict[str, dict[str, int]]
    """By kind, the `count` per step and the `bytes` of their results on one device."""
    longest_loop: int
    """The largest trip count of a sequential loop, or 0 if there is none."""
    data_dependent_loops: int
    """The number of loops whose trip count is not known. Their collectives count once."""
    estimated_seconds: dict[str, float]
    """The time for a step's `compute`, `memory` and `network` at the chip's peak rates.

    `step` is the largest of them, and so a lower bound on the step's time.
    """


@contextlib.contextmanager
def planning(experiment: Experiment, machine: Machine) -> Iterator[Layout]:
    """Gives the experiment's layout on the machine, and traces the block's code for its chip."""
    devices = planned_devices(machine)
    # Without a GPU, JAX can write such code to its cache but not read it back.
    with targeting("gpu", machine.chip.compute_capability), runtime.without_caching():
        yield Layout(experiment.mesh, Hosts(0, machine.hosts), devices=devices)


def compile_for(experiment: Experiment, machine: str) -> CompiledStep:
    """Compiles the experiment's step for a machine such as `h100:8`."""
    with planning(experiment, Machine.parse(machine)) as layout:
        return CompiledStep(TrainStep(experiment, layout), will_run=False)


def plan_of(
    experiment: Experiment, train_step: TrainStep, step: CompiledStep, machine: Machine
) -> Plan:
    """Reports on a step that was compiled for the machine. Call it inside `planning`."""
    layout, parts, program = train_step.layout, step.memory(), step.program()
    limit = memory.planned_budget(machine.chip.memory)
    fits = sum(parts.values()) <= limit
    # An update reads and writes all of the state, except the tables' rows that it does not touch.
    updated = parts["weights"] + parts["optimizer"] - bytes_of_sparse_tables(train_step)
    if len(train_step.trained_shapes) < len(train_step.blueprint.param_shapes):
        updated = parts["optimizer"]
    seconds = {
        "compute": step.flops / machine.devices / _peak_flops(machine.chip, experiment.train),
        "memory": 2 * max(updated, 0) / machine.chip.memory_bandwidth,
        "network": sum(x.bytes for x in program.collectives) / machine.chip.link_bandwidth,
    }
    for loop in program.scatter_loops:
        logger.warning(
            "To be deterministic, %s has become a loop of %s iterations, which is slow. "
            "train.deterministic=false avoids that.",
            loop.source,
            loop.trips,
        )
    unknown = sum(loop.trips is None for loop in program.loops)
    return Plan(
        chip=machine.chip.name,
        devices=machine.devices,
        mesh={"data": layout.data, "model": layout.model},
        fits=fits,
        memory_limit_bytes=limit,
        fit={} if fits else _changes_to_fit(experiment, layout, limit, parts),
        collectives=program.totals(),
        longest_loop=program.longest_loop,
        # The loop over a dispatch's steps is not part of a step.
        data_dependent_loops=unknown - 1 if step.capacity > 1 else unknown,
        estimated_seconds=seconds | {"step": max(seconds.values())},
    )


def _changes_to_fit(
    experiment: Experiment, layout: Layout, limit: int, parts: dict[str, int]
) -> dict[str, object] | None:
    train = experiment.train
    search = FitSearch(experiment, layout, limit, as_stated=parts)
    try:
        chosen = search.fitted(train.microbatches, train.remat)
    except NothingFitsError:
        return None
    return {change.key: change.new for change in differences(experiment, chosen)}


def _peak_flops(chip: Chip, train: TrainConfig) -> float:
    if train.precision != "float32":
        return chip.half_flops
    return chip.float32_flops if train.matmul_precision == "highest" else chip.half_flops / 2
