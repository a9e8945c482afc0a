"""Files that belong to a config, such as a tokenizer, and travel with its run and its exports.

A config names an asset by the hash of its content, in a setting called `sha256`. Whatever reads a
stored config keeps the assets beside it here, so the config finds them wherever it is copied to.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from typing import Any

FOLDER = "config_assets"
METADATA_KEY = "assets"

_contents: dict[str, bytes] = {}


def keep(content: bytes) -> str:
    """Keeps an asset for the rest of this process, and returns its hash."""
    sha256 = hashlib.sha256(content).hexdigest()
    _contents.setdefault(sha256, content)
    return sha256


def find(sha256: str) -> bytes | None:
    """Returns the asset with this hash, if this process has met it."""
    return _contents.get(sha256)


def keep_those_of_run(run: Any, config: str) -> None:
    """Keeps the assets in a run's folder, on a disk or in a store, given the text of its config."""
    if "sha256:" in config:
        with contextlib.suppress(OSError):  # The task says what it lacks, once it needs it.
            for file in (run / FOLDER).iterdir():
                keep(file.read_bytes())


def keep_those_of_export(metadata: Mapping[str, str]) -> None:
    """Keeps the assets in an export's metadata."""
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        for text in json.loads(metadata.get(METADATA_KEY, "{}")).values():
            keep(text.encode())
