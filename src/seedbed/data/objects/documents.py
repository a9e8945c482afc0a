"""Parses the JSON and XML files that annotations come in, and places their faults."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from seedbed.config.text import read_bytes, read_text
from seedbed.data import findings
from seedbed.errors import DataError

MAX_MIB = 2048


def read_json(file: Path) -> Any:
    """Parses a JSON file. Raises a DataError with the line and column of a syntax error."""
    return parse_json(read_text(file, MAX_MIB), file)


def parse_json(text: str, file: Path, first_line: int = 1) -> Any:
    """Parses JSON text that starts at a given line of a file."""
    if not text.strip():
        raise DataError(f"{file}: is empty. Copy or export it again.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{file}:{first_line + error.lineno - 1}:{error.colno}"
        raise DataError(f"{place}: is not JSON: {error.msg}. Export it again.") from None
    except (RecursionError, ValueError):
        raise DataError(f"{file}: nests too deeply, or has too long a number.") from None


def read_xml(file: Path, max_mib: int) -> ElementTree.Element:
    """Parses an XML file in the encoding that it declares. Tags are returned in lower case."""

    def refuse_entity(*_: object) -> None:
        raise DataError(f"{file}: declares XML entities, which annotations do not. Remove them.")

    raw = read_bytes(file, max_mib).removesuffix(b"\x1a")
    start = len(raw) - len(raw.lstrip())  # XML allows no blank lines above the declaration.
    builder = ElementTree.TreeBuilder()
    parser = expat.ParserCreate(namespace_separator="}")
    parser.StartElementHandler = builder.start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity  # Nested entities can expand without bound.
    parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(raw[start:], True)
    except expat.ExpatError as error:
        line = error.lineno + raw.count(b"\n", 0, start)
        fault = expat.ErrorString(error.code)
        raise DataError(f"{file}:{line}: is not XML: {fault}. Fix or remove it.") from None
    except (LookupError, ValueError):
        raise DataError(
            f"{file}: declares an encoding that cannot be read. Save it as UTF-8, and declare that."
        ) from None
    root = builder.close()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


@contextlib.contextmanager
def explained(file: Path, place: str) -> Iterator[None]:
    """Turns an error in one entry of the file into a DataError that names the entry."""
    try:
        yield
    except KeyError as error:
        raise DataError(f"{file}: {place} has no {error.args[0]}. Add it.") from None
    except (OverflowError, ValueError) as error:
        raise DataError(f"{file}: {place}: {error}. Correct or remove it.") from None
    except (AttributeError, IndexError, TypeError):
        raise DataError(
            f"{file}: {place} has a value of the wrong type. Correct or remove it."
        ) from None


@contextlib.contextmanager
def reading_entry(file: Path, place: str) -> Iterator[None]:
    """Like `explained`, but `seedbed data` records the fault and goes on to the next entry."""
    try:
        yield
    except Exception:  # Entering both only now saves time in a file of a million entries.
        with findings.recording_errors("bad_label"), explained(file, place):
            raise
