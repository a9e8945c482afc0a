"""Finds a schema's columns in any file."""

from seedbed.data.delimited import column_key
from seedbed.data.tables.files import TableFile
from seedbed.data.tables.schema import Schema, criteo_schema
from seedbed.errors import DataError, did_you_mean, some_of


def positions(file: TableFile, schema: Schema) -> dict[str, int]:
    """Returns the index of each of the schema's columns in a file. Only the time may be absent."""
    names = names_in(file, schema)
    wanted = [*schema.numeric, *schema.categorical]
    wanted += [name for name in schema.dates if name != schema.time]
    if schema.is_labelled:
        wanted = [schema.label, *wanted, *filter(None, [schema.weight, schema.group])]
    if schema.time and column_key(schema.time) in map(column_key, names):
        wanted.append(schema.time)
    found = {name: position(file, names, name, name == schema.label) for name in wanted}
    for name, number in found.items():
        if number in file.nested and not (number in file.lists and name in schema.lists):
            raise DataError(f"{file.path}: column {name} holds lists or bytes. Flatten it.")
    return found


def position(file: TableFile, names: list[str], name: str, is_label_column: bool = False) -> int:
    """Returns the index of a column among the file's `names`, in any letter case and spacing."""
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


def names_in(file: TableFile, schema: Schema) -> list[str]:
    """Returns the header, or else the training file's names, with or without the label."""
    if file.header:
        return file.header
    inputs = {*schema.numeric, *schema.categorical, *schema.dates}
    criteo = criteo_schema()
    order = list(schema.order)
    choices = [order]
    if inputs <= set(criteo.order):  # Its files lack the Id of the contest's CSV form.
        choices = [[schema.label, *criteo.order[1:]], order, list(criteo.order[1:])]
    choices.append([name for name in order if name != schema.label])
    for spare in (0, 1):
        for names in choices:
            if len(file.samples) == len(names) + spare and has_width(file, len(names)):
                return [*names, *[""] * spare]
    raise DataError(
        f"{file.path}: has no header and {len(file.samples)} columns, where the training data had "
        f"{len(order)}: {some_of(order, 8)}. Add a header."
    )


def has_width(file: TableFile, width: int) -> bool:
    """Returns whether the file has `width` columns, ignoring an empty one at the end."""
    return len(file.samples) in (width, width + 1) and not any(map(any, file.samples[width:]))
