"""Makes Trax 1.4.1 importable without its dependencies.

Its layers and optimizers run on JAX alone, so what it merely imports gets a stand-in.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from unittest import mock

ABSENT = ("tensorflow", "tensorflow_datasets", "tensorflow_text", "t5", "gym", "matplotlib")


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        is_absent = name.partition(".")[0] in ABSENT or name.startswith("trax.tf_numpy")
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_absent else None

    def create_module(self, spec):
        return mock.MagicMock(__spec__=spec, __path__=[], TensorShape=StandIns, DType=StandIns)

    def exec_module(self, module):
        pass


sys.meta_path.insert(0, StandIns())
sys.modules["trax"] = importlib.util.module_from_spec(importlib.util.find_spec("trax"))
