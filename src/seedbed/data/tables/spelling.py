"""Patterns for what the text of a cell can stand for. Python and Arrow read them alike."""

import re

NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
GAP = "[ \xa0\u202f]"
SPACED = f"[-+]?[0-9]{{1,3}}({GAP}[0-9]{{3}})+([.,][0-9]+)?"
"""A number with spaces between the thousands."""
HASH = r"[0-9a-fA-F]{8}"
MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "?", r"\n")
"""The spellings of a missing number, in any letter case."""
NO_VALUE = (
    *("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan"),
    *("NULL", "null", "None"),
)
"""The spellings of a missing category. pandas cannot tell these from an empty cell."""
FLAGS = {"true": 1, "yes": 1, "false": 0, "no": 0}


def is_missing(cell: str) -> bool:
    """Returns whether a cell in a column of numbers stands for a missing value."""
    return cell.lower() in MISSING


def looks_numeric(cell: str) -> bool:
    """Returns whether a cell looks like a number.

    This includes 1,234.5, $5 and the like, so that they are refused and do not become categories.
    """
    pattern = f"{NUMBER}|{SPACED}|[-+]?[0-9][0-9.,]*(?i:e[-+]?[0-9]+)?"
    return re.fullmatch(pattern, cell[:64].strip("$€£¥% \xa0")) is not None


def is_label(cell: str) -> bool:
    """Returns whether a cell spells a binary label."""
    return cell.lower() in FLAGS or re.fullmatch(r"[01]([.,]0*)?", cell) is not None


def mostly_numbers(cells: list[str]) -> bool:
    """Returns whether a column is numeric. A stray word in it is later reported as an error."""
    filled = [cell for cell in cells if not is_missing(cell)]
    numbers = sum(map(looks_numeric, filled))
    if numbers < len(filled) and all(re.fullmatch(HASH, cell) for cell in filled):
        return False
    return 2 * numbers >= len(filled)
