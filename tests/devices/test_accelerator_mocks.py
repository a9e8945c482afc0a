"""Memory, start-up and the recorded environment, against stand-ins for GPUs and TPUs."""

import os
from types import SimpleNamespace
from unittest import mock

import jax
import pytest
from support import TINY

from seedbed.devices import cluster, memory, runtime
from seedbed.devices.hosts import ALONE
from seedbed.devices.mesh import Layout
from seedbed.resolve.experiment import load_config
from seedbed.training import environment
from seedbed.training.dispatch import CompiledStep, StepTooLargeError
from seedbed.training.fit import fitted
from seedbed.training.step import TrainStep

PREALLOCATE, SHARE = "XLA_PYTHON_CLIENT_PREALLOCATE", "XLA_CLIENT_MEM_FRACTION"


@pytest.fixture
def start_on_a_gpu(monkeypatch):
    """Configures a new process, and returns the variables that JAX's backend started with."""
    for name in ("_is_configured", "_will_train", "_reserves_gpu_memory"):
        monkeypatch.setattr(runtime, name, False)
    monkeypatch.setattr(runtime, "_enable_compilation_cache", mock.Mock())
    seen = {}
    monkeypatch.setattr(jax, "default_backend", lambda: seen.update(os.environ) or "gpu")

    def start(trains):
        if trains:
            runtime.expect_training()
        runtime.configure()
        return seen

    with mock.patch.dict(os.environ):
        yield start


@pytest.mark.parametrize(("trains", "reserves"), [(True, "true"), (False, "false")])
def test_only_a_trainer_reserves_the_gpu(start_on_a_gpu, trains, reserves):
    seen = start_on_a_gpu(trains)
    assert (seen[PREALLOCATE], seen[SHARE]) == (reserves, "0.9")
    assert not {PREALLOCATE, SHARE} & set(os.environ)


def test_the_users_own_variables_are_kept(start_on_a_gpu):
    own = {PREALLOCATE: "false", "XLA_PYTHON_CLIENT_MEM_FRACTION": ".5", "NCCL_NVLS_ENABLE": "1"}
    os.environ.update(own)
    assert SHARE not in start_on_a_gpu(True)  # JAX refuses the two names together.
    assert own.items() <= os.environ.items()


@pytest.mark.parametrize(("host", "is_cached"), [("127.0.0.1", True), ("node7.invalid", False)])
def test_gpus_on_several_machines_get_no_cache_that_only_one_could_read(
    start_on_a_gpu, monkeypatch, host, is_cached
):
    os.environ.update({cluster.COORDINATOR: f"{host}:1", cluster.COUNT: "2", cluster.INDEX: "0"})
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    start_on_a_gpu(True)
    assert runtime._enable_compilation_cache.called == is_cached


def test_free_memory_is_what_the_busiest_gpu_could_reserve(start_on_a_gpu, monkeypatch):
    start_on_a_gpu(True)
    idle = {"bytes_limit": 7200, "pool_bytes": 7200, "bytes_in_use": 100}
    shared = idle | {"pool_bytes": 4100}
    gpus = [SimpleNamespace(memory_stats=each.copy) for each in (idle, shared)]
    monkeypatch.setattr(jax, "local_devices", lambda: gpus)
    monkeypatch.setattr(jax, "device_put", mock.Mock())
    assert (memory.capacity(), memory.available(), memory.budget()) == (7200, 4000, 3600)


def test_fit_goes_on_when_the_compiler_refuses_a_step(monkeypatch):
    experiment = load_config("digits", [*TINY, "train.batch_size=8"])
    experiment = experiment.replace(task=experiment.task.for_fake_data())
    layout = Layout(experiment.mesh)

    def compile_as_for_a_tpu(lowered, options):
        if "tensor<2x8x8x3x" not in lowered.as_text():  # Only passes of two examples fit.
            raise jax.errors.JaxRuntimeError(
                "RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory "
                "space hbm.\n\nTotal hbm usage >= 20.5G"
            )
        return mock.Mock(memory_analysis=lambda: SimpleNamespace(temp_size_in_bytes=1000))

    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_as_for_a_tpu)
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "16")
    with pytest.raises(StepTooLargeError, match=r"Train with --fit.*space hbm\.$"):
        CompiledStep(TrainStep(experiment, layout))
    assert fitted(experiment, layout, None).train.microbatches == 4


def test_the_environment_has_the_flags_and_the_cuda_libraries(monkeypatch):
    client = SimpleNamespace(platform_version="cuda 12090")
    gpu = SimpleNamespace(platform="gpu", device_kind="H100", client=client)
    layout = SimpleNamespace(devices=[gpu], data=1, model=1, hosts=ALONE)
    versions = mock.Mock(**{"cudnn_get_version.return_value": 91002})
    nccl = SimpleNamespace(name="nvidia_nccl_cu12", version="2.27.5")
    monkeypatch.setattr(environment.jax_libraries, "cuda_versions", versions)
    monkeypatch.setattr("importlib.metadata.distributions", lambda: [nccl])
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=0")
    found = environment.describe_environment(layout)
    assert (found["cudnn"], found["nvidia-nccl-cu12"]) == (91002, "2.27.5")
    assert (found["xla_flags"], found["runtime"]) == ("--xla_gpu_autotune_level=0", "cuda 12090")
