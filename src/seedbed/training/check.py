"""What a run would be, found without data and without allocating weights."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from seedbed.data.loader import mark_rows
from seedbed.seeding import generator, key_data
from seedbed.training.experiment import Experiment
from seedbed.training.job import warn_of_idle_settings
from seedbed.training.step import Learner


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    weight_decay: float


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
    memory_bytes: dict[str, int]
    """The compiler's account of one step on this machine's device."""

    def to_tree(self) -> dict[str, Any]:
        tensors = {name: tensor._asdict() for name, tensor in self.tensors.items()}
        return dataclasses.asdict(self) | {"tensors": tensors}


def check(experiment: Experiment, lr_at: Sequence[int] = ()) -> CheckReport:
    learner = Learner(experiment.task.build(), experiment.optimizer)
    length_is_known = experiment.train.steps or experiment.data.train_examples
    clock = experiment.clock() if lr_at or length_is_known else None
    rates = {}
    if clock:
        warn_of_idle_settings(experiment, learner, clock)
        usual = (0, clock.steps(experiment.schedule.warmup), clock.total_steps - 1)
        rates = {n: experiment.schedule.rate(n, clock) for n in lr_at or sorted(usual)}

    state, batch = learner.state_shapes(), _batch_shapes(learner, experiment.train.batch_size)
    step = learner.train_step.lower(state, batch, key_data(0, ""), np.uint32(0), np.float32(0))
    compiled = step.compile()
    flops = (step.cost_analysis() or compiled.cost_analysis() or {}).get("flops")
    memory = {
        "weights": _bytes((state.params, state.buffers)),
        "optimizer": _bytes(state.optimizer),
        "batch": _bytes(batch),
        "scratch": getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0),
    }
    return CheckReport(
        parameters=sum(x.size for x in state.params.values()),
        decayed_parameters=sum(state.params[name].size for name in learner.decay.rates),
        buffers=sum(x.size for x in state.buffers.values()),
        tensors={
            n: Tensor(x.shape, learner.decay.rates.get(n, 0)) for n, x in state.params.items()
        },
        batch={name: x.shape for name, x in batch.items()},
        steps=clock.total_steps if clock else None,
        steps_per_epoch=clock.steps_per_epoch if clock else None,
        learning_rate=rates,
        flops_per_step=int(flops) if flops else None,
        memory_bytes=memory | {"total": sum(memory.values())},
    )


def _batch_shapes(learner: Learner, size: int) -> dict[str, jax.ShapeDtypeStruct]:
    """From a batch of two blanks, since a full one can be gigabytes."""
    pair = {name: np.stack([x, x]) for name, x in learner.task.blank_example().items()}
    pair = mark_rows(pair, np.arange(2), np.ones(2, bool))
    pair = learner.task.finish_batch(pair, generator(0, "check"), True)
    return {name: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype) for name, x in pair.items()}


def _bytes(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))
