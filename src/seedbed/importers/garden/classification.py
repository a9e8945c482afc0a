"""`task.model`, `task.losses` and the other keys of an image classifier."""

from typing import Any

from seedbed.importers.garden.bases import RESNET
from seedbed.importers.garden.inputs import is_darknet_task
from seedbed.importers.garden.parse import selected
from seedbed.importers.garden.vit import read_vit
from seedbed.importers.ledger import Section, is_under
from seedbed.importers.reasons import LABEL, SHARDING

_OTHER_BACKBONES = "dilated_resnet revnet efficientnet spinenet spinenet_mobile mobilenet mobiledet"
_ACTIVATIONS = {name: name for name in ("relu", "swish", "mish", "relu6", "hard_swish")}
_TRUNCATED = {"distribution": "truncated_normal"}
_LECUN = {"scale": 1, "fan": "in", **_TRUNCATED}
_INITIALIZERS: dict[str, dict[str, Any]] = {
    "random_uniform": {"scale": 0.05**2 / 3, "fan": "none", "distribution": "uniform"},
    "random_normal": {"scale": 0.05**2, "fan": "none"},
    "zeros": {"scale": 0},
    "glorot_uniform": {"scale": 1, "fan": "average", "distribution": "uniform"},
    "glorot_normal": {"scale": 1, "fan": "average", **_TRUNCATED},
    "he_uniform": {"scale": 2, "fan": "in", "distribution": "uniform"},
    "he_normal": {"scale": 2, "fan": "in", **_TRUNCATED},
    "lecun_normal": _LECUN,
    "VarianceScaling": _LECUN,
    "variance_scaling": _LECUN,
}
_PLUMBING = {
    LABEL: "name logging_dir allow_image_summary",
    SHARDING: "train_input_partition_dims eval_input_partition_dims",
    "It only concerns an exported model.": "model_output_keys",
    "A softmax changes no ranking, and predict always gives probabilities.": "model.output_softmax",
}


def read_classification(root: Section) -> None:
    task, model = root["task"], root["task.model"]
    task.put("task.type", "classification")
    task.inert_by_table(_PLUMBING)
    if task.map("freeze_backbone", "optimizer.frozen", bool):
        if any(is_under(task.key("freeze_backbone"), key) for key in task.ledger.allowed):
            # Commands that waive it keep their meaning.
            task.unsupported("freeze_backbone", "Leave out --allow to freeze the backbone.")
        else:
            task.put("optimizer.frozen", ["backbone"], "freeze_backbone")
    task.only("differential_privacy_config", None, lacking="differential privacy")
    if weights := task.map("init_checkpoint", "init.weights", str | None):
        task.put("init.weights", weights, "init_checkpoint")
        task.put("init.reset_head", False)
        parts = {"all": "all", "backbone": "backbone"}
        task.put("init.part", task.choose("init_checkpoint_modules", "init.part", parts, "all"))
    else:
        task.inert("There is no init_checkpoint.", "init_checkpoint_modules")

    model.put("task.num_classes", model.map("num_classes", "task.num_classes", int) or None)
    model.put("task.label_offset", "stored")
    size = model.map("input_size", "task.image.size", list[int])
    model.put("task.image.size", size[:2], "input_size")
    if size[2:] not in ([], [3]):
        model.unsupported("input_size", "Seedbed's images have 3 channels.")
    model.copy("dropout_rate", "task.dropout", float)
    model.put("task.head_init", model.choose("kernel_initializer", "task.head_init", _INITIALIZERS))
    kinds = ("resnet", "darknet", "vit")
    kind = selected(model["backbone"], "task.backbone.type", kinds, _OTHER_BACKBONES)
    if kind == "vit":
        read_vit(model["backbone.vit"])
        model.inert("A ViT has layer norms and GELU, whatever this says.", "norm_activation")
        devices = ("num_gpus", "distribution_strategy")
        root["runtime"].inert("With no batch norm, devices change no result.", *devices)
    else:
        _read_convolutional(model, kind, _norm(root, "task.backbone.norm"))
    if model.map("add_head_batch_norm", "task.head_norm", bool):
        norm = _norm(root, "task.head_norm" if kind == "vit" else "task.backbone.norm")
        model.put("task.head_norm", norm)
    _read_losses(task)
    _read_evaluation(task["evaluation"])


def _norm(root: Section, target: str) -> dict[str, Any]:
    stated, runtime = root["task.model.norm_activation"], root["runtime"]
    norm = {
        "momentum": stated.map("norm_momentum", f"{target}.momentum", float),
        "epsilon": stated.map("norm_epsilon", f"{target}.epsilon", float),
    }
    if stated.map("use_sync_bn", f"{target}.group_size", bool):
        runtime.inert(
            "Batch norm is synchronised, so devices change no result.",
            "num_gpus",
            "distribution_strategy",
        )
        return norm
    strategy = str(runtime.get("distribution_strategy")).lower()
    runtime.inert("Seedbed uses the devices that it finds.", "num_gpus", "distribution_strategy")
    if strategy in ("mirrored", "one_device", "off"):
        replicas = runtime.map("num_gpus", f"{target}.group_size", int)
        if replicas > 1:
            norm["group_size"] = max(
                root.get("task.train_data.global_batch_size", int) // replicas, 1
            )
    else:
        note = (
            "Upstream takes batch-norm statistics on each replica, and the file does not say how "
            f"many there were. Seedbed takes them over the batch; set {target}.group_size."
        )
        runtime.changed("distribution_strategy", note)
    return norm | {"unbiased_moving_variance": True}


def _read_convolutional(model: Section, kind: str, norm: dict[str, Any]) -> None:
    model.put("task.backbone", {"type": kind, "norm": norm})
    activations = _ACTIVATIONS | ({"leaky": "leaky_relu"} if kind == "darknet" else {})
    activation = model.choose("norm_activation.activation", "task.backbone.activation", activations)
    model.put("task.backbone.activation", activation)
    (_read_resnet if kind == "resnet" else _read_darknet)(model["backbone"][kind])


def _read_resnet(resnet: Section) -> None:
    def mapped(name: str, target: str, kind: Any) -> Any:
        return resnet.map(name, f"task.backbone.{target}", kind, RESNET[name])

    def put(target: str, value: Any, name: str = "") -> None:
        resnet.put(f"task.backbone.{target}", value, name)

    put("depth", depth := mapped("model_id", "depth", int), "model_id")
    put("width", width := _scaled_width(resnet, "depth_multiplier", 64, 4), "depth_multiplier")
    if not mapped("scale_stem", "stem_width", bool) and width != 64:
        put("stem_width", 64)
    put("stem", resnet.choose("stem_type", "task.backbone.stem", {"v0": "v0", "v1": "v1"}, "v0"))
    if mapped("replace_stem_max_pool", "stem_pool", bool):
        put("stem_pool", "conv")
    if depth >= 50:
        pools = mapped("resnetd_shortcut", "shortcut", bool)
    else:
        pools = resnet.despite_upstream("resnetd_shortcut", "task.backbone.shortcut", bool, False)
    put("shortcut", "average_pool" if pools else "strided")
    put("se_ratio", mapped("se_ratio", "se_ratio", float | None) or 0, "se_ratio")
    rate = "stochastic_depth_drop_rate"
    put("stochastic_depth", mapped(rate, "stochastic_depth", float | None) or 0, rate)
    resnet.only("bn_trainable", True)
    put("uniform_stages", True)
    put("padding", "same")
    put("init", _LECUN)


def _read_darknet(darknet: Section) -> None:
    kinds = {"darknet53": False, "cspdarknet53": True}
    darknet.put(
        "task.backbone.csp", darknet.choose("model_id", "task.backbone.csp", kinds, "cspdarknet53")
    )
    darknet.put("task.backbone.width", _scaled_width(darknet, "width_scale", 32, 6), "width_scale")
    depth = darknet.map("depth_scale", "task.backbone.blocks", float, 1.0)
    if not 1 <= depth < 2:
        darknet.unsupported("depth_scale", "Outside 1 to 2, upstream drops or repeats the stem.")
        depth = 1
    top = darknet.map("max_level", "task.backbone.blocks", int, 5)
    darknet.put(
        "task.backbone.blocks",
        [int(n * depth) for n in (1, 2, 8, 8, 4)[: max(top, 0)]],
        "max_level",
    )
    darknet.inert("A classifier reads only the top level.", "min_level")
    darknet.only("dilate", False, lacking="dilated Darknet")
    darknet.only("use_separable_conv", False, lacking="separable Darknet")
    darknet.only("use_reorg_input", False, lacking="reorganised input")


def _scaled_width(section: Section, name: str, base: int, levels: int) -> int:
    scale = section.map(name, "task.backbone.width", float, 1.0)
    width = int(base * min(scale, 1000))
    if any(int(base * 2**level * min(scale, 1000)) != width * 2**level for level in range(levels)):
        section.unsupported(name, f"Seedbed's widths double exactly. Use a multiple of 1/{base}.")
    return width


def _read_losses(task: Section) -> None:
    losses = task["losses"]
    weight = losses.copy("loss_weight", "task.loss_weight", float)
    l2 = losses.map("l2_weight_decay", "optimizer.kernel_l2_loss", float | None) or 0
    losses.put("optimizer.kernel_l2_loss", weight * l2, "l2_weight_decay")
    if l2 and task.get("model.backbone.type") == "vit":
        losses.put("optimizer.kernel_l2_exempt", ["backbone/block.*"])  # As upstream, in effect.
    mix, target = task["train_data.mixup_and_cutmix"], "task.loss.label_smoothing"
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
        losses.inert("With mixing, upstream reads the smoothing there.", "label_smoothing")
    elif is_multi_label or (losses.get("one_hot", bool) and not is_binary):
        loss["label_smoothing"] = losses.map("label_smoothing", target, float)
    else:
        loss["label_smoothing"] = losses.despite_upstream("label_smoothing", target, float, 0.0)
    losses.put("task.loss", loss, "label_smoothing")


def _read_evaluation(evaluation: Section) -> None:
    evaluation.put("task.top_k", [evaluation.map("top_k", "task.top_k", int)], "top_k")
    names = ("precision_and_recall_thresholds", "report_per_class_precision_and_recall")
    evaluation.inert("It is off.", *names)
    for name in filter(evaluation.get, names):
        evaluation.changed(
            name, "Seedbed scores each class's precision and recall, with no threshold."
        )
