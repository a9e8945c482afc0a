"""A checkpoint of AXLearn's trainer, given by its step's folder or by a folder above that."""

import collections
import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from seedbed.errors import InputError, UnsupportedError
from seedbed.nn import Arrays
from seedbed.pretrained.formats.axlearn_store import ARRAYS, INDEX, ArrayStore
from seedbed.pretrained.models import axlearn_resnet
from seedbed.pretrained.models.axlearn_decoder import AxlearnDecoder
from seedbed.pretrained.upstream import Slot, UpstreamCheckpoint, UpstreamState
from seedbed.pretrained.weights import TargetModel

Convert = Callable[[str, np.ndarray], Arrays]
"""Turns one of AXLearn's arrays into Seedbed's, of which stacked layers make several."""

_ORBAX_MARK = "_CHECKPOINT_METADATA"
_WEIGHTS, _AVERAGES = "model/", "learner/ema/ema/"
# What comes before a field depends on how the optimizer was chained, so it is not compared.
_SLOT_NAMES = (
    re.compile(r"learner/optimizer/.*?\bpps/(?P<name>.+)/(?P<field>\w+_ema)"),
    re.compile(r"learner/optimizer/.*?\b(?P<field>mu|nu|trace|ema|v|v_row|v_col)/(?P<name>.+)"),
)
_SLOTS = {
    "mu": Slot.FIRST_MOMENT,
    "nu": Slot.SECOND_MOMENT,
    "trace": Slot.MOMENTUM,
    "gradient_ema": Slot.FIRST_MOMENT,
    "gradient_square_ema": Slot.SECOND_MOMENT,
    "update_ema": "clipped_average",
}


class AxlearnCheckpoint(UpstreamCheckpoint):
    """The state of a ResNet or a language model. Of several steps, it is the last complete one."""

    stack = "AXLearn"

    def __init__(self, location: str, folder: Path) -> None:
        super().__init__(location)
        self._folder = folder

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        path = Path(location)
        with contextlib.suppress(OSError):
            if path.name == INDEX and path.is_file():
                path = path.parent
            steps = [path, *path.glob("step_*"), *path.glob("checkpoints/step_*")]
            if steps := [step for step in steps if _is_step(step)]:
                return cls(location, max(steps, key=lambda x: ((x / INDEX).exists(), x.name)))
        return None

    def read_state(self, model: TargetModel) -> UpstreamState:
        if (self._folder / _ORBAX_MARK).exists():
            raise UnsupportedError(
                f"{self._folder}: was written by AXLearn's OrbaxCheckpointer, which Seedbed does "
                "not read. Save it again with AXLearn's default Checkpointer."
            )
        store = ArrayStore(self._folder)
        weights, averages = _names_under(_WEIGHTS, store), _names_under(_AVERAGES, store)
        if not weights:
            raise InputError(
                f"{self._folder}: holds no {_WEIGHTS} arrays, so AXLearn's trainer did not write "
                "it. Use a folder such as checkpoints/step_00010000."
            )
        fields = {} if model.weights_only else _optimizer_fields(store, weights)
        kinds = (weights, averages, *fields.values())
        store.refuse_more_than_fits(name for names in kinds for name in names.values())

        convert: Convert = axlearn_resnet.convert
        if any(name.startswith("decoder/") for name in weights):
            convert = AxlearnDecoder(model, weights).convert
        slots = {
            _SLOTS[field]: _read(store, names, convert)
            for field, names in fields.items()
            if field in _SLOTS
        }
        if "v" in fields:
            slots |= _adafactor_slots(store, fields, weights, convert)
        left_out = ["the random key"]
        if store.others:
            left_out.append("the position in the input")
        return UpstreamState(
            _read(store, weights, convert),
            store.step,
            _read(store, averages, convert),
            slots,
            left_out=left_out,
        )


def _is_step(folder: Path) -> bool:
    is_orbax = re.fullmatch(r"step_\d{8}", folder.name) and (folder / _ORBAX_MARK).exists()
    return bool(is_orbax) or (folder / ARRAYS).is_dir()


def _names_under(prefix: str, store: ArrayStore) -> dict[str, str]:
    """Maps each name below the prefix to its full name in the checkpoint."""
    return {name.removeprefix(prefix): name for name in store.entries if name.startswith(prefix)}


def _optimizer_fields(store: ArrayStore, weights: dict[str, str]) -> dict[str, dict[str, str]]:
    """Returns the names of the optimizer's arrays, by their field and then by their parameter."""
    fields: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in store.entries:
        for pattern in _SLOT_NAMES:
            if (match := pattern.fullmatch(name)) and match["name"] in weights:
                fields[match["field"]][match["name"]] = name
    return fields


def _read(store: ArrayStore, names: dict[str, str], convert: Convert) -> Arrays:
    arrays: Arrays = {}
    for name, stored in names.items():
        arrays |= convert(name, store.read(stored))
    return arrays


def _adafactor_slots(
    store: ArrayStore, fields: dict[str, dict[str, str]], weights: dict[str, str], convert: Convert
) -> dict[str, Arrays]:
    """Returns Adafactor's state. AXLearn factors attention by head, and Seedbed by matrix.

    So each second moment is multiplied out, converted like its weight, and factored again.
    """
    slots: dict[str, Arrays] = collections.defaultdict(dict)
    is_factored = {
        name: store.entries[stored].shape != store.entries[weights[name]].shape
        for name, stored in fields["v"].items()
    }
    for name, stored in fields["v"].items():
        if not is_factored[name]:
            moment = store.read(stored)
        elif name in fields["v_row"] and name in fields["v_col"]:
            by_output, by_input = (store.read(fields[x][name]) for x in ("v_row", "v_col"))
            input_axis = -3 if name.endswith("_proj/weight") else -2
            shares = by_output / np.maximum(by_output.mean(-1, keepdims=True), 1e-38)
            moment = by_input[..., None] * np.expand_dims(shares, input_axis)
        else:
            continue
        for path, squares in convert(name, moment).items():
            if squares.ndim >= 2 and any(is_factored.values()):
                slots[Slot.ROW_MOMENT][path] = squares.mean(-1)
                slots[Slot.COLUMN_MOMENT][path] = squares.mean(-2)
            else:
                slots[Slot.SECOND_MOMENT][path] = squares
    # AXLearn averages what it subtracts from a parameter, and Seedbed what it adds.
    for path, average in _read(store, fields["ema"], convert).items():
        slots[Slot.UPDATE_AVERAGE][path] = -average
    return slots
