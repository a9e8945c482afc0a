"""Turns what another trainer's checkpoint holds into the arrays of a Seedbed checkpoint."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from seedbed.checkpoints.state import TrainState, named_arrays
from seedbed.devices.mesh import Layout, MeshConfig
from seedbed.errors import InputError, some_of
from seedbed.experiment.config import Experiment
from seedbed.nn import Arrays
from seedbed.optim.adaptive import RmsProp
from seedbed.optim.optimizers import OptimizerConfig
from seedbed.pretrained.misfits import describe_misfits, find_misfits, not_finite
from seedbed.pretrained.settings import differing_conventions
from seedbed.pretrained.upstream import Slot, UpstreamCheckpoint, UpstreamState
from seedbed.pretrained.weights import TargetModel
from seedbed.training.step import TrainStep

_SLOT_OF_FIELD: dict[str, str] = {
    "mu": Slot.FIRST_MOMENT,
    "nu": Slot.SECOND_MOMENT,
    "sum_of_squares": Slot.SUM_OF_SQUARES,
    "squares": Slot.SECOND_MOMENT,
    "squares/rows": Slot.ROW_MOMENT,
    "squares/columns": Slot.COLUMN_MOMENT,
    "ema": Slot.UPDATE_AVERAGE,
}


class Converted(NamedTuple):
    """The content of a run's checkpoint, and an account of where it came from."""

    step: int
    arrays: Arrays
    """The arrays under the names of `named_arrays`."""
    carried: list[str]
    """A phrase for each thing that was taken from upstream's checkpoint."""
    not_carried: list[str]
    """A sentence for each thing that it lacks, or that has no place in the run."""


class _SlotLeaf(NamedTuple):
    """One array of Seedbed's optimizer state that belongs to a parameter."""

    name: str
    slot: str
    path: str
    shape: tuple[int, ...]


def converted(experiment: Experiment, source: UpstreamCheckpoint) -> Converted:
    """Reads and verifies `source`. The arrays stay on the host, so they need not fit a device."""
    return _Conversion(experiment, source).result


class _Conversion:
    """Fills a `Converted`, one part of the training state at a time."""

    def __init__(self, experiment: Experiment, source: UpstreamCheckpoint) -> None:
        self._experiment = experiment
        self._source = source
        # A checkpoint is the same for every mesh, and this machine may not have the config's.
        self._train_step = TrainStep(experiment, Layout(MeshConfig(), limit=1))
        blueprint = self._train_step.blueprint
        self._model = blueprint.param_shapes | blueprint.buffer_shapes
        self._shapes = {path: x.shape for path, x in self._model.items()}
        target = TargetModel(experiment.task, self._shapes, optimizer=experiment.optimizer)
        state = source.read_state(target)
        self.result = Converted(state.step or 0, {}, [], [])
        self._add_weights(state)
        self._add_step(state)
        self._add_optimizer(state)
        self._add_average(state)
        self._add_loss_scale(state)
        self.result.not_carried.extend(f"Seedbed has no use for {x}." for x in state.left_out)
        self.result.not_carried.extend(state.notes)
        if differing := differing_conventions(source.task, experiment.task):
            settings = " ".join(f"task.{key}={value}" for key, value in differing.items())
            self.result.not_carried.append(
                f"Upstream's models usually have {settings}. The config does not, so its scores "
                "may differ."
            )
        if broken := not_finite(self.result.arrays):
            raise InputError(
                f"{source.location}: {some_of(broken, 3)} is not finite, so that run had "
                "diverged. Convert an earlier checkpoint."
            )

    def _add_weights(self, state: UpstreamState) -> None:
        self._refuse(find_misfits(state.weights, self._shapes))
        blueprint = self._train_step.blueprint
        for kind, like in (
            ("params", blueprint.param_shapes),
            ("buffers", blueprint.buffer_shapes),
        ):
            for path, x in like.items():
                self.result.arrays[f"{kind}/{path}"] = _as(state.weights[path], x.dtype)
        count = sum(x.size for x in blueprint.param_shapes.values())
        self.result.carried.append(f"{count:,} parameters")
        if blueprint.has_batch_norm:
            self.result.carried.append("the batch-norm statistics")

    def _add_step(self, state: UpstreamState) -> None:
        if state.step is None:
            self.result.not_carried.append("It states no step, so the schedule starts at step 0.")
        else:
            self.result.carried.append(f"the step ({state.step:,})")

    def _add_optimizer(self, state: UpstreamState) -> None:
        leaves = list(self._slot_leaves())
        sums = list(self._table_leaves())
        found = self._slots_in(state, leaves, "optimizer")
        arrays = self._initial_optimizer(without=found.keys())
        if found:  # Its counters then go on from upstream's, as bias correction needs.
            arrays |= {name: x + self.result.step for name, x in arrays.items() if _is_counter(x)}
        found |= self._slots_in(state, sums, "tables' optimizer")
        for leaf in sums:
            assert self._experiment.embeddings
            is_adagrad = leaf.slot == Slot.SUM_OF_SQUARES
            initial = self._experiment.embeddings.initial_accumulator if is_adagrad else 0
            arrays[leaf.name] = np.broadcast_to(np.float32(initial), leaf.shape)
        if self._train_step.state_shapes.table_means:
            is_carried = sums[0].name in found
            arrays["table_updates"] = np.asarray(self.result.step if is_carried else 0, np.int32)
        self.result.arrays.update(arrays | found)

        used = {leaf.slot for leaf in (*leaves, *sums) if leaf.name in found}
        if used:
            self.result.carried.append(f"the optimizer's {' and '.join(sorted(used))}")
        if unused := sorted(state.slots.keys() - used):
            self.result.not_carried.append(
                f"The config's optimizer cannot use its {' and '.join(unused)}."
            )

    def _slots_in(self, state: UpstreamState, leaves: list[_SlotLeaf], owner: str) -> Arrays:
        """Returns the arrays for `leaves` by name, or none if a whole kind of them is missing."""
        present = [leaf for leaf in leaves if leaf.path in state.slots.get(leaf.slot, {})]
        if absent := sorted({leaf.slot for leaf in leaves} - {leaf.slot for leaf in present}):
            self.result.not_carried.append(
                f"It has no {' or '.join(absent)}, so the {owner} starts afresh."
            )
            return {}
        found = {leaf.name: _as(state.slots[leaf.slot][leaf.path], np.float32) for leaf in present}
        self._refuse(find_misfits(found, {leaf.name: leaf.shape for leaf in present}))
        if fresh := sorted({leaf.path for leaf in leaves if leaf.name not in found}):
            self.result.not_carried.append(f"The {owner} starts afresh for {some_of(fresh, 3)}.")
        return found

    def _table_leaves(self) -> Iterator[_SlotLeaf]:
        shapes = self._train_step.state_shapes
        squares = Slot.SECOND_MOMENT if shapes.table_means else Slot.SUM_OF_SQUARES
        for field, slot in (("table_sums", squares), ("table_means", Slot.FIRST_MOMENT)):
            for path in getattr(shapes, field) or {}:
                yield _SlotLeaf(f"{field}/{path}", slot, path, self._shapes[path])

    def _slot_leaves(self) -> Iterator[_SlotLeaf]:
        optimizer = TrainState({}, {}, self._train_step.state_shapes.optimizer)
        leaves = jax.tree.leaves_with_path(optimizer)
        for name, (keys, leaf) in zip(named_arrays(optimizer), leaves, strict=True):
            words = [jax.tree_util.keystr((key,), simple=True) for key in keys]
            for place, word in enumerate(words):
                if isinstance(keys[place], jax.tree_util.DictKey) and word in self._shapes:
                    field = "/".join([words[place - 1], *words[place + 1 :]])
                    slot = _slot_of(field, self._experiment.optimizer)
                    yield _SlotLeaf(name, slot, word, leaf.shape)
                    break

    def _initial_optimizer(self, without: Collection[str]) -> Arrays:
        train_step = self._train_step
        like = {p: x for p, x in train_step.trained_shapes.items() if p not in train_step.sparse}

        def initial() -> Arrays:
            params = {path: jnp.zeros(x.shape, x.dtype) for path, x in like.items()}
            arrays = named_arrays(TrainState({}, {}, train_step.updater.initial_slots(params)))
            return {name: x for name, x in arrays.items() if name not in without}

        return dict(jax.device_get(jax.jit(initial)()))

    def _add_average(self, state: UpstreamState) -> None:
        wanted = self._train_step.state_shapes.ema
        if wanted and state.averages:
            averaged = state.weights | state.averages
            found = {path: averaged[path] for path in wanted}
            self._refuse(find_misfits(found, {path: self._shapes[path] for path in wanted}))
            for path, x in found.items():
                self.result.arrays[f"ema/{path}"] = _as(x, self._model[path].dtype)
            self.result.carried.append("the moving average of the weights")
        elif wanted:
            self.result.not_carried.append(
                "It has no moving average, so that starts from the weights."
            )
        elif state.averages:
            self.result.not_carried.append(
                "Its moving average is left out, since the config keeps none. Upstream may have "
                "scored the average; to keep it, set ema.decay."
            )

    def _add_loss_scale(self, state: UpstreamState) -> None:
        if state.loss_scale and self._train_step.state_shapes.loss_scale:
            scale = state.loss_scale._replace(
                scale=np.float32(state.loss_scale.scale),
                good_steps=np.int32(state.loss_scale.good_steps),
            )
            self.result.arrays.update(named_arrays(TrainState({}, {}, loss_scale=scale)))
            self.result.carried.append("the loss scale")
        elif state.loss_scale:
            self.result.not_carried.append("The config has no use for its dynamic loss scale.")

    def _refuse(self, misfits: dict[str, str]) -> None:
        if misfits:
            raise InputError(
                f"{self._source.location}: is a checkpoint of another model than the config's: "
                f"{describe_misfits(misfits)}. Give the config and the overrides with which "
                f"{self._source.stack} trained it."
            )


def _slot_of(field: str, optimizer: OptimizerConfig) -> str:
    """Returns what a field of the optimizer's Optax state holds."""
    if field != "trace":
        return _SLOT_OF_FIELD.get(field, field)
    if isinstance(optimizer, RmsProp) or getattr(optimizer, "rate_in_momentum", False):
        return Slot.VELOCITY
    return Slot.MOMENTUM


def _is_counter(array: np.ndarray) -> bool:
    return array.ndim == 0 and np.issubdtype(array.dtype, np.integer)


def _as(array: Any, dtype: Any) -> Any:
    """Converts an array or a `Chunked` table, without a copy if it has that type already."""
    return array if array.dtype == dtype else array.astype(dtype)
