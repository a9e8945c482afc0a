"""Reads the keys that releases 2.4 to 2.19 wrote into their dumps, and that 2.20 no longer has.

The detectors' old NMS keys are read beside the keys that replaced them.
"""

from seedbed.importers.garden.bases import RANKERS, VIDEOS
from seedbed.importers.ledger import Section


def read_retired_keys(root: Section, base: str) -> None:
    """Gives a status to the keys that only earlier releases of this experiment have."""
    if base in RANKERS:
        names = ("tensorboard.track_lr", "tensorboard.write_model_weights")
        root["trainer"].inert("Upstream never reads it.", *names)
    if base in VIDEOS:
        _read_video(root["task"])


def _read_video(task: Section) -> None:
    task.require("model.add_head_batch_norm", False, feature="norm before a video model's head")
    for data in (task["train_data"], task["validation_data"]):
        data.inert("Upstream never reads it.", "num_devices", "num_channels")
    resnet = task["model.backbone.resnet_3d"]
    if task.get("model.backbone.type") != "resnet_3d":
        return
    for part, ours in (("conv", "stem_temporal_stride"), ("pool", "pool_temporal_stride")):
        old, new = f"stem_temporal_{part}_stride", f"stem_{part}_temporal_stride"
        if resnet.stated(old) and resnet.stated(new):
            resnet.inert(f"{new} takes precedence over it.", old)
        elif resnet.stated(old):
            resnet.copy(old, f"task.backbone.{ours}", int)
