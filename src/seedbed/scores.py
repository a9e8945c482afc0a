"""Results as plain data, and the two forms in which they are written."""

import json
import math
from typing import Any

from seedbed.plurals import counted

Scores = dict[str, Any]
"""Results by name, in types that JSON can hold."""

HEADLINES = (
    *("top1", "top5", "micro_ap", "macro_ap", "ap", "ap50", "mask_ap", "mask_ap50"),
    *("auc", "log_loss", "rmse", "bits_per_token", "bits_per_byte", "loss"),
)
"""The scores by which the tasks are usually judged, in order of preference."""


def single_numbers(scores: Scores) -> dict[str, float]:
    """Returns the scores of an evaluation that are single numbers, with the main one first."""
    numbers = {name: x for name, x in scores.items() if isinstance(x, float) and name != "time"}
    return {name: numbers[name] for name in HEADLINES if name in numbers} | numbers


def summary(scores: Scores) -> str:
    """Returns one line with an evaluation's single numbers."""
    numbers = [f"{name} {x:.4f}" for name, x in single_numbers(scores).items()]
    numbers += [f"({scores['note']})"] if "note" in scores else []
    return f"{scores['split']} ({coverage(scores)}): {'  '.join(numbers)}"


def coverage(scores: Scores) -> str:
    """Describes what was scored, as in "48 of 63 examples, 5 also in training"."""
    examples, total = scores["examples"], scores.get("total")
    parts = [counted(examples, "example")]
    if total and examples < total:
        parts = [f"{examples:,} of {total:,} examples"]
    if scores.get("unreadable"):
        parts.append(f"{scores['unreadable']:,} unreadable")
    if scores.get("overlap"):
        parts.append(f"{scores['overlap']:,} also in training")
    if scores.get("leave_one_out"):
        parts.append(f"{scores['leave_one_out']:,} with leave-one-out sets")
    return ", ".join(parts)


def to_json(value: Any, indent: int | None = None) -> str:
    """Returns strict JSON, in which NaN and infinity become null."""
    return json.dumps(_finite(value), indent=indent)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
