"""What a web page leaves above a file that was copied from it."""

import re

_MAX_HEADER_LINES = 30
_SIZE = re.compile(r"[\d,]+ lines \([\d,]+ s?loc\)\W*[\d.]+ \w+")
_LABEL = re.compile(r"(?!import |from |include )[\w ./·()-]{0,200}")


def debris_lines(lines: list[str]) -> int:
    """The leading lines that are a viewer's header: labels, then the file's size or line numbers.

    A label has no sign of gin, such as = or #, so a mistyped binding is never taken for one.
    """
    stripped = [line.strip() for line in lines]
    end = 0
    for start, line in enumerate(stripped[:_MAX_HEADER_LINES]):
        if (numbers := _counted(stripped[start:])) >= 3:
            return start + numbers
        if _SIZE.fullmatch(line):
            end = start + 1
        elif not _LABEL.fullmatch(line):
            break
    return end


def _counted(lines: list[str]) -> int:
    return next((n for n, line in enumerate(lines) if line != str(n + 1)), len(lines))
