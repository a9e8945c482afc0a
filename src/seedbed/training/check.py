"""Describes the run that a config would give, without reading data or allocating weights."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from seedbed.config import Clock
from seedbed.devices.chips import Machine
from seedbed.devices.mesh import Layout
from seedbed.experiment.config import Experiment
from seedbed.optim import Schedule
from seedbed.training.advice import warn_of_idle_settings
from seedbed.training.dispatch import CompiledStep
from seedbed.training.plan import Plan, plan_of, planning
from seedbed.training.step import TrainStep


class Tensor(NamedTuple):
    """One parameter's shape, its total weight decay rate, and whether it is frozen."""

    shape: tuple[int, ...]
    weight_decay: float
    frozen: bool = False


@dataclasses.dataclass(frozen=True)
class CheckReport:
    """The sizes, schedule and cost of a run, as `seedbed check` prints them."""

    parameters: int
    """The number of trainable values."""
    decayed_parameters: int
    buffers: int
    tensors: dict[str, Tensor]
    batch: dict[str, tuple[int, ...]]
    steps: int | None
    """The run's length, or None if it is in epochs and the training split's size is not known."""
    steps_per_epoch: int | None
    learning_rate: dict[int, float]
    """Maps N to the learning rate of the update that follows N completed updates."""
    flops_per_step: int | None
    """The FLOPs of the matmuls and convolutions, or None if there are none."""
    memory_bytes: dict[str, int]
    """The memory that one step needs on each device, by purpose."""
    frozen_parameters: int = 0
    embedding_learning_rate: dict[int, float] = dataclasses.field(default_factory=dict)
    """The counterpart of `learning_rate` for the tables that are updated sparsely."""
    plan: Plan | None = None
    """What the step would need on the machine that `on` names."""

    def to_tree(self) -> dict[str, Any]:
        """Returns the report as nested dicts. The plan's fields are at the top level."""
        tensors = {name: tensor._asdict() for name, tensor in self.tensors.items()}
        tree = dataclasses.asdict(self) | {"tensors": tensors}
        plan = tree.pop("plan")
        return tree | (plan or {})


def check(
    experiment: Experiment, lr_at: Sequence[int] = (), machine: Machine | None = None
) -> CheckReport:
    """Compiles the experiment's step and reports on it, with the learning rates at `lr_at`.

    The step is compiled for `machine`, or else for this process's devices.
    """
    if machine is None:
        return _report(experiment, Layout(experiment.mesh), lr_at, None)
    with planning(experiment, machine) as layout:
        return _report(experiment, layout, lr_at, machine)


def _report(
    experiment: Experiment, layout: Layout, lr_at: Sequence[int], machine: Machine | None
) -> CheckReport:
    train_step = TrainStep(experiment, layout)
    length_is_known = experiment.train.steps or experiment.data.train_examples
    clock = experiment.clock() if lr_at or length_is_known else None
    warn_of_idle_settings(experiment, train_step, clock)
    rates, table_rates = {}, {}
    if clock:
        rates = _rates_at(lr_at, experiment.schedule, clock)
        if train_step.sparse:
            table_rates = _rates_at(lr_at, experiment.embedding_schedule, clock)

    step = CompiledStep(train_step, will_run=False)
    decay = train_step.updater.decay_rates
    memory = step.memory()
    params = train_step.blueprint.param_shapes
    trained = train_step.trained_shapes
    return CheckReport(
        parameters=sum(x.size for x in trained.values()),
        frozen_parameters=sum(x.size for name, x in params.items() if name not in trained),
        decayed_parameters=sum(params[name].size for name in decay),
        buffers=sum(x.size for x in train_step.blueprint.buffer_shapes.values()),
        tensors={
            name: Tensor(x.shape, decay.get(name, 0), name not in trained)
            for name, x in params.items()
        },
        batch={
            name: (experiment.train.batch_size, *x.shape[1:])
            for name, x in step.batch_shapes.items()
        },
        steps=clock.total_steps if clock else None,
        steps_per_epoch=clock.steps_per_epoch if clock else None,
        learning_rate=rates,
        embedding_learning_rate=table_rates,
        flops_per_step=step.flops or None,
        memory_bytes=memory | {"total": sum(memory.values())},
        plan=plan_of(experiment, train_step, step, machine) if machine else None,
    )


def _rates_at(steps: Sequence[int], schedule: Schedule, clock: Clock) -> dict[int, float]:
    """Returns the rates at `steps`, or else at the start, after the warm-up and at the end."""
    steps = steps or sorted((0, clock.steps(schedule.warmup), clock.total_steps - 1))
    return {step: schedule.rate(step, clock) for step in steps}
