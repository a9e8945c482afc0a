"""Works out which base experiment a file overrides, since the file need not say."""

import difflib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from seedbed.errors import InputError, UnsupportedError
from seedbed.importers.garden.backbones import DETECTOR_BACKBONES
from seedbed.importers.garden.bases import BASES, CLASSIFIERS, DETECTORS, RESNET_RS, VIDEOS
from seedbed.importers.ledger import Ledger

_A_DETECTOR = "a detector (RetinaNet or Mask R-CNN)"
_RANKER = "a ranking model (DLRM or DCN)"
_VIDEO = "a video model"
# Each pattern matches the names of the experiments that a file of this model may override.
_DETECTORS = {
    "RetinaNet": "retinanet",
    "Mask R-CNN": "maskrcnn",
    "Cascade R-CNN": "cascadercnn|maskrcnn_(?!spinenet)",
    _A_DETECTOR: "",
}
_PANOPTIC = "panoptic_fpn_coco"
# Each pattern matches keys that only this kind of model has. The first match wins.
_MODELS = {
    "a ResNet with quantisation-aware training (QAT)": r"task\.quantization",
    "a model in the legacy classifier_trainer schema": r"^train_dataset\.",
    "BERT or another text model": r"task\.(hub_module_url|metric_type|model\.encoder)",
    _RANKER: r"model\.((bottom|top)_mlp|vocab_sizes|interaction|embedding_dim)|\.lr_config",
    "a panoptic segmentation model": r"panoptic|semantic_segmentation_|segmentation_model",
    "DeepMAC (a Mask R-CNN with a deep mask head)": r"convnet_variant|use_gt_boxes_for_masks",
    "CenterNet": r"heatmap_bias|gaussian_iou|\.peak_(error|extract)|backbone\.hourglass",
    "Model Garden's DETR": r"model\.num_(queries|encoder_layers)|losses\.lambda_",
    "Cascade R-CNN": r"\.cascade_(iou_thresholds|class_ensemble)",
    "Mask R-CNN": r"model\.(include_mask|(mask|rpn|detection)_head|roi_)",
    "YOLO": r"smart_bias_lr|model\.(base|filter|anchor_boxes|_?boxes|darknet_based_model)\b",
    "a segmentation model (DeepLab)": r"losses\.ignore_label|decoder\.aspp|head\.level",
    "RetinaNet": r"model\.head\.|focal_loss_",
    _A_DETECTOR: r"annotation_file|model\.(anchor|detection_generator|decoder|min_level)|parser\.",
    _VIDEO: r"_data\.(feature_shape|temporal_stride|num_test_c)|resnet_3d",
}
_BACKBONES = (*DETECTOR_BACKBONES, "darknet", "vit", "resnet_3d", "resnet_3d_rs")
_DISPLAY_NAMES = {
    "mobilenet": "MobileNet",
    "spinenet": "SpineNet",
    "spinenet_mobile": "SpineNet-Mobile",
    "dilated_resnet": "dilated ResNet",
    "movinet": "MoViNet",
    "maxvit": "MaxViT",
    "revnet": "RevNet",
    "yolov7": "YOLOv7",
}
_CONVOLUTIONAL = ["resnet_imagenet", "resnet_rs_imagenet", "mobilenet_imagenet"]
_FORMER_NAMES = {"retinanet_spinenet_mobile_coco": "retinanet_mobile_coco"}
_ONLY_IN_DUMPS = ("runtime.num_packs", "trainer.max_to_keep", "trainer.train_tf_function")


class Reading(NamedTuple):
    """What a file means if it overrides one particular experiment."""

    settings: dict[str, Any]
    misfits: int
    """The number of its errors and unsupported keys."""


def choose_base(
    ledger: Ledger, base: str | None, text: str, read_as: Callable[[str], Reading]
) -> str:
    """Returns the name of the base experiment: `base`, one named in a comment, or an inferred one.

    Raises `UnsupportedError` for a model that Seedbed does not have, and `InputError` if the
    file fits several experiments that give it different meanings.
    """
    comment = re.search(r"#.{0,200}--experiment(?:_type)?[= ]([\w/]+)", text)
    named = base or None
    if comment and not named:
        named = _FORMER_NAMES.get(comment[1], comment[1])
    # Upstream's panoptic configs state nothing that a Mask R-CNN lacks. Only their folder tells.
    if not named and re.search(r"/panoptic(_maskrcnn)?/configs/", f"/{ledger.source}"):
        named = _PANOPTIC
    if base and base not in BASES:
        close = difflib.get_close_matches(base, BASES, n=1, cutoff=0.9)
        if close:
            raise InputError(
                f"--base {base}: there is no such experiment. Did you mean {close[0]}?"
            )
    backbone = _backbone(ledger)
    model, key = _identify_model(ledger)
    if model == _A_DETECTOR and backbone == "darknet":
        model = None  # The YOLO fork's classifiers have levels and a parser too.
    family = _yolo_experiment(ledger) if model == "YOLO" else None
    if not named and family not in BASES:
        named = family
    if (
        model not in (None, "YOLO", _RANKER, _VIDEO, *_DETECTORS)
        or backbone not in (None, *_BACKBONES)
        or named not in (None, *BASES)
    ):
        raise _unsupported_model_error(ledger.place_of(key), model, backbone, named)
    if base:
        return base
    chosen = named or family or _only_fitting(ledger, _candidates(ledger, model, backbone), read_as)
    reason = "a comment in the file names it" if named else "it was inferred from the file's model"
    ledger.assumed["--base"] = chosen, f"The experiment that the file overrides: {reason}."
    return chosen


def _yolo_experiment(ledger: Ledger) -> str:
    """Returns the experiment whose schema a YOLO config follows.

    In the fork's later schema, `yolo_custom`, which Seedbed does not read, `base` is not a string.
    """
    model = ledger["task.model"]
    if model.stated("base") and not isinstance(model.get("base"), str):
        return "yolo_custom"
    if model.stated("base") or model.stated("filter"):
        return "yolo_v4_coco"
    # A dump states both keys, so it means the same whichever experiment is its base.
    return "scaled_yolo" if model.get("loss.use_scaled_loss") is True else "yolo_darknet"


def _backbone(ledger: Ledger) -> str | None:
    """Returns the backbone's `type`, or else the name of its only subsection."""
    section = ledger["task.model.backbone"]
    below = (key.removeprefix(f"{section.prefix}.") for key in section.stated())
    branches = {key.partition(".")[0] for key in below if key != section.prefix}
    kind = section.get("type") or None
    if kind is None and len(branches) == 1:
        kind = branches.pop()
    return None if kind in (None, "type") else str(kind)


def _identify_model(ledger: Ledger) -> tuple[str | None, str]:
    """Returns the kind of model that the file's keys reveal, and the key that reveals it."""
    for model, pattern in _MODELS.items():
        for key, entry in ledger.entries.items():
            if re.search(pattern, key) and entry.value not in (None, False):
                return model, key
    return None, "task.model.backbone.type"


def _unsupported_model_error(
    place: str, model: str | None, backbone: str | None, named: str | None
) -> UnsupportedError:
    description = model or "a model"
    if backbone:
        description += f" with the backbone {backbone}"
    if backbone in _DISPLAY_NAMES:
        description += f" ({_DISPLAY_NAMES[backbone]})"
    if named:
        description += f" of the experiment {named}"
    return UnsupportedError(
        f"{place}: Seedbed does not have {description}. "
        f"From Model Garden, it imports these experiments: {', '.join(BASES)}."
    )


def _candidates(ledger: Ledger, model: str | None, backbone: str | None) -> list[str]:
    """Returns the experiments that have the file's kind of model and, if any does, its backbone."""
    if model == _RANKER:  # The two experiments differ in nothing else.
        is_dot = ledger["task.model"].get("interaction") in (None, "dot")
        return ["dlrm_criteo" if is_dot else "dcn_criteo"]
    if model == _VIDEO or str(backbone).startswith("resnet_3d"):
        of_data_set = f"video_classification_{ledger['task.train_data'].get('name')}"
        return [of_data_set] if of_data_set in VIDEOS else list(VIDEOS)
    if model is not None or (str(backbone).startswith("spinenet") and not _is_dump(ledger)):
        return _detectors(ledger, model, backbone)
    return _classifiers(ledger, backbone)


def _detectors(ledger: Ledger, model: str | None, backbone: str | None) -> list[str]:
    family = [name for name in DETECTORS if re.match(_DETECTORS.get(model or "", ""), name)]
    if backbone is None and "mobilenet" in str(ledger["task"].get("init_checkpoint")).lower():
        backbone = "mobilenet"
    fitting = _with_backbone(family, backbone)
    if backbone and not fitting:
        body = "mobile" if "mobile" in backbone else "resnetfpn"
        fitting = [name for name in family if body in name]
    return fitting or family


def _classifiers(ledger: Ledger, backbone: str | None) -> list[str]:
    if backbone is None:
        is_darknet = ledger["task"].stated("logging_dir")
        return ["darknet_classification"] if is_darknet else list(BASES)
    resnet = ledger["task.model.backbone.resnet"]
    rs_matches = [resnet.get(name) == value for name, value in RESNET_RS.items()]
    if backbone == "resnet" and all(rs_matches):
        return ["resnet_rs_imagenet"]
    if backbone == "resnet" and any(rs_matches):
        return ["resnet_imagenet", "resnet_rs_imagenet"]
    if backbone in ("resnet", "dilated_resnet"):
        return ["resnet_imagenet"]
    return _with_backbone(list(CLASSIFIERS), backbone) or _CONVOLUTIONAL


def _with_backbone(names: list[str], backbone: str | None) -> list[str]:
    return [name for name in names if BASES[name]["task"]["model"]["backbone"]["type"] == backbone]


def _is_dump(ledger: Ledger) -> bool:
    return all(key in ledger.entries for key in _ONLY_IN_DUMPS)


def _only_fitting(ledger: Ledger, names: list[str], read_as: Callable[[str], Reading]) -> str:
    """Returns the experiment that fits the file best, or the first of those that agree on it."""
    # A dump states every key of its release. Any later key has its class's default in `names[0]`.
    if len(names) == 1 or _is_dump(ledger):
        return names[0]
    readings = {name: read_as(name) for name in names}
    fewest = min(reading.misfits for reading in readings.values())
    fitting = [name for name in names if readings[name].misfits == fewest]
    if all(readings[name] == readings[fitting[0]] for name in fitting):
        return fitting[0]
    message = (
        f"{ledger.source}: does not say which experiment it overrides. Add --base with the "
        f"value of upstream's --experiment: {', '.join(fitting)}."
    )
    if any(name.startswith("maskrcnn") for name in fitting):
        message += f" If it was {_PANOPTIC}, Seedbed does not have that model."
    raise InputError(message)
