import gc
import logging
import os
import shutil
from pathlib import Path

import filelock
import hypothesis
import jax
import pytest
import shape_checks

shape_checks.install()  # It must come before anything imports Seedbed's modules.

from support import CPU_DEVICES, TINY, visible_devices, write_class_folders  # noqa: E402

import seedbed  # noqa: E402


def _set_jax_option(name, value):
    """Sets an option in this process and in the processes that tests start."""
    os.environ[name.upper()] = str(value)
    jax.config.update(name, value)


_set_jax_option("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", CPU_DEVICES)
# Seedbed sets this before it starts JAX, but here any test may be the one that starts it.
jax.config.update("jax_cpu_enable_async_dispatch", False)
# Compiled code is shared by the workers and kept between runs. Most programs here compile in less
# than JAX's minimum time, and together those take longer than the large ones.
_KEPT_CACHE = Path(__file__).parents[1] / ".pytest_cache" / "jax"
_set_jax_option(
    "jax_compilation_cache_dir", os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(_KEPT_CACHE)
)
_set_jax_option("jax_persistent_cache_min_compile_time_secs", 0.0)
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
def session_folder(tmp_path_factory):
    """A temporary folder that the workers share. It holds the data caches and the trust records."""
    own = tmp_path_factory.getbasetemp()
    session = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ["XDG_CACHE_HOME"] = str(session / "cache")
    os.environ["XDG_STATE_HOME"] = str(session / "state")
    return session


@pytest.fixture(autouse=True, scope="session")
def _one_device_by_default():
    with visible_devices(1):
        yield


def pytest_collection_finish():
    # Tracing makes garbage fast, and a full collection walks all that was ever imported.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def _compile_quickly(quickly):
    _set_jax_option("jax_disable_most_optimizations", quickly)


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
def made_once(session_folder):
    """Returns a function that has `make(folder)` fill a named folder, once for all the workers."""

    def made_once(name, make):
        folder = session_folder / "made" / name
        folder.parent.mkdir(exist_ok=True)
        finished = folder.with_name(f"{name}.finished")
        with filelock.FileLock(folder.with_name(f"{name}.lock")):
            if not finished.exists():
                shutil.rmtree(folder, ignore_errors=True)  # An earlier attempt may have failed.
                make(folder)
                finished.touch()
        return folder

    return made_once


@pytest.fixture(scope="session")
def colours(made_once):
    """Red, green and blue pictures: 24 to train on, 9 for validation and 6 for test."""

    def write(root):
        for split, count in {"train": 8, "val": 3, "test": 2}.items():
            write_class_folders(root / split, count)

    return made_once("colours", write)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, made_once, colours):
    """A finished run on `colours`. Copy it before changing it."""

    def train(out):
        seedbed.train("digits", *TINY, "train.steps=60", data=colours, out=out)

    # Commands such as `report` write into a run's folder, so each worker gets its own copy.
    own = tmp_path_factory.mktemp("trained") / "run"
    return seedbed.Run(shutil.copytree(made_once("trained", train), own))
