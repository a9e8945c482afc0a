"""Which experiment a file belongs to. The file itself need not say."""

import difflib
import re

from seedbed.errors import InputError, UnsupportedError
from seedbed.importers.garden.bases import BASES, DETECTORS, RESNET_RS, VIDEOS
from seedbed.importers.ledger import Ledger

_A_DETECTOR = "a detector (RetinaNet or Mask R-CNN)"
_RANKER = "a ranking model (DLRM or DCN)"
_VIDEO = "a video model"
_DETECTORS = {"RetinaNet": "retinanet", "Mask R-CNN": "maskrcnn", _A_DETECTOR: ""}
# A pattern for the keys that only this kind of model has. The first to match names it.
_MODELS = {
    "a ResNet with quantisation-aware training (QAT)": r"task\.quantization",
    "a model in the legacy classifier_trainer schema": r"^train_dataset\.",
    "BERT or another text model": r"task\.(hub_module_url|metric_type|model\.encoder)",
    _RANKER: r"model\.((bottom|top)_mlp|vocab_sizes|interaction|embedding_dim)|\.lr_config",
    "Cascade R-CNN": r"\.cascade_(iou_thresholds|class_ensemble)",
    "Mask R-CNN": r"model\.(include_mask|(mask|rpn|detection)_head|roi_)",
    "YOLO": r"smart_bias_lr|model\.(base|filter|anchor_boxes|_?boxes|darknet_based_model)\b",
    "a segmentation model (DeepLab)": r"losses\.ignore_label|decoder\.aspp|head\.level",
    "RetinaNet": r"model\.head\.|focal_loss_",
    _A_DETECTOR: r"annotation_file|model\.(anchor|detection_generator|decoder|min_level)|parser\.",
    _VIDEO: r"_data\.(feature_shape|temporal_stride|num_test_c)|resnet_3d",
}
_BACKBONES = ("resnet", "darknet", "vit", "spinenet", "resnet_3d", "resnet_3d_rs")
_SPELT = {
    "mobilenet": "MobileNet",
    "spinenet": "SpineNet",
    "spinenet_mobile": "SpineNet-Mobile",
    "dilated_resnet": "dilated ResNet",
    "movinet": "MoViNet",
    "yolov7": "YOLOv7",
}


def choose_base(ledger: Ledger, base: str | None, text: str) -> str:
    """Raises UnsupportedError for a model that Seedbed does not have."""
    comment = re.search(r"#.{0,200}--experiment(?:_type)?[= ]([\w/]+)", text)
    named = base or (comment[1] if comment else None)
    if base and base not in BASES and (close := difflib.get_close_matches(base, BASES, 1, 0.9)):
        raise InputError(f"--base {base}: there is no such experiment. Did you mean {close[0]}?")
    backbone = _backbone(ledger)
    model, key = _marked_model(ledger)
    if model == _A_DETECTOR and backbone == "darknet":
        model = None  # The YOLO fork's classifiers have levels and a parser too.
    family = _yolo_experiment(ledger) if model == "YOLO" else None
    named = named or (None if family in BASES else family)
    if (
        model not in (None, "YOLO", _RANKER, _VIDEO, *_DETECTORS)
        or backbone not in (None, *_BACKBONES)
        or named not in (None, *BASES)
    ):
        raise _refusal(ledger.place_of(key), model, backbone, named)
    if base:
        return base
    if family:
        chosen = named or family
    elif model == _RANKER:  # The two experiments differ in nothing else.
        is_dot = ledger["task.model"].get("interaction") in (None, "dot")
        chosen = named or ("dlrm_criteo" if is_dot else "dcn_criteo")
    elif model == _VIDEO or str(backbone).startswith("resnet_3d"):
        chosen = named or f"video_classification_{ledger['task.train_data'].get('name')}"
        if chosen not in BASES:
            raise _no_base(ledger, list(VIDEOS))
    elif model is not None or backbone == "spinenet":
        chosen = named or _inferred_detector(ledger, model, backbone)
    else:
        chosen = named or _inferred(ledger, backbone)
    reason = "a comment in the file names it" if named else "the file's model points to it"
    ledger.assumed["--base"] = chosen, f"The experiment under the file: {reason}."
    return chosen


def _yolo_experiment(ledger: Ledger) -> str:
    """In the fork's later schema, which Seedbed does not read, `base` is no longer a name."""
    model = ledger["task.model"]
    if model.stated("base") and not isinstance(model.get("base"), str):
        return "yolo_custom"
    return "yolo_v4_coco" if model.stated("base") or model.stated("filter") else "yolo_darknet"


def _backbone(ledger: Ledger) -> str | None:
    section = ledger["task.model.backbone"]
    below = (key.removeprefix(f"{section.prefix}.") for key in section.stated())
    branches = {key.partition(".")[0] for key in below if key != section.prefix}
    kind = section.get("type") or (branches.pop() if len(branches) == 1 else None)
    return None if kind in (None, "type") else str(kind)


def _marked_model(ledger: Ledger) -> tuple[str | None, str]:
    """With the key that gives it away."""
    marks = (
        (model, key)
        for model, pattern in _MODELS.items()
        for key, entry in ledger.entries.items()
        if re.search(pattern, key) and entry.value not in (None, False)
    )
    return next(marks, (None, "task.model.backbone.type"))


def _refusal(
    place: str, model: str | None, backbone: str | None, named: str | None
) -> UnsupportedError:
    on = f" with the backbone {backbone}" if backbone else ""
    on += f" ({_SPELT[backbone]})" if backbone in _SPELT else ""
    return UnsupportedError(
        f"{place}: Seedbed does not have {model or 'a model'}{on}"
        f"{f' of the experiment {named}' if named else ''}. Of Model Garden's it reads these: "
        f"{', '.join(BASES)}."
    )


def _inferred_detector(ledger: Ledger, model: str | None, backbone: str | None) -> str:
    body = "spinenet" if backbone == "spinenet" else "resnetfpn"
    if family := _DETECTORS.get(model or ""):
        return f"{family}_{body}_coco"
    raise _no_base(ledger, [name for name in DETECTORS if body in name])


def _no_base(ledger: Ledger, names: list[str]) -> InputError:
    return InputError(
        f"{ledger.source}: does not tell which experiment it overrides. Add --base with what "
        f"upstream had as --experiment: {', '.join(names)}."
    )


def _inferred(ledger: Ledger, backbone: str | None) -> str:
    if backbone == "darknet" or (backbone is None and ledger["task"].stated("logging_dir")):
        return "darknet_classification"
    resnet = ledger["task.model.backbone.resnet"]
    marks = [resnet.get(name) == value for name, value in RESNET_RS.items()]
    # A full dump states everything, and so means the same over any of them.
    is_dump = ledger["trainer"].stated("max_to_keep") and all(map(resnet.stated, RESNET_RS))
    if backbone == "resnet" and (all(marks) or not any(marks) or is_dump):
        return "resnet_rs_imagenet" if all(marks) else "resnet_imagenet"
    if (
        backbone == "vit"
        and ledger["trainer"].stated("max_to_keep")
        and ledger["task.model.backbone.vit"].stated("output_encoded_tokens")
    ):
        return "vit_imagenet_pretrain"
    raise _no_base(ledger, list(BASES))
