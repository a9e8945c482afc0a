"""Finds the schema of a training file, and a schema's columns in any file."""

import re

from seedbed.data.delimited import column_key
from seedbed.data.tables.event_time import find_event_time
from seedbed.data.tables.files import TableFile
from seedbed.data.tables.formats import date_format_of, format_of, refuse_an_unclear_order
from seedbed.data.tables.marks import STATED_MARKS
from seedbed.data.tables.schema import AUTO, Columns, Schema, criteo_schema
from seedbed.data.tables.spelling import HASH, are_padded_codes, is_label, mostly_numbers
from seedbed.errors import DataError, did_you_mean, some_of

_LABELS = ("label", "click", "clicked", "isclick", "target", "y")
_ROW_NAMES = r"|id|index|rowid|unnamed[0-9]+|indexlevel[0-9]+"
_IDS = r"C[0-9]+|.*([-_ .](?i:id)|[a-z]I[dD])"
_POSTAL_CODES = r"zip|plz|.*(zipcode|postcode|postalcode)"


def infer(file: TableFile, stated: Columns, layout: Schema) -> Schema:
    """Returns the schema of a training file, filling in what `stated` leaves open.

    A file without a header is first tried against `layout`.
    """
    names, is_in_layout = _names(file, layout)
    if stated.label:
        label = names[_position(file, names, stated.label)]
    else:
        label = _usual_label(file, names)
    if stated.time == AUTO:
        time = find_event_time(file, names, label)
    else:
        time = stated.time and names[_position(file, names, stated.time)]
    roles = {
        names[_position(file, names, name)]: role
        for role in ("numeric", "categorical", "ignored")
        for name in getattr(stated, role)
    }
    if is_in_layout:
        usual = dict.fromkeys(layout.numeric, "numeric")
        roles = usual | dict.fromkeys(layout.categorical, "categorical") | roles
    for number, name in enumerate(names):
        roles.setdefault(name, "ignored" if name == time else _usual_role(file, name, number))
    numeric, categorical = (
        tuple(name for name in names if roles[name] == role and name != label)
        for role in ("numeric", "categorical")
    )
    if not numeric and not categorical:
        others = f"the label {label} and the time {time}" if time else f"the label {label}"
        raise DataError(f"{file.path}: has no column to learn from, besides {others}.")
    prepared = stated.prepared
    if prepared is None:
        prepared = is_in_layout and _are_ids(file, names, layout)
    formats = {} if prepared else {x: format_of(file, names.index(x)) for x in categorical}
    if time:
        formats[time] = formats.get(time) or date_format_of(file, names.index(time))
        if formats[time] and column_key(time) not in map(column_key, stated.formats):
            refuse_an_unclear_order(file, names.index(time), time)
    for stated_name, format_ in stated.formats.items():
        name = names[_position(file, names, stated_name)]
        if (format_ in STATED_MARKS) != (name in numeric) and format_ and name != time:
            raise DataError(
                f"{file.path}: task.columns.formats gives {name} the format {format_}, but "
                "decimal_point and decimal_comma are for numeric columns, which take no other. "
                "Change the format, or the column's role in task.columns."
            )
        if format_ not in STATED_MARKS and name != time and (prepared or name not in categorical):
            raise DataError(
                f"{file.path}: task.columns.formats names {name}, which is neither the time nor a "
                "column of categories in text. Remove it there."
            )
        formats[name] = format_
    marks = set().union(*file.decimal_marks)
    return Schema(
        label,
        numeric,
        categorical,
        tuple(names),
        time,
        prepared,
        time_is_inferred=bool(time) and stated.time == AUTO,
        formats={name: format_ for name, format_ in formats.items() if format_},
        decimal_mark=marks.pop() if len(marks) == 1 else None,
    )


def positions(file: TableFile, schema: Schema) -> dict[str, int]:
    """Returns the index of each of the schema's columns in a file. Only the time may be absent."""
    names = file.header or _borrowed_names(file, schema)
    wanted = [*schema.numeric, *schema.categorical]
    if schema.is_labelled:
        wanted.insert(0, schema.label)
    if schema.time and column_key(schema.time) in map(column_key, names):
        wanted.append(schema.time)
    found = {name: _position(file, names, name, name == schema.label) for name in wanted}
    if nested := [name for name, number in found.items() if number in file.nested]:
        raise DataError(f"{file.path}: column {nested[0]} holds lists or bytes. Flatten it.")
    return found


def _names(file: TableFile, layout: Schema) -> tuple[list[str], bool]:
    """Returns the column names, and whether they were taken from `layout`."""
    if len(file.samples) == 1:
        raise DataError(
            f"{file.path}: has a single column. Separate the cells with commas, semicolons or tabs."
        )
    if file.header:
        return file.header, False
    if _has_width(file, len(layout.order)) and _holds_labels(file.samples[0]):
        names = [*layout.order, ""][: len(file.samples)]
        if _are_hashes(file, names, layout) or _are_ids(file, names, layout):
            return names, True
    return [f"column{n + 1}" for n in range(len(file.samples))], False


def _borrowed_names(file: TableFile, schema: Schema) -> list[str]:
    """Names the columns of a headerless file after the training file's, with or without a label."""
    inputs = {*schema.numeric, *schema.categorical}
    criteo = criteo_schema()
    order = list(schema.order)
    choices = [order]
    if inputs <= set(criteo.order):  # Its files lack the Id of the contest's CSV form.
        choices = [[schema.label, *criteo.order[1:]], order, list(criteo.order[1:])]
    choices.append([name for name in order if name != schema.label])
    for spare in (0, 1):
        for names in choices:
            if len(file.samples) == len(names) + spare and _has_width(file, len(names)):
                return [*names, *[""] * spare]
    raise DataError(
        f"{file.path}: has no header and {len(file.samples)} columns, where the training data had "
        f"{len(order)}: {some_of(order, 8)}. Add a header."
    )


def _position(file: TableFile, names: list[str], name: str, is_label_column: bool = False) -> int:
    found = [n for n, x in enumerate(names) if x == name]
    found = found or [n for n, x in enumerate(names) if x and column_key(x) == column_key(name)]
    if len(found) > 1:
        raise DataError(f"{file.path}: has {len(found)} columns called {name}. Rename one.")
    if not found:
        hint = did_you_mean(name, filter(None, names))
        if is_label_column:
            hint += " To leave out a split without labels, set it to null, as in data.test=null."
        raise DataError(f"{file.path}: has no column {name}. {hint}")
    return found[0]


def _usual_label(file: TableFile, names: list[str]) -> str:
    binary = [
        name for name, x in zip(names, file.samples, strict=True) if name and _holds_labels(x)
    ]
    found = [name for name in names if column_key(name) in _LABELS]
    if not file.header:
        found = found or [name for name in binary if name in (names[0], names[-1])]
    found = [name for name in found if name in binary] or found
    if len(found) == 1:
        return found[0]
    if found:
        fault = f"{' and '.join(found)} could each be the label"
    else:
        fault = "no column is called label"
    if binary:
        choices = f"These hold 0 and 1: {some_of(binary, 8)}"
    else:
        choices = f"It has: {some_of(names, 8)}"
    raise DataError(f"{file.path}: {fault}. Set task.columns.label=NAME. {choices}.")


def _usual_role(file: TableFile, name: str, number: int) -> str:
    if number in file.nested or re.fullmatch(_ROW_NAMES, column_key(name)):
        return "ignored"
    cells = file.samples[number]
    is_named_as_a_code = re.fullmatch(_IDS, name) or re.fullmatch(_POSTAL_CODES, column_key(name))
    if number in file.declared_text or is_named_as_a_code or are_padded_codes(cells):
        return "categorical"
    return "numeric" if mostly_numbers(cells) else "categorical"


def _holds_labels(cells: list[str]) -> bool:
    """Returns whether nearly all cells are binary labels. The few others are reported later."""
    others = len(cells) - sum(map(is_label, cells))
    return others <= min(len(cells) // 10 + 1, (len(cells) - 1) // 2)


def _has_width(file: TableFile, width: int) -> bool:
    """Returns whether the file has `width` columns, ignoring an empty one at the end."""
    return len(file.samples) in (width, width + 1) and not any(map(any, file.samples[width:]))


def _share_matching(file: TableFile, names: list[str], layout: Schema, pattern: str) -> float:
    cells: list[str] = []
    for name in layout.categorical:
        cells += filter(None, file.samples[names.index(name)][:200])
    return sum(re.fullmatch(pattern, cell) is not None for cell in cells) / max(len(cells), 1)


def _are_hashes(file: TableFile, names: list[str], layout: Schema) -> bool:
    return _share_matching(file, names, layout, HASH) > 0.9


def _are_ids(file: TableFile, names: list[str], layout: Schema) -> bool:
    return _share_matching(file, names, layout, "-1|[0-9]+") > 0.9
