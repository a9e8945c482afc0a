"""Prints evaluations as tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seedbed.cli.tables import print_numbers
from seedbed.cli.terminal import printable
from seedbed.scores import Scores, coverage, single_numbers

_MAX_ROWS = 30
_SHARES_BY_COLUMN = {
    "unseen": "share unseen in training",
    "unseen_or_rare": "share unseen or too rare to have been learned",
}

Table = list[Sequence[Any]]


def print_main_scores(results: Sequence[Scores]) -> None:
    """Prints what was scored, and then a row for each score and a column for each set."""
    for scores in results:
        note = f": {scores['note']}" if "note" in scores else ""
        print(printable(f"{scores['split']} ({coverage(scores)}){note}"))
    numbers = [single_numbers(scores) for scores in results]
    if names := dict.fromkeys(name for each in numbers for name in each):
        rows = [(name, *(each.get(name) for each in numbers)) for name in names]
        print()
        print_numbers([("score", *(scores["split"] for scores in results)), *rows])


def print_details(scores: Scores) -> None:
    """Prints a table for each of a set's scores that is not a single number."""
    for name, group in scores.items():
        if not (isinstance(group, Mapping) and group):
            continue
        for title, table in _tables(name, group, scores):
            print(printable(f"\n{title}, on {scores['split']}:"))
            print_numbers(table)


def _tables(name: str, group: Mapping[str, Any], scores: Scores) -> Iterator[tuple[str, Table]]:
    if name == "accuracy_at_coverage":
        yield name, [("coverage", *group), ("accuracy", *group.values())]
    elif name == "per_class":
        yield _classes(group)
    elif name == "ood":
        yield name, _grid(f"against {scores['ood_examples']:,} others", group)
    elif name == "ood_sets":
        for where, each in group.items():
            yield "ood", _grid(f"against {each['ood_examples']:,} in {where}", each["ood"])
    elif name == "by_corruption":
        top1 = {key: {n: x.get("top1") for n, x in row.items()} for key, row in group.items()}
        yield "top1 by corruption and severity", _grid("corruption", top1)
    elif name in _SHARES_BY_COLUMN:
        if shares := sorted((row for row in group.items() if row[1]), key=lambda row: -row[1]):
            yield name, [("column", _SHARES_BY_COLUMN[name]), *shares]
    else:
        yield from _any_group(name, group)


def _any_group(title: str, group: Mapping[str, Any]) -> Iterator[tuple[str, Table]]:
    """Yields the tables of scores that are nested to any depth. Lists are left to --json."""
    if values := _values_in(group):
        yield title, [*values.items()]
    members = {key: each for key, each in group.items() if isinstance(each, Mapping)}
    if rows := {key: values for key, each in members.items() if (values := _values_in(each))}:
        yield title, _grid("", rows)
    for key, member in members.items():
        deeper = {name: each for name, each in member.items() if isinstance(each, Mapping)}
        yield from _any_group(f"{title}.{key}", deeper)


def _values_in(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: x for key, x in group.items() if not isinstance(x, Mapping | list)}


def _grid(corner: str, rows: Mapping[str, Mapping[str, Any]]) -> Table:
    columns = list(dict.fromkeys(name for row in rows.values() for name in _values_in(row)))
    return [(corner, *columns), *((name, *map(row.get, columns)) for name, row in rows.items())]


def _classes(per_class: Mapping[str, Scores]) -> tuple[str, Table]:
    score = "f1" if "f1" in next(iter(per_class.values())) else "ap"
    names = [name for name, row in per_class.items() if row[score] is not None]
    title = "per_class"
    if len(names) > _MAX_ROWS:
        title = f"The {_MAX_ROWS} classes of lowest {score.upper()} (--json has {len(names):,})"
        names = sorted(names, key=lambda name: per_class[name][score])[:_MAX_ROWS]
    return title, _grid("class", {name: per_class[name] for name in names})
