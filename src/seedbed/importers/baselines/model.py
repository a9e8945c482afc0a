"""Reads the Vision Transformer in `model`, and the weights that it starts from."""

from typing import get_args

from seedbed.backbones.vit import VitConfig
from seedbed.importers.baselines.methods import Method
from seedbed.importers.baselines.trainer import only_evaluates
from seedbed.importers.ledger import Section

_SIZE_KEYS = {
    "width": "hidden_size",
    "depth": "transformer.num_layers",
    "heads": "transformer.num_heads",
    "mlp_width": "transformer.mlp_dim",
}
_HEAD_PARAMETERS = {
    *("head/kernel", "head/bias", "head/output_layer/kernel", "head/output_layer/bias"),
}


def read_vit(root: Section, method: Method) -> None:
    """Translates the backbone."""
    model = root["model"]
    root.put("task.type", "classification")
    model.put("task.backbone.type", "vit")
    sizes = {
        ours: model.map(theirs, f"task.backbone.{ours}", int) for ours, theirs in _SIZE_KEYS.items()
    }
    standard = get_args(VitConfig.model_fields["size"].annotation)
    if size := next((x for x in standard if VitConfig(size=x).sizes._asdict() == sizes), None):
        model.put("task.backbone.size", size)
    else:
        for ours, theirs in _SIZE_KEYS.items():
            model.put(f"task.backbone.{ours}", sizes[ours], theirs)

    patch = "patch_size" if method.name == "begp" else "patches.size"
    height, width = model.map(patch, "task.backbone.patch", tuple[int, int])
    model.put("task.backbone.patch", height, patch)
    if height != width:
        model.unsupported(patch, "Seedbed has only square patches.")
    poolings = {"token": "token", "gap": "mean"}
    model.copy_choice("classifier", "task.backbone.pooling", poolings, "token")
    model.copy("representation_size", "task.backbone.representation", int | None)
    rate = 0.0 if method.is_batch_ensemble else 0.1
    model.copy("transformer.dropout_rate", "task.backbone.dropout", float, rate)
    model.copy("transformer.attention_dropout_rate", "task.backbone.attention_dropout", float, rate)
    if model.map("fix_base_model", "optimizer.frozen", bool, False):
        model.put("optimizer.frozen", ["backbone"], "fix_base_model")
        if root.get("weight_decay") or root.get("optim.weight_decay"):
            note = "Upstream still decays the fixed weights. Seedbed leaves them as they are."
            model.changed("fix_base_model", note)


def read_initial_weights(root: Section, method: Method) -> None:
    """Translates `model_init`, and whether the checkpoint's head is kept."""
    if root.get("resume") is None:
        root.inert("It is off.", "resume")
    else:
        root.unsupported(
            "resume", "To go on from this checkpoint, make a run of it with `seedbed convert`."
        )
    weights = root.map("model_init", "init.weights", str | None)
    if weights is None:
        root.inert("There is no model_init.", "reint_head", "model_reinit_params")
        return
    if weights:
        root.put("init.weights", weights, "model_init")
    else:
        root.changed(
            "model_init",
            "It is left blank for a sweep. The weights start at random, unless you give "
            "model_init=PATH or init.weights.",
        )
    root.put("init.resize_positions", "bilinear")
    if not _keeps_the_head(root, method):
        root.put("init.part", "backbone")
    elif only_evaluates(root) or method.name == "deterministic":
        root.put("init.reset_head", False)


def _keeps_the_head(root: Section, method: Method) -> bool:
    listed = root.map("model_reinit_params", "init.part", list[str] | None)
    if listed is not None:
        root.inert("model_reinit_params replaces it.", "reint_head")
        whole_head = (
            _HEAD_PARAMETERS if method.has_gaussian_process else {"head/kernel", "head/bias"}
        )
        if listed and not whole_head <= set(listed) <= _HEAD_PARAMETERS:
            root.unsupported("model_reinit_params", "Seedbed resets the whole head, or nothing.")
        return not listed
    if only_evaluates(root):
        root.inert("With only_eval, the head is always kept.", "reint_head")
        return True
    return not method.read(root, "reint_head", "init.part", bool, method.name != "begp")
