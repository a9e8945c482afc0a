"""The standard error stream, which messages and the progress bar share."""

import io
import logging
import re
import shutil
import sys
import warnings
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console

from seedbed.credentials import redact
from seedbed.training.streams import tolerant

# Markup is off because file and class names must stay text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def set_up() -> None:
    """Sends Seedbed's messages to the terminal, and lets any file name be printed."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    sys.stderr = tolerant(sys.stderr)  # Messages that nobody reads must not end a command.
    # Pillow warns of large images and odd metadata, which the image reader deals with itself.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logger = logging.getLogger("seedbed")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)


def print_error(message: str) -> None:
    """Prints a message in red on standard error."""
    console.print(printable(message), style="red")


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def folded(text: str, stream: TextIO) -> str:
    """Wraps a line of scores at its double spaces, so that a terminal cuts no number."""
    if not stream.isatty():
        return text
    width = shutil.get_terminal_size().columns
    text, *parts = re.split(r"(?<=\S)  (?=\S)", text)
    for part in parts:
        is_too_long = cell_len(text.rpartition("\n")[2]) + 2 + cell_len(part) > width
        text += f"\n  {part}" if is_too_long else f"  {part}"
    return text


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = printable(redact(record.getMessage()))
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {message}", style="yellow")
        else:
            console.print(folded(message, sys.stderr))
