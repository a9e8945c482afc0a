import gc
import logging
import os
from pathlib import Path

import hypothesis
import jax
import pytest
from support import TINY, write_class_folders

import seedbed

os.environ["JAX_PLATFORMS"] = "cpu"
jax.config.update("jax_platforms", "cpu")  # JAX read the variable when it was imported.
# Code compiles faster in one piece when no core is idle, and with the older emitters. An unknown
# flag is fatal, so each is only for the releases that are known to have it.
_FLAGS = {
    "--xla_cpu_parallel_codegen_split_count=1": ("0.10.", "0.12.1"),
    "--xla_cpu_use_fusion_emitters=false": ("0.10.",),
}
os.environ.setdefault(
    "XLA_FLAGS", " ".join(flag for flag, has in _FLAGS.items() if jax.__version__.startswith(has))
)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _own_compilation_cache(tmp_path_factory):
    """The workers share it, so that neither compiles what the other has."""
    own = tmp_path_factory.getbasetemp()
    session = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ["XDG_CACHE_HOME"] = str(session / "cache")
    os.environ["XDG_STATE_HOME"] = str(session / "state")


def pytest_collection_finish():
    # Tracing makes garbage fast, and a full collection walks all that was ever imported.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def _compile_quickly(quickly):
    """Here and in the processes that tests start."""
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quickly)
    jax.config.update("jax_disable_most_optimizations", quickly)


def pytest_configure():
    _compile_quickly(True)  # Tiny models spend their time compiling, and this halves it.


@pytest.fixture(autouse=True)
def _optimise_where_marked(request):
    _compile_quickly(not request.node.get_closest_marker("optimised"))
    yield
    _compile_quickly(True)


@pytest.fixture(autouse=True)
def _record_progress_messages(caplog):
    caplog.set_level(logging.INFO, logger="seedbed")


@pytest.fixture
def train(tmp_path):
    """Trains a task that compiles in a blink, into a folder under `tmp_path`."""

    def train(*overrides, out="run", **options):
        return seedbed.train("outside:ratings", *overrides, out=tmp_path / out, **options)

    return train


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir() and not os.environ.get("CI"):
        pytest.skip("needs the data and configs in ../shared")
    return folder


@pytest.fixture(scope="session")
def shared_data(shared):
    return shared / "data"


@pytest.fixture(scope="session")
def seeds(shared):
    return sorted((shared / "seeds").iterdir())


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Red, green and blue pictures: 24 to train on, 9 for validation and 6 for test."""
    root = tmp_path_factory.mktemp("colours")
    for split, count in {"train": 8, "val": 3, "test": 2}.items():
        write_class_folders(root / split, count)
    return root


@pytest.fixture(scope="session")
def trained(tmp_path_factory, colours):
    """A finished run on `colours`. Copy it before changing it."""
    out = tmp_path_factory.mktemp("trained") / "run"
    return seedbed.train("digits", *TINY, "train.steps=60", data=colours, out=out)
