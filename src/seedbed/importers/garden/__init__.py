"""Imports TensorFlow Model Garden's YAML: a full dump, or the overrides of a named experiment."""

import copy

from seedbed.importers.garden.bases import BASES, DETECTORS, RANKERS, VIDEOS
from seedbed.importers.garden.classification import read_classification
from seedbed.importers.garden.detection import read_detection
from seedbed.importers.garden.detection_inputs import read_detection_inputs
from seedbed.importers.garden.experiments import Reading, choose_base
from seedbed.importers.garden.inputs import read_inputs
from seedbed.importers.garden.mobile_backbones import exempt_unregularised_kernels
from seedbed.importers.garden.optimizers import read_optimizer
from seedbed.importers.garden.parse import leaves, owns, parse, recognises
from seedbed.importers.garden.ranking import (
    read_ranking,
    read_ranking_inputs,
    read_ranking_optimizers,
)
from seedbed.importers.garden.releases import read_retired_keys
from seedbed.importers.garden.restrictions import check_restrictions
from seedbed.importers.garden.schedules import read_schedule
from seedbed.importers.garden.trainer import read_runtime, read_trainer
from seedbed.importers.garden.video import read_video, read_video_inputs
from seedbed.importers.garden.yolo import read_yolo
from seedbed.importers.garden.yolo_fork import read_fork, read_fork_inputs
from seedbed.importers.garden.yolo_inputs import read_yolo_inputs
from seedbed.importers.ledger import Ledger

NAME = "model_garden"
_TASK_READERS = {
    **dict.fromkeys(DETECTORS, (read_detection, read_detection_inputs)),
    **dict.fromkeys(("yolo_darknet", "scaled_yolo"), (read_yolo, read_yolo_inputs)),
    "yolo_v4_coco": (read_fork, read_fork_inputs),
    **dict.fromkeys(RANKERS, (read_ranking, read_ranking_inputs)),
    **dict.fromkeys(VIDEOS, (read_video, read_video_inputs)),
}

__all__ = ["NAME", "owns", "parse", "read", "recognises"]


def read(ledger: Ledger, base: str | None, text: str) -> str:
    """Translates the ledger's keys, and returns the name of the experiment that they override."""

    def read_copy(name: str) -> Reading:
        trial = copy.deepcopy(ledger)
        _read_as(trial, name)
        trial.close()
        unsupported = sum(finding.status == "unsupported" for finding in trial.findings.values())
        return Reading(trial.draft.tree, unsupported + len(trial.errors))

    base = choose_base(ledger, base, text, read_copy)
    _read_as(ledger, base)
    return base


def _read_as(ledger: Ledger, base: str) -> None:
    ledger.defaults = {".".join(path): value for path, value in leaves(BASES[base])}
    task_readers = _TASK_READERS.get(base, (read_classification, read_inputs))
    optimizer_readers = (
        (read_ranking_optimizers,) if base in RANKERS else (read_schedule, read_optimizer)
    )
    shared_readers = (exempt_unregularised_kernels, read_trainer)
    for step in (read_runtime, *task_readers, *shared_readers, *optimizer_readers):
        with ledger.collecting_errors():
            step(ledger[""])
    with ledger.collecting_errors():
        read_retired_keys(ledger[""], base)
        check_restrictions(ledger[""], base)
