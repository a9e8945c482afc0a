"""The public functions: one for each command. They raise a `SeedbedError` instead of exiting.

`config` is a recipe's name, a YAML file, `module:function`, a dict or an `Experiment`. `overrides`
are `key=value` strings or dicts. `data` is a path, or arrays, a frame or a data set in memory. A
run folder is a path or an object store's URL. A file may be another framework's config, which
`base`, `allow` and `as_upstream` say how to import.

A stored run or export imports only modules that are the user's own. `trust_code` lets it import
any module that it names, which runs that module's code.
"""

from seedbed.api.configs import check, import_config, show
from seedbed.api.converting import convert
from seedbed.api.debugging import debug
from seedbed.api.runs import evaluate, export, load, predict, sample, watch
from seedbed.api.training import train

__all__ = [
    "check",
    "convert",
    "debug",
    "evaluate",
    "export",
    "import_config",
    "load",
    "predict",
    "sample",
    "show",
    "train",
    "watch",
]
