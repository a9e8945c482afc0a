"""Assembles the report page from top to bottom."""

import importlib.resources
import json
from collections.abc import Iterator, Sequence
from typing import Any

from seedbed.reports.charts import colour_of
from seedbed.reports.curves import curves
from seedbed.reports.groups import grouped, rows_of_groups
from seedbed.reports.markup import (
    Html,
    folded,
    joined,
    note,
    section,
    swatch,
    table,
    tag,
    tiles,
    warning,
)
from seedbed.reports.models import DataRequest, model_sections
from seedbed.reports.table import RunLog, differing_settings, split_direction
from seedbed.scores import Scores, coverage

# The page has no scripts and fetches nothing. This policy makes the browser enforce that.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SETTINGS_IN_VIEW = 12
_LONGEST_VALUE = 120


def page(logs: Sequence[RunLog], sort: str | None, request: DataRequest) -> str:
    """Returns the whole HTML document."""
    title = logs[0].name if len(logs) == 1 else f"{len(logs):,} runs"
    style = importlib.resources.files("seedbed.reports").joinpath("style.css").read_text("utf-8")
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        tag("title", f"{title} - Seedbed"),
        tag("style", Html(style)),
    )
    body = [
        tag("header", note("Seedbed report"), tag("h1", title)),
        section("Scores", *_scores(logs, sort), *_comparisons(logs), *_warnings(logs)),
    ]
    if len(groups := grouped(logs)) < len(logs):
        body.insert(1, section("Means over seeds and folds", *_means(rows_of_groups(groups, sort))))
    if len(logs) > 1:
        body.append(section("Settings that differ", _settings(logs)))
    body.append(section("Curves", *curves(logs)))
    body.extend(model_sections(logs, request))
    configs = (folded(log.name, tag("pre", log.config.to_yaml())) for log in logs)
    body.append(section("Configs", *configs))
    return f"<!doctype html>\n{tag('html', tag('head', *head), tag('body', *body), lang='en')}\n"


def _names(logs: Sequence[RunLog]) -> list[Html]:
    """Returns each run's name beside its colour."""
    return [joined([swatch(colour_of(rank)), log.name]) for rank, log in enumerate(logs)]


def _scores(logs: Sequence[RunLog], sort: str | None) -> Iterator[Html]:
    if len(logs) == 1:
        yield note(f"Evaluated on {_evaluation(logs[0])}.")
        yield tiles(logs[0].scores())
        return
    scores = [log.scores() for log in logs]
    sorted_by = split_direction(sort)[0] if sort else None
    names = list(dict.fromkeys(name for each in scores for name in each))
    names.sort(key=lambda name: name != sorted_by)
    rows = [
        (name, *map(each.get, names), log.state, log.shown_step, _evaluation(log))
        for name, log, each in zip(_names(logs), logs, scores, strict=True)
    ]
    order = f" The best by {sorted_by} comes first." if sort else ""
    yield note(f"Each run is scored at the step shown.{order}")
    yield table(("run", *names, "state", "step", "evaluated on"), rows)


def _means(rows: Sequence[Scores]) -> Iterator[Html]:
    yield note("Each row is one setting, with the mean and the standard deviation of its runs.")
    lines = [
        (
            " ".join(f"{key}={_brief(x)}" for key, x in row["settings"].items()) or "all runs",
            *(row[name] for name in ("mean", "std", "count", "state")),
        )
        for row in rows
    ]
    yield table(("setting", rows[0]["metric"] or "score", "std", "runs", "state"), lines)


def _evaluation(log: RunLog) -> str:
    """Says which examples the run's scores come from, and at which step."""
    row = log.latest(log.main_set)
    if not row:
        return "nothing yet" if log.checkpoint is None else f"nothing at step {log.checkpoint:,}"
    examples = f" ({coverage(row)})" if "examples" in row else ""
    return f"{row['split']}{examples}, at step {row['step']:,}"


def _comparisons(logs: Sequence[RunLog]) -> Iterator[Html]:
    for log in logs:
        if comparison := log.comparison():
            yield note(f"{log.name}: {comparison.message}")


def _warnings(logs: Sequence[RunLog]) -> Iterator[Html]:
    for log in logs:
        evaluation = log.latest(log.main_set)
        if log.missing:
            yield warning(log.missing)
        if overlap := evaluation.get("overlap"):
            yield warning(
                f"{overlap:,} of the examples that {log.name} was scored on are also in its "
                "training split, so its scores are too good."
            )
        if caveat := evaluation.get("note"):
            yield warning(f"A note on the scores of {log.name}: {caveat}.")
        if log.state != "finished":
            yield warning(_why_unfinished(log))


def _why_unfinished(log: RunLog) -> str:
    where = f"step {log.step:,}"
    if isinstance(total := log.status.get("total_steps"), int):
        where += f" of {total:,}"
    phrases = {"running": "is still running, or was killed,", "unknown": "has no status,"}
    what = "diverged" if "divergence" in log.status else phrases.get(log.state, log.state)
    reason = str(log.status.get("reason", "")).partition("\n")[0]
    return f"{log.name} {what} at {where}. {reason}".strip()


def _settings(logs: Sequence[RunLog]) -> Html:
    settings = differing_settings(logs)
    keys = list(settings[0])
    if not keys:
        return note("None: the configs are the same.")
    grid = [["run", *keys]]
    for name, values in zip(_names(logs), settings, strict=True):
        grid.append([name, *map(_brief, values.values())])
    if len(keys) >= len(logs):  # The longer side goes down the page.
        grid = [list(column) for column in zip(["setting", *keys], *grid[1:], strict=True)]
    shown = table(grid[0], grid[1:])
    return shown if len(keys) <= _SETTINGS_IN_VIEW else folded(f"{len(keys)} settings", shown)


def _brief(value: Any) -> str:
    """Shortens a long value by leaving out its middle."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    half = _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]} ... {text[-half:]}"
