"""Reads `task.model`, `task.losses` and the other keys of an image classifier."""

from typing import Any

from seedbed.importers.garden.backbones import (
    DETECTOR_BACKBONES,
    INITIALIZERS,
    read_backbone_type,
    read_convolutional,
    read_input_size,
    read_norm,
)
from seedbed.importers.garden.inputs import is_darknet_task
from seedbed.importers.garden.task_keys import read_common_keys, read_freezing, read_initial_weights
from seedbed.importers.garden.vit import read_vit
from seedbed.importers.ledger import Section
from seedbed.importers.reasons import LABEL, ONLY_EXPORT, SHARDING

_INERT_KEYS = {
    LABEL: "logging_dir",
    SHARDING: "train_input_partition_dims eval_input_partition_dims",
    ONLY_EXPORT: "model_output_keys",
    "A softmax does not change the ranking of classes, and predict always gives "
    "probabilities.": "model.output_softmax",
}


def read_classification(root: Section) -> None:
    """Translates an image classifier's model, loss and metrics."""
    task, model = root["task"], root["task.model"]
    task.put("task.type", "classification")
    task.inert_by_table(_INERT_KEYS)
    read_freezing(task)
    read_common_keys(task)
    read_initial_weights(task)

    classes = model.map("num_classes", "task.num_classes", int)
    model.put("task.num_classes", classes or None, "num_classes")
    model.put("task.label_offset", "stored")
    read_input_size(model)
    model.copy("dropout_rate", "task.dropout", float)
    model.copy_choice("kernel_initializer", "task.head_init", INITIALIZERS)
    kind = read_backbone_type(model, *DETECTOR_BACKBONES, "darknet", "vit")
    if kind == "vit":
        read_vit(model["backbone.vit"])
        model.inert("A ViT always uses layer norm and GELU.", "norm_activation")
        devices = ("num_gpus", "distribution_strategy")
        root["runtime"].inert("Without batch norm, the devices do not affect results.", *devices)
    else:
        read_convolutional(model, kind, read_norm(root, "task.backbone.norm"))
    if model.map("add_head_batch_norm", "task.head_norm", bool):
        norm = read_norm(root, "task.head_norm" if kind == "vit" else "task.backbone.norm")
        model.put("task.head_norm", norm)
        if kind == "efficientnet" or _backbone_model(root) in ("v2", "v3_edgetpu"):
            note = "Upstream normalises before the pooling. For this backbone, Seedbed does after."
            model.changed("add_head_batch_norm", note)
    _read_losses(task)
    _read_evaluation(task["evaluation"])


def _backbone_model(root: Section) -> Any:
    return root.ledger.draft.tree["task"]["backbone"].get("model")


def _read_losses(task: Section) -> None:
    losses = task["losses"]
    weight = losses.copy("loss_weight", "task.loss_weight", float)
    l2 = losses.map("l2_weight_decay", "optimizer.kernel_l2_loss", float | None) or 0
    losses.put("optimizer.kernel_l2_loss", weight * l2, "l2_weight_decay")
    if l2 and task.get("model.backbone.type") == "vit":
        losses.put("optimizer.kernel_l2_exempt", ["backbone/block.*"])  # Matches upstream's effect.
    mix = task["train_data.mixup_and_cutmix"]
    target = "task.loss.label_smoothing"
    is_multi_label = task["train_data"].copy("is_multilabel", "task.multi_label", bool)
    is_binary = losses.map("use_binary_cross_entropy", "task.loss.type", bool)
    loss: dict[str, Any] = {"type": "softmax_cross_entropy"}
    if is_multi_label or is_binary:
        loss = {
            "type": "sigmoid_cross_entropy",
            "over_classes": "sum" if is_multi_label else "mean",
        }
    losses.inert("Seedbed encodes the targets itself.", "one_hot", "soft_labels")

    if mix.is_set and not (is_darknet_task(task) and task.ledger.as_upstream):
        if is_multi_label or is_binary:
            mix.unsupported("", "Seedbed imports mixing only with the softmax loss.")
        loss["label_smoothing"] = mix.map("label_smoothing", target, float, 0.1)
        losses.inert(
            "With mixing, upstream uses mixup_and_cutmix.label_smoothing instead.",
            "label_smoothing",
        )
    elif is_multi_label or (losses.get("one_hot", bool) and not is_binary):
        loss["label_smoothing"] = losses.map("label_smoothing", target, float)
    else:
        loss["label_smoothing"] = losses.ignored_upstream("label_smoothing", target, float, 0.0)
    losses.put("task.loss", loss, "label_smoothing")


def _read_evaluation(evaluation: Section) -> None:
    evaluation.put("task.top_k", [evaluation.map("top_k", "task.top_k", int)], "top_k")
    names = ("precision_and_recall_thresholds", "report_per_class_precision_and_recall")
    evaluation.inert("It is off.", *names)
    for name in filter(evaluation.get, names):
        evaluation.changed(
            name, "Seedbed scores each class's precision and recall, with no threshold."
        )
