"""Compares an export with the run, before anything is written."""

import logging
from collections.abc import Collection

import numpy as np

from seedbed.data import Batch
from seedbed.errors import RunError
from seedbed.exports.served import Runner, Served

logger = logging.getLogger(__name__)

TOLERANCE = 1e-4
_TIE = 1e-6


class MismatchError(RunError):
    """An export computes something other than the run."""


def check(model: Served, run: Runner, name: str, ignored: Collection[str] = ()) -> None:
    """Raises MismatchError unless `run` gives the model's outputs. `name` says what runs it."""
    batches, where = model.inputs_to_check
    worst, has_compared_boxes = 0.0, False
    for inputs in batches:
        expected, found = model.run(inputs), run(inputs)
        tied = _tied_detections(expected)
        has_compared_boxes |= tied is None or not tied.all()
        for output, ours in expected.items():
            if output in ignored:
                continue
            if not np.isfinite(ours).all():
                raise RunError(f"The model's {output} are not finite. Export an earlier --step.")
            theirs = found[output]
            if tied is not None and output in ("boxes", "classes", "masks"):
                ours, theirs = ours[~tied], theirs[~tied]
            error = _relative_error(ours, theirs)
            if np.isnan(error) or error > TOLERANCE:
                raise MismatchError(
                    f"On {where}, the {output} of {name} differ from the run's by {error:.1e}, so "
                    "nothing was written. Use another --format."
                )
            worst = max(worst, error)
    if has_compared_boxes:
        closeness = f"within {worst:.0e}" if worst else "exactly"
        logger.info("On %s, %s agrees with the run %s.", where, name, closeness)
    else:
        logger.warning(
            "The model found nothing distinct in %s, so the boxes of %s were not compared with "
            "the run's. Add --data with images in which it finds something.",
            where,
            name,
        )


def _relative_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Returns the largest difference, as a share of the largest value where that is above 1."""
    rounding = 1 if ours.dtype == np.uint8 else 0  # A mask's byte may fall on either side.
    ours = ours.astype(np.float32, copy=False)
    error = np.abs(theirs - ours).max(initial=0) - rounding
    return float(np.maximum(error, 0) / np.abs(ours).max(initial=1))


def _tied_detections(outputs: Batch) -> np.ndarray | None:
    """Marks the detections whose order rounding decides, so only their scores can be compared."""
    if not {"boxes", "scores", "classes"} <= outputs.keys():
        return None
    scores = outputs["scores"]
    return np.asarray((np.abs(scores[:, :, None] - scores[:, None]) < _TIE).sum(2) > 1)
