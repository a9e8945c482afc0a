"""Results as plain data, and the two forms in which they are written."""

import json
import math
from typing import Any

Scores = dict[str, Any]
"""Results by name, in types that JSON can hold."""

_SHOWN_SCORE = 0.5


def worth_showing(detections: list[Scores], min_score: float | None) -> list[Scores]:
    """A scorer wants every faint guess, but a person does not."""
    least = _SHOWN_SCORE if min_score is None else min_score
    return [each for each in detections if each["score"] >= least]


def summary(scores: Scores) -> str:
    """One line with an evaluation's single numbers."""
    numbers = [f"{k} {x:.4f}" for k, x in scores.items() if isinstance(x, float) and k != "time"]
    left_out = f", {scores['unreadable']:,} unreadable" if scores.get("unreadable") else ""
    numbers += [f"({scores['note']})"] if "note" in scores else []
    return f"{scores['split']} ({scores['examples']:,} examples{left_out}): {'  '.join(numbers)}"


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN and infinity become null."""
    return json.dumps(_finite(value), indent=indent)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
