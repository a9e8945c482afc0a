"""Finds the schema of a training file."""

import collections
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from seedbed.data.delimited import column_key
from seedbed.data.tables import cells, lists
from seedbed.data.tables.date_parts import date_column
from seedbed.data.tables.event_time import find_event_time
from seedbed.data.tables.files import TableFile, leading_cells
from seedbed.data.tables.formats import date_format_of, format_of, refuse_an_unclear_order
from seedbed.data.tables.labels import find_target, mostly_flags
from seedbed.data.tables.marks import STATED_MARKS
from seedbed.data.tables.positions import has_width, position
from seedbed.data.tables.schema import AUTO, Columns, DateColumn, Format, ListColumn, Schema
from seedbed.data.tables.spelling import (
    HASH,
    are_padded_codes,
    is_label,
    is_missing,
    looks_numeric,
    mostly_numbers,
)
from seedbed.errors import DataError, some_of

USUAL_LABELS = ("label", "click", "clicked", "isclick", "target", "y")
_ROW_NAMES = r"|id|index|row(id|number|names)|unnamed[0-9]+|indexlevel[0-9]+"
_IDS = r"C[0-9]+|.*([-_ .](?i:id)|[a-z]I[dD])"
_POSTAL_CODES = r"zip|plz|.*(zipcode|postcode|postalcode)"
_MIN_ROWS_TO_JUDGE = 100
_MIN_SHARE_DISTINCT = 0.95
_MAX_STRAY_WORDS = 10


def infer(
    file: TableFile,
    stated: Columns,
    layout: Schema,
    positive: str | None,
    all_files: Iterable[TableFile],
) -> Schema:
    """Returns the schema of the first training file, filling in what `stated` leaves open.

    A file without a header is first tried against `layout`. `all_files` may be read for classes.
    """
    names, is_in_layout = _names(file, layout)

    def spelled(name: str | None) -> str | None:
        return name and names[position(file, names, name)]

    label = spelled(stated.label) or _usual_label(file, names)
    if names.index(label) in file.nested:
        raise DataError(f"{file.path}: column {label} holds lists or bytes, so it is no label.")
    time = find_event_time(file, names, label) if stated.time == AUTO else spelled(stated.time)
    weight, group = spelled(stated.weight), spelled(stated.group)
    if label in (weight, group):
        raise DataError(f"{file.path}: column {label} is the label. Give each column one role.")
    prepared = stated.prepared
    if prepared is None:
        prepared = is_in_layout and _are_ids(file, names, layout)

    roles: dict[str | None, str] = {}
    if time:
        roles[time] = "ignored" if prepared else "time"
    if is_in_layout:
        roles |= dict.fromkeys(layout.numeric, "numeric")
        roles |= dict.fromkeys(layout.categorical, "categorical")
    if group:
        roles[group] = "categorical"
    for role in ("numeric", "categorical", "ignored", "dates", "lists"):
        roles |= dict.fromkeys(map(spelled, getattr(stated, role)), role)
    roles |= {label: "label", weight: "weight"}
    for number, name in enumerate(names):
        if name not in roles:
            roles[name] = _usual_role(file, name, number)

    def having(*wanted: str) -> tuple[str, ...]:
        return tuple(name for name in names if roles[name] in wanted)

    stated_lists = {spelled(name): each for name, each in stated.lists.items()}
    marks = set().union(*file.decimal_marks)
    schema = Schema(
        label,
        having("numeric"),
        having("categorical", "lists"),
        tuple(names),
        time,
        prepared,
        time_is_inferred=bool(time) and stated.time == AUTO,
        decimal_mark=marks.pop() if len(marks) == 1 else None,
        weight=weight,
        group=group,
        lists={
            name: lists.completed(stated_lists.get(name, ListColumn()), file, names.index(name))
            for name in having("categorical", "lists")
            if roles[name] == "lists" or names.index(name) in file.lists
        },
        unique=having("unique"),
    )
    formats = _formats(file, schema, having("dates"), stated)
    dates = _dates(file, names, {x: roles[x] for x in having("dates", "time")}, formats)
    if not (schema.numeric or schema.categorical or dates):
        others = f"the label {label} and the time {time}" if time else f"the label {label}"
        if schema.unique:
            others += f", and {some_of(schema.unique)}, whose values are unique to each row"
        raise DataError(f"{file.path}: has no column to learn from, besides {others}.")
    labels = _whole_column(all_files, names, label)
    target = find_target(file, names.index(label), label, labels, stated.label_type, positive)
    return schema._replace(formats=formats, dates=dates, target=target)


def _formats(
    file: TableFile, schema: Schema, dates: tuple[str, ...], stated: Columns
) -> dict[str, Format]:
    names, time = list(schema.order), schema.time
    texts = [] if schema.prepared else [x for x in schema.categorical if x not in schema.lists]
    formats = {name: format_of(file, names.index(name)) for name in texts}
    for name in filter(None, (time, *dates)):
        formats[name] = formats.get(name) or date_format_of(file, names.index(name))
    if time and formats[time] and column_key(time) not in map(column_key, stated.formats):
        refuse_an_unclear_order(file, names.index(time), time)
    numbers = (*schema.numeric, schema.label, schema.weight)
    for stated_name, format_ in stated.formats.items():
        name = names[position(file, names, stated_name)]
        if (format_ in STATED_MARKS) != (name in numbers) and format_ and name != time:
            raise DataError(
                f"{file.path}: task.columns.formats gives {name} the format {format_}, but "
                "decimal_point and decimal_comma are for numeric columns, which take no other. "
                "Change the format, or the column's role in task.columns."
            )
        if format_ not in STATED_MARKS and name not in (time, *dates, *texts):
            raise DataError(
                f"{file.path}: task.columns.formats names {name}, which is neither the time nor a "
                "column of dates or of categories in text. Remove it there."
            )
        formats[name] = format_
    return {name: format_ for name, format_ in formats.items() if format_}


def _dates(
    file: TableFile, names: list[str], roles: dict[str, str], formats: dict[str, Format]
) -> dict[str, DateColumn]:
    """Returns the columns whose parts are inputs. An event's time has none if it only counts."""
    dates = {}
    for name, role in roles.items():
        if found := date_column(file, names.index(name), formats.get(name)):
            dates[name] = found
        elif role == "dates":
            raise DataError(
                f"{file.path}: column {name} holds no dates. Write them as 2024-12-31 23:59:59, "
                "or list the column in task.columns.categorical."
            )
    return dates


def _whole_column(files: Iterable[TableFile], names: list[str], name: str) -> Iterator[pa.Array]:
    for file in files:
        for (batch,) in file.batches([position(file, file.header or names, name)]):
            yield batch


def _names(file: TableFile, layout: Schema) -> tuple[list[str], bool]:
    """Returns the column names, and whether they were taken from `layout`."""
    if len(file.samples) == 1:
        raise DataError(
            f"{file.path}: has a single column. Separate the cells with commas, semicolons or tabs."
        )
    if file.header:
        return file.header, False
    if has_width(file, len(layout.order)) and _holds_labels(file.samples[0]):
        names = [*layout.order, ""][: len(file.samples)]
        if _are_hashes(file, names, layout) or _are_ids(file, names, layout):
            return names, True
    return [f"column{n + 1}" for n in range(len(file.samples))], False


def _usual_label(file: TableFile, names: list[str]) -> str:
    binary = [
        name for name, x in zip(names, file.samples, strict=True) if name and _holds_labels(x)
    ]
    found = [name for name in names if column_key(name) in USUAL_LABELS]
    if not file.header:
        found = found or [name for name in binary if name in (names[0], names[-1])]
    found = [name for name in found if name in binary] or found
    if len(found) == 1:
        return found[0]
    if found:
        fault = f"{' and '.join(found)} could each be the label"
    else:
        fault = "no column is called label"
    # A column of flags may have a few stray cells, but such a column is not worth suggesting.
    flags = [x for x in binary if all(map(is_label, file.samples[names.index(x)]))] or binary
    if flags:
        choices = f"These hold 0 and 1, yes and no, or true and false: {some_of(flags, 8)}"
    else:
        choices = f"It has: {some_of(names, 8)}"
    raise DataError(f"{file.path}: {fault}. Set task.columns.label=NAME. {choices}.")


def _usual_role(file: TableFile, name: str, number: int) -> str:
    if number in file.lists:
        return "lists"
    if number in file.nested or re.fullmatch(_ROW_NAMES, column_key(name)):
        return "ignored"
    sample = file.samples[number]
    is_named_as_a_code = re.fullmatch(_IDS, name) or re.fullmatch(_POSTAL_CODES, column_key(name))
    is_text = number in file.declared_text or is_named_as_a_code or are_padded_codes(sample)
    if not is_text and mostly_numbers(sample) and not _mixes_numbers_and_words(sample):
        return "numeric"
    if not is_named_as_a_code and date_format_of(file, number):
        return "dates"
    if lists.separator_in(sample):
        return "lists"
    # In a large table, the first rows of a column of users may all differ too.
    is_unique = _are_distinct(pa.array(sample)) and _are_distinct(leading_cells(file, number))
    return "unique" if is_unique else "categorical"


def _mixes_numbers_and_words(sample: list[str]) -> bool:
    """Returns whether a column has too many different words for them to be mistakes."""
    words = {cell for cell in set(sample) if not (is_missing(cell) or looks_numeric(cell))}
    return len(words) > _MAX_STRAY_WORDS


def _are_distinct(column: pa.Array) -> bool:
    """Returns whether nearly every row has a value of its own, from which nothing carries over."""
    distinct = len(cells.as_text(column).unique())
    return len(column) >= _MIN_ROWS_TO_JUDGE and distinct >= _MIN_SHARE_DISTINCT * len(column)


def _holds_labels(sample: list[str]) -> bool:
    return mostly_flags(collections.Counter(sample))


def _share_matching(file: TableFile, names: list[str], layout: Schema, pattern: str) -> float:
    filled: list[str] = []
    for name in layout.categorical:
        filled += filter(None, file.samples[names.index(name)][:200])
    return sum(re.fullmatch(pattern, cell) is not None for cell in filled) / max(len(filled), 1)


def _are_hashes(file: TableFile, names: list[str], layout: Schema) -> bool:
    return _share_matching(file, names, layout, HASH) > 0.9


def _are_ids(file: TableFile, names: list[str], layout: Schema) -> bool:
    return _share_matching(file, names, layout, "-1|[0-9]+") > 0.9
