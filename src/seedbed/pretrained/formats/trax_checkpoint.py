"""A Trax checkpoint: NAME.pkl.gz, alone or with its `.npy.gz` parts."""

import math
import os
import re
from pathlib import Path
from typing import Any, Self

import numpy as np

from seedbed.errors import InputError, LimitError
from seedbed.pretrained.formats.array_streams import MAX_ARRAYS, open_stream, read_npy_sequence
from seedbed.pretrained.formats.plain_pickle import read_pickle
from seedbed.pretrained.models.trax_language import named_slots, named_weights, paths_in_order
from seedbed.pretrained.upstream import UpstreamCheckpoint, UpstreamState
from seedbed.pretrained.weights import TargetModel

MAX_DEPTH = 32
BYTES_PER_PARAMETER = 64
SPARE_BYTES = 2**30
"""With `BYTES_PER_PARAMETER`, it limits a file's unpacked size. LSH stores a batch's buckets."""

_ENDING = re.compile(r"\.(pkl(\.gz)?|(weights|opt_slots[0-9]+)\.npy\.gz)$")
# Every checkpoint has these, for its history of scores and for the shapes of its inputs.
_SKIPPED = (
    *("trax.supervised.history.History", "trax.history.History", "trax.shapes.ShapeDtype"),
    *("collections.defaultdict", "builtins.list"),
)


class TraxCheckpoint(UpstreamCheckpoint):
    """What Trax's `Loop`, its older `Trainer` or a layer's `save_to_file` wrote, from 1.3 on."""

    stack = "Trax"

    def __init__(self, location: str, pickle: Path) -> None:
        super().__init__(location)
        self._pickle = pickle

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        path = Path(location)
        if os.path.isfile(path / "model.pkl.gz"):
            return cls(location, path / "model.pkl.gz")
        ending = _ENDING.search(path.name)
        if not (ending and os.path.isfile(path)):
            return None
        return cls(location, _sibling(path, "pkl.gz") if "npy" in ending[0] else path)

    def read_state(self, model: TargetModel) -> UpstreamState:
        size = sum(map(math.prod, model.shapes.values()))
        limit = SPARE_BYTES + BYTES_PER_PARAMETER * size
        with open_stream(self._pickle, limit) as stream:
            content = read_pickle(stream, _SKIPPED)
        if not isinstance(content, dict) or "flat_weights" not in content:
            raise InputError(
                f"{self._pickle}: is a pickle with no flat_weights, so it is not a checkpoint of "
                "Trax 1.3 or later. Give the model.pkl.gz in Trax's output folder."
            )
        flat = self._arrays(content["flat_weights"], "weights", limit)
        self._refuse_another_model(flat, model)
        state = UpstreamState(named_weights(flat, model.shapes), self._step(content))
        if model.weights_only or model.optimizer is None:
            return state

        stored = content.get("slots_per_task", [content.get("slots")])
        if isinstance(stored, int) and not _sibling(self._pickle, "opt_slots0.npy.gz").exists():
            return state  # People often pass on only the weights. The caller reports the gap.
        first_task = stored[:1] if isinstance(stored, list | tuple) else stored
        flat_slots = self._arrays(first_task, "opt_slots0", limit)
        slots = named_slots(flat_slots, flat, model.shapes, model.optimizer)
        if slots is None and flat_slots:
            name = model.optimizer.type_name()
            unused = f"its optimizer's state, which is not that of the config's {name}"
            return state._replace(left_out=[unused])
        return state._replace(slots=slots or {})

    def _arrays(self, stored: Any, part: str, limit: int) -> list[np.ndarray]:
        """Returns the arrays in the pickle, or those of a part if the pickle has a number there."""
        if not isinstance(stored, int):
            return self._flattened(stored)
        path = _sibling(self._pickle, f"{part}.npy.gz")
        if not path.exists():
            raise InputError(
                f"{path}: is missing, and {self._pickle.name} does not hold the {part} itself. "
                "Copy it from Trax's output folder."
            )
        with open_stream(path, limit) as stream:
            return read_npy_sequence(stream)

    def _flattened(self, tree: Any) -> list[np.ndarray]:
        """Returns the arrays in nested lists and tuples, in order."""
        arrays = []
        pending = [(tree, 0)]
        seen = 0
        while pending:
            node, depth = pending.pop()
            if isinstance(node, np.ndarray):
                arrays.append(node)
            elif isinstance(node, list | tuple):
                seen += len(node)
                if depth == MAX_DEPTH or seen > MAX_ARRAYS:
                    raise LimitError(
                        f"{self._pickle}: exceeds the limit of {MAX_DEPTH} levels or "
                        f"{MAX_ARRAYS:,} arrays, so it is not as Trax writes it."
                    )
                pending += [(item, depth + 1) for item in reversed(node)]
            elif node is not None:
                raise InputError(
                    f"{self._pickle}: holds a {type(node).__name__} among its arrays, so it is not "
                    "as Trax writes it. Use another checkpoint."
                )
        return arrays

    def _step(self, content: dict[str, Any]) -> int | None:
        step = content.get("step")
        if isinstance(step, np.ndarray) and step.shape == ():
            step = step.item()
        if step is None or (type(step) is int and 0 <= step < 2**31):
            return step
        raise InputError(f"{self._pickle}: is damaged, as its step is not a count of updates.")

    def _refuse_another_model(self, flat: list[np.ndarray], model: TargetModel) -> None:
        """Checks what must hold before the arrays can be named by their order."""
        if "embedding/tokens" not in model.shapes:
            raise InputError(
                f"{self.location}: from Trax, Seedbed reads only language models, and this is a "
                f"{model.task.type_name()} task. Give the gin file with which Trax trained it."
            )
        expected = len(paths_in_order(model.shapes))
        if len(flat) != expected:
            first = f", of which the first has the shape {flat[0].shape}" if flat else ""
            raise InputError(
                f"{self.location}: is a checkpoint of another model than the config's. It has "
                f"{len(flat)} arrays{first}, and the model has {expected}. Check the kind of "
                "model, n_layers, attention_type and the positions. If Trax ignored the file's "
                "axial positions, add --as-upstream."
            )
        if others := [x.dtype for x in flat if x.dtype.kind != "f"]:
            raise InputError(
                f"{self.location}: has weights of type {others[0]}, which is how Trax stores "
                "bfloat16. The models that Seedbed imports have none, so this is another model."
            )


def _sibling(file: Path, ending: str) -> Path:
    """Returns another file of the same checkpoint."""
    return file.with_name(_ENDING.sub(f".{ending}", file.name))
