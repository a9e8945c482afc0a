"""The `.npz` checkpoints of Uncertainty Baselines and big_vision, and their published weights.

A key is a path in the saved tree. Uncertainty Baselines saves an optimizer of `flax.optim`, which
holds the parameters. big_vision saves them beside an Optax state, whose tuples have only positions.
"""

import collections
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from seedbed.config.base import Tree
from seedbed.devices import host_memory
from seedbed.errors import InputError
from seedbed.nn import Arrays
from seedbed.pretrained.models import flax_vit
from seedbed.pretrained.upstream import Slot, UpstreamCheckpoint, UpstreamState
from seedbed.pretrained.weights import TargetModel

_NAME = re.compile(r"\.npz(-[0-9]+)?$", re.IGNORECASE)  # A kept copy ends in its step.
_IN_A_FOLDER = "checkpoint.npz"
_FLAX_SLOTS: Mapping[str, str] = {
    "grad_ema": Slot.FIRST_MOMENT,
    "grad_sq_ema": Slot.SECOND_MOMENT,
    "momentum": Slot.MOMENTUM,
}
_OPTAX_SLOTS: Mapping[str, Mapping[str, str]] = {
    "0": {"0": Slot.MOMENTUM},
    "1 2": {"1": Slot.FIRST_MOMENT, "2": Slot.SECOND_MOMENT},
}
"""The slots of `trace` and `scale_by_adam`, by the positions of their states' trees."""


class _Optimizer(NamedTuple):
    step: int | None
    slots: Mapping[str, Arrays]
    """The arrays by upstream's names of the parameters."""


class NpzCheckpoint(UpstreamCheckpoint):
    """A Vision Transformer's arrays in one NumPy archive. Nothing in it is ever unpickled."""

    stack = "Uncertainty Baselines or big_vision"

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        for file in (location, os.path.join(location, _IN_A_FOLDER)):
            if _NAME.search(file) and os.path.isfile(file):
                return cls(file)
        return None

    @property
    def task(self) -> Tree:
        return flax_vit.CONVENTIONS

    def read_state(self, model: TargetModel) -> UpstreamState:
        arrays = _read_archive(Path(self.location))
        params = _under("opt/target/", arrays) or _under("params/", arrays) or arrays
        weights = flax_vit.converted(params, model)
        weights |= flax_vit.converted_states(_under("states/", arrays), model)
        positions = flax_vit.fixed_positions(params, model)
        if model.weights_only:
            return UpstreamState(weights | positions)
        is_flax = "opt/state/step" in arrays
        optimizer = _flax_optimizer(arrays) if is_flax else _optax_state(arrays, params)
        slots = {kind: flax_vit.converted(each, model) for kind, each in optimizer.slots.items()}
        notes = flax_vit.differences(params)
        return UpstreamState(weights | positions, optimizer.step, slots=slots, notes=notes)


def _read_archive(file: Path) -> Arrays:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if any(member.comment for member in members):  # It has swallowed later members.
                raise zipfile.BadZipFile("its directory is broken")
            if sum(member.file_size for member in members) > host_memory.free():
                raise InputError(f"{file}: unpacks to more than this machine's free memory.")
            return {
                name.removesuffix(".npy"): _read_member(archive, name, file)
                for name in archive.namelist()
            }
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy raise many types for damaged headers.
        raise InputError(
            f"{file}: is cut short, damaged, or no .npz file ({error}). Copy it again."
        ) from None


def _read_member(archive: zipfile.ZipFile, name: str, file: Path) -> np.ndarray:
    try:
        with archive.open(name) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            stream.read(1)  # Only the end of a member has its checksum verified.
    except ValueError as error:
        raise InputError(
            f"{file}: {name} is damaged, or is a pickle, which Seedbed never loads ({error})."
        ) from None
    if array.dtype == np.dtype("V2"):  # NumPy saves bfloat16 as two bytes of no type.
        return array.view(jnp.bfloat16).astype(np.float32)
    if array.dtype.kind not in "fiub":
        raise InputError(f"{file}: {name} is not an array of numbers, so this is no checkpoint.")
    return array


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def _flax_optimizer(arrays: Arrays) -> _Optimizer:
    slots: dict[str, Arrays] = collections.defaultdict(dict)
    for name, array in _under("opt/state/param_states/", arrays).items():
        parameter, _, field = name.rpartition("/")
        slots[_FLAX_SLOTS.get(field, field)][parameter] = array
    return _Optimizer(int(arrays["opt/state/step"].max()), slots)


def _optax_state(arrays: Arrays, params: Arrays) -> _Optimizer:
    """Its keys are positions and then a parameter's name, as in `1/0/2/head/bias`."""
    counts = []
    trees: dict[str, dict[str, Arrays]] = collections.defaultdict(dict)
    for name, array in _under("opt/", arrays).items():
        match = re.fullmatch(r"((?:[0-9]+/)*)([0-9]+)/(.*)", name)
        if match and match[3] in params:
            trees[match[1]].setdefault(match[2], {})[match[3]] = array
        elif array.ndim == 0 and array.dtype.kind == "i":
            counts.append(int(array))
    step = max(counts, default=None)
    if not trees:
        return _Optimizer(step, {})
    state, *others = trees.values()
    kinds = _OPTAX_SLOTS.get(" ".join(sorted(state)))
    if others or kinds is None:  # big_vision's Adafactor factors other axes than Seedbed's does.
        return _Optimizer(step, {"state of an optimizer other than Adam or momentum": {}})
    return _Optimizer(step, {kinds[position]: tree for position, tree in state.items()})
