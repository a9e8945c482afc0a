"""Prints tables, in which no number is ever cut or wrapped."""

import shutil
import sys
from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len

from seedbed.cli.terminal import printable
from seedbed.scores import to_json

GAP = "  "


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    """Prints rows in aligned columns. No cell is wrapped or cut, so the output can be searched."""
    cells = [[cell(value) for value in row] for row in rows]
    widths = column_widths(cells)
    for row in cells:
        print(aligned(row, widths))


def print_numbers(rows: Sequence[Sequence[Any]]) -> None:
    """Prints a table whose first column names the rows, in several parts if it is too wide."""
    widths = column_widths([[cell(value) for value in row] for row in rows])
    parts: list[list[int]] = [[0]]
    for column in range(1, len(widths)):
        if len(parts[-1]) > 1 and not fits([widths[n] for n in (*parts[-1], column)]):
            parts.append([0])
        parts[-1].append(column)
    for number, part in enumerate(parts):
        if number:
            print()
        print_table([[row[column] for column in part] for row in rows])


def cell(value: Any) -> str:
    """Returns a value as a table shows it."""
    if isinstance(value, float):
        return f"{value:.4f}"
    return "-" if value is None else printable(str(value)).replace("\n", "\\n")


def setting_text(value: Any, longest: int | None = 32) -> str:
    """Returns a setting as a user would type it. A long one keeps its end, as a path should."""
    text = value if isinstance(value, str) and value else to_json(value)
    if longest is None or len(text) <= longest:
        return text
    return f"...{text[3 - longest :]}"


def column_widths(rows: Sequence[Sequence[str]]) -> list[int]:
    """Returns the width of the widest cell in each column."""
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    """Returns one line of a table."""
    padded = (text + " " * (n - cell_len(text)) for text, n in zip(row, widths, strict=True))
    return GAP.join(padded).rstrip()


def fits(widths: Sequence[int]) -> bool:
    """Returns whether such columns fit the terminal. In a file or a pipe, any do."""
    needed = sum(widths) + len(GAP) * (len(widths) - 1)
    return not sys.stdout.isatty() or needed <= shutil.get_terminal_size().columns
