"""Decides whether a module that a stored run or export names is the user's own.

Nothing that the sender of a run can write counts as evidence by itself. A module is the user's if
they installed it, put it on the path, or have used it on this machine.
"""

import ast
import collections
import contextlib
import contextvars
import datetime
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from seedbed.config.imports import fallback_folders, import_object, imported_object
from seedbed.config.modules import ModuleSource, find_module, is_seedbed, read_module

_MAX_MODULES_FOLLOWED = 100
_CLOCK_TOLERANCE_SECONDS = 2

_consent = contextvars.ContextVar("trust_code", default=False)


@contextlib.contextmanager
def trusting(trust_code: bool) -> Iterator[None]:
    """Applies `--trust-code` to the stored configs that are read inside the block."""
    token = _consent.set(trust_code or _consent.get())
    try:
        yield
    finally:
        _consent.reset(token)


def has_consent() -> bool:
    """Returns whether the user gave `--trust-code` for what is being read."""
    return _consent.get()


def is_run_folder(folder: Path) -> bool:
    """Returns whether the folder has a config and another of the files that training writes."""
    others = ("status.json", "environment.json", "metrics.jsonl", "checkpoints")
    has_config = os.path.isfile(folder / "config.yaml")
    return has_config and any(os.path.exists(folder / name) for name in others)


def import_stored(reference: str, run: Path | None, trusted: bool) -> object:
    """Imports a type that a stored config names. Raises ValueError if that needs consent.

    `run` is the local run folder that the config came from, if there is one.
    """
    module, _, name = reference.partition(":")
    if trusted:
        with _without_bytecode_files():
            return import_object(reference)
    if module in sys.modules:
        return imported_object(reference)
    if (spec := find_module(module, fallback_folders)) is None:
        raise ValueError(
            f"cannot import {module}: there is no such module. Install it, or add its folder to "
            "PYTHONPATH."
        )
    source = read_module(module, spec.origin)
    if not (spec.origin and _record_of(spec.origin).exists()):
        if source is None or not _defines_a_type(source, name):
            raise ValueError(
                f"the module {module} does not seem to define a Seedbed type {name}, so it was "
                "not imported. If you trust the author of this file, add --trust-code."
            )
        is_suspect = not is_seedbed(module) and _may_have_come_with_a_run(source)
        if is_suspect and not _was_used_here(source, run):
            raise ValueError(
                f"{reference} would run {source.file}, which may have come from someone else. "
                "Read that file, and add --trust-code (trust_code=True) if you trust it."
            )
    return import_object(reference, use_fallback=find_module(module) is None)


def remember_module(file: str) -> None:
    """Records, outside every run and cache, that the user has trained with this module."""
    with contextlib.suppress(OSError):  # A read-only home must not stop training.
        record = _record_of(file)
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_bytes(os.fsencode(file))


def _record_of(file: str) -> Path:
    """Returns the file whose existence shows that the user has trained with this module."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(file))).hexdigest()
    return platformdirs.user_state_path("seedbed", appauthor=False) / "modules" / digest


@contextlib.contextmanager
def _without_bytecode_files() -> Iterator[None]:
    """Consent holds for one command, so it must leave nothing that `_was_compiled_here` finds."""
    before = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _defines_a_type(source: ModuleSource, name: str) -> bool:
    """Returns whether the module has such a class and imports Seedbed, unlike `this` or `pip`."""
    classes = {node.name for node in ast.walk(source.tree) if isinstance(node, ast.ClassDef)}
    if "__main__" in source.name.split(".") or not classes >= set(name.split(".")):
        return False
    pending = collections.deque([source])
    seen = {source.name}
    while pending:
        imports = list(pending.popleft().imports())
        if any(map(is_seedbed, imports)):
            return True
        for module in imports:
            is_standard = module.partition(".")[0] in sys.stdlib_module_names
            if is_standard or module in seen or len(seen) >= _MAX_MODULES_FOLLOWED:
                continue
            spec = find_module(module, fallback_folders)
            found = read_module(module, spec.origin) if spec else None
            if found:
                seen.add(module)
                pending.append(found)
    return False


def _may_have_come_with_a_run(source: ModuleSource) -> bool:
    """Returns whether the module is in a run folder, or found only in the working directory."""
    folders = [folder for folder in source.file.parents if folder.is_relative_to(source.root)]
    if any(map(is_run_folder, folders)):
        return True
    root = source.root.resolve()
    if root != Path.cwd().resolve():
        return False
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return root not in (Path(entry).resolve() for entry in python_path) and not _is_installed(root)


def _is_installed(project: Path) -> bool:
    """Returns whether the user ran `pip install -e` on this folder."""
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != project]
    for distribution in importlib.metadata.distributions(path=elsewhere):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            origin = json.loads(distribution.read_text("direct_url.json") or "")
            if origin["url"] == project.as_uri() and origin["dir_info"]["editable"]:
                return True
    return False


def _was_used_here(source: ModuleSource, run: Path | None) -> bool:
    """Looks for other evidence of use, since earlier releases kept no record of a module.

    Both tests compare a time that a file states with an inode's change time. The operating system
    sets the latter when a file arrives, so a sender would have to predict that moment.
    """
    return _was_compiled_here(source.file) or (run is not None and _was_trained_here(source, run))


def _was_compiled_here(file: Path) -> bool:
    """Returns whether Python has imported this very file, judging by the time in its bytecode."""
    with contextlib.suppress(OSError, NotImplementedError):
        header = Path(importlib.util.cache_from_source(str(file))).read_bytes()[:12]
        stated = int.from_bytes(header[8:], "little")
        status = file.stat()
        return stated == int(status.st_mtime) and abs(status.st_ctime - status.st_mtime) < 1
    return False


def _was_trained_here(source: ModuleSource, run: Path) -> bool:
    """Returns whether the run's config, or the module, was on this disk before training ended."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        status_file = run / "status.json"
        status = json.loads(status_file.read_bytes())
        ended = datetime.datetime.fromisoformat(status["updated"]).timestamp()
        if ended > status_file.lstat().st_ctime + _CLOCK_TOLERANCE_SECONDS:
            return False
        if (run / "config.yaml").lstat().st_ctime <= ended:
            return True
        return status["host"] == socket.gethostname() and source.file.lstat().st_ctime <= ended
    return False
