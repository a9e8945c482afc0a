"""Charts what the runs logged against their steps."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from seedbed.reports.charts import Line, colour_of, over_steps
from seedbed.reports.markup import Html, folded, legend, note, tag
from seedbed.reports.table import RunLog, numbers_in

_CHARTS_IN_VIEW = 6


def curves(logs: Sequence[RunLog]) -> Iterator[Html]:
    """Yields the charts. Colours stand for the splits of a single run, or else for the runs."""
    by_title = lines_by_title(logs)
    if not by_title:
        yield note("There are no curves: no score has been logged at two steps yet.")
        return
    yield legend({x.name: x.colour for lines in by_title.values() for x in lines}.items())
    charts = [over_steps(title, lines) for title, lines in by_title.items()]
    yield tag("div.charts", *charts[:_CHARTS_IN_VIEW])
    if rest := charts[_CHARTS_IN_VIEW:]:
        yield folded(f"More curves ({len(rest)})", tag("div.charts", *rest))


def lines_by_title(logs: Sequence[RunLog]) -> dict[str, list[Line]]:
    """Returns each chart's lines, in the order of the page."""
    points = [_points(log) for log in logs]
    keys = sorted(dict.fromkeys(key for each in points for key in each), key=_chart_order)
    splits = list(dict.fromkeys(["train", *(split for split, _ in keys)]))
    lines = collections.defaultdict(list)
    for split, name in keys:
        for rank, (log, each) in enumerate(zip(logs, points, strict=True)):
            if (split, name) not in each:
                continue
            x, y = np.array(each[split, name], float).T
            if len(logs) == 1:
                lines[name].append(Line(split, colour_of(splits.index(split)), x, y))
            else:
                lines[f"{split} {name}"].append(Line(log.name, colour_of(rank), x, y))
    return {
        title: each
        for title, each in lines.items()
        if any(np.isfinite(line.y).sum() > 1 for line in each)
    }


def _points(log: RunLog) -> dict[tuple[str, str], list[tuple[int, float | None]]]:
    """Returns the logged (step, value) pairs, by split and score."""
    points = collections.defaultdict(list)
    for row in log.rows:
        for name, value in numbers_in(row).items():
            points[str(row["split"]), name].append((row["step"], value))
    return points


def _chart_order(key: tuple[str, str]) -> tuple[bool, bool, bool]:
    """Sorts the losses first, then the learning rate, the scores, and the rest of the log."""
    split, name = key
    return name != "loss", name != "learning_rate", (split == "train") != (name == "loss")
