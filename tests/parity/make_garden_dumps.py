"""Writes reference/garden_dumps.json.xz: the `params.yaml` that each release of Model Garden saves.

Its arguments are folders that each hold one release, from `pip install --no-deps --target`. It
needs only PyYAML and six, since the config classes run with stand-ins for everything else.
"""

import dataclasses
import functools
import importlib
import importlib.machinery
import json
import lzma
import re
import sys
import tempfile
import types
from pathlib import Path

FILE = Path(__file__).parent / "reference" / "garden_dumps.json.xz"
CONFIGS = re.compile(
    r"official/(vision/(beta/)?configs|(vision/beta/)?projects/(yolo|vit)/configs|"
    r"recommendation/ranking/configs)/(image_classification|retinanet|maskrcnn|"
    r"video_classification|darknet_classification|yolo|config)\.py"
)
REAL = re.compile(r"official\..*(config|hyperparams|exp_factory|registry|optimization$)")
ALTERNATIVES = {
    "resnet_imagenet": (
        "task.model.backbone",
        "trainer.optimizer_config.optimizer",
        "trainer.optimizer_config.learning_rate",
        "trainer.optimizer_config.warmup",
    ),
    "resnet_rs_imagenet": ("task.train_data.aug_type",),
    "retinanet_resnetfpn_coco": ("task.model.decoder",),
}
"""The one-of sections of which each type is dumped too, with its own defaults."""


class StandIn(type):
    """A class that has every attribute, and that passes on what it decorates."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return StandIn(name, (), {})

    def __call__(cls, *arguments, **options):
        return cls


class StandInModule(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if REAL.match(f"{self.__name__}.{name}") or self.__name__.startswith("official"):
            return importlib.import_module(f"{self.__name__}.{name}")
        return StandIn(name, (), {})


class Finder:
    """Imports a release's config modules, and a stand-in for any module that is not installed."""

    def __init__(self, root):
        self.root = root

    def find_spec(self, name, path, target=None):
        location = self.root.joinpath(*name.split("."))
        is_real = REAL.match(name) and not (name.endswith("configs") and location.is_dir())
        if name.startswith("official") and is_real:
            return None
        if name.startswith(("official", "tensorflow", "tf_keras", "gin", "absl", "orbit")):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        location = self.root.joinpath(*spec.name.split("."))
        if spec.name.startswith("official") and location.is_dir():
            spec.submodule_search_locations = [str(location)]
            return StandInModule(spec.name)
        module = types.ModuleType(spec.name)
        module.__getattr__ = lambda name: getattr(StandIn("Module", (), {}), name)
        return module

    def exec_module(self, module):
        pass


def dumps_of(root):
    for name in [name for name in sys.modules if name.startswith("official")]:
        del sys.modules[name]
    sys.meta_path.insert(0, Finder(root))
    params = importlib.import_module("official.modeling.hyperparams.params_dict")
    params.tf = types.SimpleNamespace(io=types.SimpleNamespace(gfile=types.SimpleNamespace()))
    params.tf.io.gfile.GFile = open
    for file in sorted(root.rglob("*.py")):
        if CONFIGS.fullmatch(file.relative_to(root).as_posix()):
            importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
    factories = importlib.import_module("official.core.exp_factory")._REGISTERED_CONFIGS

    def saved(config):
        with tempfile.NamedTemporaryFile("r") as file:
            params.save_params_dict_to_yaml(config, file.name)
            return file.read()

    dumps = {name: saved(make()) for name, make in factories.items()}
    for name in ALTERNATIVES.keys() & factories.keys():
        for key in ALTERNATIVES[name]:
            config = factories[name]()
            section = functools.reduce(lambda x, y: getattr(x, y, None), key.split("."), config)
            for kind in [x.name for x in dataclasses.fields(section)] if section else ():
                if kind not in ("type", "default_params", "restrictions"):
                    section.type = kind
                    dumps[f"{name} {key}.{kind}"] = saved(config)
    del sys.meta_path[0]
    return dict(sorted(dumps.items()))


# Python 3.11 refuses the early releases' configs as defaults of fields, unless they can be hashed.
dataclasses.dataclass = functools.partial(dataclasses.dataclass, eq=False)
releases = {}
for folder in map(Path, sys.argv[1:]):
    version = next(folder.glob("tf_models_official-*.dist-info")).name.split("-")[1]
    releases[version.removesuffix(".dist")] = dumps_of(folder)
reference = {"source": {"package": "tf-models-official"}, "releases": releases}
FILE.write_bytes(lzma.compress(json.dumps(reference).encode()))
