"""The page, from top to bottom."""

import importlib.resources
import json
from collections.abc import Iterator, Sequence
from typing import Any

from seedbed.reports.charts import colour_of
from seedbed.reports.curves import curves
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
from seedbed.reports.panels import Request, panels
from seedbed.reports.table import RunLog, differing_settings, split_direction
from seedbed.scores import coverage

# Nothing on the page runs or fetches; with this, a browser would refuse to anyway.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SETTINGS_IN_VIEW, _LONGEST_VALUE = 12, 120


def page(logs: Sequence[RunLog], sort: str | None, request: Request) -> str:
    title = logs[0].name if len(logs) == 1 else f"{len(logs):,} runs"
    style = importlib.resources.files("seedbed.reports").joinpath("style.css").read_text("utf-8")
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", content=_POLICY, **{"http-equiv": "Content-Security-Policy"}),
        tag("title", f"{title} - Seedbed"),
        tag("style", Html(style)),
    )
    body = (
        tag("header", note("Seedbed report"), tag("h1", title)),
        section("Scores", *_scores(logs, sort), *_comparisons(logs), *_troubles(logs)),
        *([section("Settings that differ", _settings(logs))] if len(logs) > 1 else []),
        section("Curves", *curves(logs)),
        *panels(logs, request),
        section("Configs", *(folded(x.name, tag("pre", x.config.to_yaml())) for x in logs)),
    )
    return f"<!doctype html>\n{tag('html', tag('head', *head), tag('body', *body), lang='en')}\n"


def _names(logs: Sequence[RunLog]) -> list[Html]:
    return [joined([swatch(colour_of(rank)), log.name]) for rank, log in enumerate(logs)]


def _scores(logs: Sequence[RunLog], sort: str | None) -> Iterator[Html]:
    if len(logs) == 1:
        yield note(f"Evaluated on {_evaluation(logs[0])}.")
        yield tiles(logs[0].scores())
        return
    scores, first = [log.scores() for log in logs], sort and split_direction(sort)[0]
    names = sorted(dict.fromkeys(k for each in scores for k in each), key=lambda k: k != first)
    rows = [
        (name, *map(each.get, names), log.state, log.shown_step, _evaluation(log))
        for name, log, each in zip(_names(logs), logs, scores, strict=True)
    ]
    yield note("Each run at the step shown" + (f", the best by {first} first." if sort else "."))
    yield table(("run", *names, "state", "step", "evaluated on"), rows)


def _evaluation(log: RunLog) -> str:
    row = log.latest(log.main_set)
    if not row:
        return "nothing yet" if log.checkpoint is None else f"nothing at step {log.checkpoint:,}"
    examples = f" ({coverage(row)})" if "examples" in row else ""
    return f"{row['split']}{examples}, at step {row['step']:,}"


def _comparisons(logs: Sequence[RunLog]) -> Iterator[Html]:
    for log in logs:
        if comparison := log.comparison():
            yield note(f"{log.name}: {comparison.message}")


def _troubles(logs: Sequence[RunLog]) -> Iterator[Html]:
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
            yield warning(f"Of the scores of {log.name}: {caveat}.")
        if log.state != "finished":
            total = log.status.get("total_steps")
            where = f"step {log.step:,}" + (f" of {total:,}" if isinstance(total, int) else "")
            fate = {"running": "is still running, or was killed,", "unknown": "has no status,"}
            what = "diverged" if "divergence" in log.status else fate.get(log.state, log.state)
            reason = str(log.status.get("reason", "")).partition("\n")[0]
            yield warning(f"{log.name} {what} at {where}. {reason}".strip())


def _settings(logs: Sequence[RunLog]) -> Html:
    settings, names = differing_settings(logs), _names(logs)
    if not (keys := list(settings[0])):
        return note("None: the configs are the same.")
    grid = [["run", *keys]]
    grid += [[name, *map(_brief, x.values())] for name, x in zip(names, settings, strict=True)]
    if len(keys) >= len(logs):  # The longer side goes down the page.
        grid = [list(column) for column in zip(["setting", *keys], *grid[1:], strict=True)]
    shown = table(grid[0], grid[1:])
    return shown if len(keys) <= _SETTINGS_IN_VIEW else folded(f"{len(keys)} settings", shown)


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    half = _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]} ... {text[-half:]}"
