"""What a run would be, found without data and without allocating weights."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from seedbed.devices.mesh import Layout
from seedbed.experiment.config import Experiment
from seedbed.training.advice import warn_of_idle_settings
from seedbed.training.dispatch import CompiledStep
from seedbed.training.step import TrainStep


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    weight_decay: float
    frozen: bool = False


@dataclasses.dataclass(frozen=True)
class CheckReport:
    parameters: int
    """Trainable values."""
    decayed_parameters: int
    buffers: int
    tensors: dict[str, Tensor]
    batch: dict[str, tuple[int, ...]]
    steps: int | None
    """None when the length is in epochs and the training split's size is not known."""
    steps_per_epoch: int | None
    learning_rate: dict[int, float]
    """By N, the rate of the update that is made when N are done."""
    flops_per_step: int | None
    """Of the matrix products and convolutions. None if there are none."""
    memory_bytes: dict[str, int]
    """The compiler's account of one step on each of this machine's devices."""
    frozen_parameters: int = 0
    embedding_learning_rate: dict[int, float] = dataclasses.field(default_factory=dict)
    """Like `learning_rate`, where tables are updated sparsely."""

    def to_tree(self) -> dict[str, Any]:
        tensors = {name: tensor._asdict() for name, tensor in self.tensors.items()}
        return dataclasses.asdict(self) | {"tensors": tensors}


def check(experiment: Experiment, lr_at: Sequence[int] = ()) -> CheckReport:
    train_step = TrainStep(experiment, Layout(experiment.mesh))
    length_is_known = experiment.train.steps or experiment.data.train_examples
    clock = experiment.clock() if lr_at or length_is_known else None
    warn_of_idle_settings(experiment, train_step, clock)
    rates, table_rates = {}, {}
    if clock:
        usual = (0, clock.steps(experiment.schedule.warmup), clock.total_steps - 1)
        rates = {n: experiment.schedule.rate(n, clock) for n in lr_at or sorted(usual)}
        if train_step.sparse:
            schedule = experiment.embedding_schedule
            usual = (0, clock.steps(schedule.warmup), clock.total_steps - 1)
            table_rates = {n: schedule.rate(n, clock) for n in lr_at or sorted(usual)}

    step, decay = CompiledStep(train_step, will_run=False), train_step.updater.decay_rates
    memory = step.memory()
    params, trained = train_step.blueprint.param_shapes, train_step.trained_shapes
    return CheckReport(
        parameters=sum(x.size for x in trained.values()),
        frozen_parameters=sum(x.size for name, x in params.items() if name not in trained),
        decayed_parameters=sum(params[name].size for name in decay),
        buffers=sum(x.size for x in train_step.blueprint.buffer_shapes.values()),
        tensors={n: Tensor(x.shape, decay.get(n, 0), n not in trained) for n, x in params.items()},
        batch={
            n: (experiment.train.batch_size, *x.shape[1:]) for n, x in step.batch_shapes.items()
        },
        steps=clock.total_steps if clock else None,
        steps_per_epoch=clock.steps_per_epoch if clock else None,
        learning_rate=rates,
        embedding_learning_rate=table_rates,
        flops_per_step=step.flops or None,
        memory_bytes=memory | {"total": sum(memory.values())},
    )
