"""Parses a config and the helper modules beside it."""

import ast
import os
import warnings
from pathlib import Path

from seedbed.config.text import read_text
from seedbed.errors import ConfigError, LimitError
from seedbed.importers.baselines.python.evaluator import Evaluator
from seedbed.importers.baselines.python.operations import ML_COLLECTIONS
from seedbed.importers.baselines.python.values import Builtin, ConfigDict, Module, OverLimitError

MAX_CHARACTERS = 100_000
"""The limit for a config and its helper modules together."""
_MAX_NAME = 200
_FOLDERS_ABOVE = 2
# Nearly half of upstream's configs call this, and no trainer reads what it returns. So a config
# that was copied without the module still imports.
_NO_FEW_SHOT = {"get_fewshot": Builtin(lambda *_, **__: ConfigDict())}


def syntax_tree(text: str, source: str) -> ast.Module:
    """Parses Python source, which runs none of it."""
    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"{source}: is over the limit of {MAX_CHARACTERS:,} characters.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError as error:
        place = f"{source}:{error.lineno or 1}"
        raise ConfigError(f"{place}: is not valid Python ({error.msg}). Fix the line.") from None
    except ValueError as error:
        raise ConfigError(f"{source}: is not valid Python ({error}).") from None
    except (MemoryError, RecursionError):  # These are how the parser reports its own limits.
        raise LimitError(f"{source}: nests too deeply. Write the config more plainly.") from None


class Helpers:
    """Finds the modules that a config imports, such as `experiments.sweep_utils`.

    One is read like the config itself if it is in the config's folder, or in one of the two above
    it that has its package's name. Any other is unknown, which matters only if it is used.
    """

    def __init__(self, source: str, length: int) -> None:
        self._folder = Path(os.path.abspath(source)).parent
        self._characters = length
        self._modules = {
            module.name: module
            for module in (ML_COLLECTIONS, ML_COLLECTIONS.members["config_dict"])
        }

    def __call__(self, evaluator: Evaluator, name: str) -> Module:
        if len(name) > _MAX_NAME:
            raise OverLimitError(f"names a module of more than {_MAX_NAME} characters")
        if name not in self._modules:
            evaluator.budget.spend(20)  # Looking for a file takes as long as that many steps.
            self._modules[name] = Module(name)  # A module that imports itself finds it empty.
            if file := self._file_of(name):
                text = read_text(file, max_mib=1)
                self._characters += len(text)
                if self._characters > MAX_CHARACTERS:
                    raise OverLimitError(f"brings the files to over {MAX_CHARACTERS:,} characters")
                members = evaluator.module(syntax_tree(text, str(file)), str(file))
                self._modules[name] = Module(name, members)
            elif name.rpartition(".")[2] == "common_fewshot":
                self._modules[name] = Module(name, _NO_FEW_SHOT)
        return self._modules[name]

    def _file_of(self, name: str) -> Path | None:
        *packages, module = name.split(".")
        above = self._folder.parents[:_FOLDERS_ABOVE]
        folders = [self._folder, *(each for each in above if [each.name] == packages[-1:])]
        if packages[-1:] not in ([], ["experiments"], [self._folder.name]):
            del folders[0]
        files = (folder / f"{module}.py" for folder in folders)
        return next((file for file in files if os.path.isfile(file)), None)
