"""Reads how the work is spread over devices: the mesh, and the rules for particular hardware."""

import re

from seedbed.importers.axlearn.families import is_language_model
from seedbed.importers.axlearn.sections import class_of, items
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import SHARDING

# The two kernels of a branch are split along the axis that they share, as in AXLearn.
_MODEL_RULES = [{"pattern": ".*/out/kernel", "dimension": 0}, {"pattern": ".*kernel"}]
_AXES_THAT_SPLIT_WEIGHTS = ("pipeline", "expert", "fsdp", "seq")
_SHARDING_KEY = re.compile(r"partition_spec|^model\.(batch|seq)_axis_names")


def read_mesh(root: Section) -> None:
    """Translates a language model's mesh. A classifier is small enough for every device to hold."""
    specs = filter(_SHARDING_KEY.search, root.stated("model"))
    root.inert(SHARDING, "batch_axis_names", "mesh_axis_names", "mesh_shape", *specs)
    _read_rules(root)
    if is_language_model(root.ledger):
        _read_shape(root)


def _read_shape(root: Section) -> None:
    """Seedbed splits weights over the whole data axis, and not only over AXLearn's `fsdp`."""
    shapes = ("mesh_shape", "mesh_shape['ici_mesh_shape']", "mesh_shape['dcn_mesh_shape']")
    model, fully_sharded = 1, False
    for number, name in enumerate(items(root, "mesh_axis_names")):
        axis = root.get(name, str)
        for key in filter(root.stated, (f"{shape}[{number}]" for shape in shapes)):
            if axis == "model" and root.get(key, int) > 0:
                model *= root.map(key, "mesh.model", int)
                root.map(name, "mesh.model")
            elif axis in (*_AXES_THAT_SPLIT_WEIGHTS, "model"):
                fully_sharded |= root.map(key, "mesh.fully_sharded", int) != 1
                root.map(name, "mesh.fully_sharded")
    root.put("mesh.fully_sharded", fully_sharded)
    if model > 1:
        root.put("mesh.model", model)
        root.put("mesh.rules", _MODEL_RULES)


def _read_rules(root: Section) -> None:
    root.inert("AXLearn applies it only on the hardware that the rule names.", "mesh_rules")
    for rule in items(root, "mesh_rules"):
        chain = root[f"{rule}[1]"]
        for name in items(chain, "config_modifiers"):
            if class_of(chain[name]) == "FP8ConfigModifier":
                chain.changed(name, "Seedbed has no FP8, and keeps to train.precision on any GPU.")
