"""Patterns for what the text of a cell can stand for. Python and Arrow read them alike."""

import decimal
import re
import unicodedata

NUMBER = r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
GAP = "[ \xa0\u202f'\u2019]"
SPACED = f"[-+]?[0-9]{{1,3}}({GAP}[0-9]{{3}})+([.,][0-9]+)?"
"""A number with spaces or, as in Switzerland, apostrophes between the thousands."""
GROUPED = {
    ".": r"[-+]?[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]*)?",
    ",": r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?",
}
"""By decimal mark, a number with the other mark between the thousands, or as India groups them."""
UNCLEAR = "[-+]?[1-9][0-9]{{0,2}}{mark}[0-9]{{3}}"
"""A template for a number whose mark may stand before decimals or between thousands."""
_BYTE = "(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])"
_ADDRESS = rf"{_BYTE}(\.{_BYTE}){{3}}"
_NUMERIC = re.compile(
    "|".join([NUMBER, NUMBER.replace(r"\.", ","), SPACED, *GROUPED.values()]),
)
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

    This includes $5 and the like, so that they are refused and do not become categories. It
    excludes dates, versions and IP addresses, although they have only digits and dots.
    """
    text = cell[:64].strip("$€£¥% \xa0")
    return bool(_NUMERIC.fullmatch(text)) and not (
        text.count(".") == 3 and re.fullmatch(_ADDRESS, text)
    )


def are_padded_codes(cells: list[str]) -> bool:
    """Returns whether all cells are digits, and some begin with a 0 that no quantity would have."""
    filled = [cell for cell in cells if not is_missing(cell)]
    return all(map(str.isdecimal, filled)) and any(len(x) > 1 and x[0] == "0" for x in filled)


def is_label(cell: str) -> bool:
    """Returns whether a cell spells a binary label."""
    return cell.lower() in FLAGS or re.fullmatch(r"[01]([.,]0*)?", cell) is not None


def label_key(cell: str) -> str:
    """Returns one spelling for cells that mean the same class, such as 3.0 and 3, or No. and no.

    A single letter keeps its case, since a and A may be two classes.
    """
    text = unicodedata.normalize("NFC", cell.strip().removesuffix(".") or cell)
    if len(text) < 32 and re.fullmatch(NUMBER, text) and "e" not in text.lower():
        return f"{decimal.Decimal(text).normalize() + 0:f}"
    if len(text) > 1:
        text = text.casefold()
    return str(FLAGS.get(text, text))


def mostly_numbers(cells: list[str]) -> bool:
    """Returns whether a column is numeric. A stray word in it is later reported as an error."""
    filled = [cell for cell in cells if not is_missing(cell)]
    numbers = sum(map(looks_numeric, filled))
    if numbers < len(filled) and all(re.fullmatch(HASH, cell) for cell in filled):
        return False
    return 2 * numbers >= len(filled)
