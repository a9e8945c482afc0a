"""Reads the keys directly under `task` that several model families share."""

from seedbed.importers.ledger import Section
from seedbed.importers.reasons import LABEL


def read_common_keys(task: Section) -> None:
    """Handles the labels and the differential-privacy section that most tasks have."""
    task.inert(LABEL, "name", "allow_image_summary")
    task.require("differential_privacy_config", None, feature="differential privacy")


def read_freezing(task: Section) -> None:
    """Translates `freeze_backbone`."""
    if task.map("freeze_backbone", "optimizer.frozen", bool):
        task.put("optimizer.frozen", ["backbone"], "freeze_backbone")


def read_initial_weights(task: Section) -> None:
    """Translates a classifier's `init_checkpoint`, for the whole model or only the backbone."""
    if weights := task.map("init_checkpoint", "init.weights", str | None):
        task.put("init.weights", weights, "init_checkpoint")
        task.put("init.reset_head", False)
        parts = {"all": "all", "backbone": "backbone"}
        task.copy_choice("init_checkpoint_modules", "init.part", parts, "all")
    else:
        task.inert("There is no init_checkpoint.", "init_checkpoint_modules")


def read_detector_checkpoint(task: Section) -> None:
    """Translates a detector's `init_checkpoint`: the whole model, or its backbone and decoder."""
    weights = task.map("init_checkpoint", "init.weights", str | None)
    if not weights:
        task.inert("There is no init_checkpoint.", "init_checkpoint_modules")
        return
    task.put("init.weights", weights, "init_checkpoint")
    modules = task.map("init_checkpoint_modules", "init.part", str | list[str])
    if modules == "all":
        task.put("init.reset_head", False)
    elif "backbone" not in modules:  # Upstream looks for these two words, in a text or a list.
        task.unsupported("init_checkpoint_modules", "Write all, backbone or [backbone, decoder].")
    else:
        task.put("init.part", "backbone_and_neck" if "decoder" in modules else "backbone")


def read_annotation_file(task: Section) -> None:
    """Reports `annotation_file` as `changed`, since Seedbed scores against the validation split."""
    task.inert("Seedbed always scores each class too.", "per_category_metrics")
    task.inert("It is off.", "annotation_file")
    if task.get("annotation_file", str | None):
        task.changed(
            "annotation_file",
            "Seedbed scores against the validation split's own objects. To score against this "
            "file, set data.validation={type: coco, annotations: FILE, images: FOLDER}.",
        )


def read_scored_detections(task: Section, reported: int) -> None:
    """Reports `max_num_eval_detections` as `changed` if it is below the `reported` detections."""
    task.inert("Every detection is scored.", "max_num_eval_detections")
    if task.get("max_num_eval_detections", int) < reported:
        task.changed("max_num_eval_detections", "Seedbed scores all of task.detections.count.")
