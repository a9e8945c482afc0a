"""Finds the header that is left above a gin file when it is copied from a web page."""

import re

_MAX_HEADER_LINES = 30
_SIZE = re.compile(r"[\d,]+ lines \([\d,]+ s?loc\)\W*[\d.]+ \w+")
_LABEL = re.compile(r"(?!import |from |include )[\w ./·()-]{0,200}")


def count_header_lines(lines: list[str]) -> int:
    """Returns how many leading lines are a code viewer's labels, file size or line numbers.

    A label contains no gin syntax, such as `=` or `#`, so a mistyped binding is never mistaken for
    one.
    """
    stripped = [line.strip() for line in lines]
    end = 0
    for start, line in enumerate(stripped[:_MAX_HEADER_LINES]):
        numbers = _count_line_numbers(stripped[start:])
        if numbers >= 3:
            return start + numbers
        if _SIZE.fullmatch(line):
            end = start + 1
        elif not _LABEL.fullmatch(line):
            break
    return end


def _count_line_numbers(lines: list[str]) -> int:
    """Returns how many leading lines count up as 1, 2, 3 and so on."""
    return next((n for n, line in enumerate(lines) if line != str(n + 1)), len(lines))
