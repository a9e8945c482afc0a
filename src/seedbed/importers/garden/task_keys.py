"""The keys directly under `task` that several families read alike."""

from seedbed.importers.ledger import Section, is_under
from seedbed.importers.reasons import LABEL


def read_basics(task: Section) -> None:
    task.inert(LABEL, "name", "allow_image_summary")
    task.only("differential_privacy_config", None, lacking="differential privacy")


def read_freezing(task: Section) -> None:
    if task.map("freeze_backbone", "optimizer.frozen", bool):
        if any(is_under(task.key("freeze_backbone"), key) for key in task.ledger.allowed):
            # Commands that waive it keep their meaning.
            task.unsupported("freeze_backbone", "Leave out --allow to freeze the backbone.")
        else:
            task.put("optimizer.frozen", ["backbone"], "freeze_backbone")


def read_initial_weights(task: Section) -> None:
    if weights := task.map("init_checkpoint", "init.weights", str | None):
        task.put("init.weights", weights, "init_checkpoint")
        task.put("init.reset_head", False)
        parts = {"all": "all", "backbone": "backbone"}
        task.put("init.part", task.choose("init_checkpoint_modules", "init.part", parts, "all"))
    else:
        task.inert("There is no init_checkpoint.", "init_checkpoint_modules")


def read_start(task: Section, backbone: str, lacking: str) -> None:
    """Only a backbone of this kind can be loaded. `lacking` says so."""
    if not (weights := task.map("init_checkpoint", "init.weights", str | None)):
        task.inert("There is no init_checkpoint.", "init_checkpoint_modules")
        return
    task.put("init.weights", weights, "init_checkpoint")
    task.put("init.part", "backbone")
    if task.map("init_checkpoint_modules", "init.part") not in ("backbone", ["backbone"]):
        task.unsupported("init_checkpoint_modules", lacking)
    if task.get("model.backbone.type") != backbone:
        task.unsupported("init_checkpoint", lacking)


def read_annotation_file(task: Section) -> None:
    task.inert("Seedbed always scores each class too.", "per_category_metrics")
    task.inert("It is off.", "annotation_file")
    if task.get("annotation_file", str | None):
        task.changed(
            "annotation_file",
            "Seedbed scores against the validation split's own objects. To score against this "
            "file, set data.validation={type: coco, annotations: FILE, images: FOLDER}.",
        )


def read_scored_detections(task: Section, reported: int) -> None:
    task.inert("Every detection is scored.", "max_num_eval_detections")
    if task.get("max_num_eval_detections", int) < reported:
        task.changed("max_num_eval_detections", "Seedbed scores all of task.detections.count.")
