"""Devices that XLA's GPU compiler can compile for, on a machine that has no GPU."""

import functools
import importlib.metadata
import os
from typing import Any

from jax.experimental import topologies
from jaxlib import xla_client

from seedbed.devices import runtime
from seedbed.devices.chips import GPUS_PER_HOST, Chip, Machine
from seedbed.errors import InputError

_COMPILER = "jax-cuda12-pjrt"
_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_LIBRARY = "jax_plugins/xla_cuda12/xla_cuda_plugin.so"


@functools.cache
def planned_devices(machine: Machine) -> list[Any]:
    """Returns the machine's devices. Code can be compiled for them, but nothing can be run."""
    options = {
        "target_config": _target_config(machine.chip),
        "topology": f"1x{machine.hosts}x{min(machine.devices, GPUS_PER_HOST)}",
    }
    try:  # Where JAX has started a CUDA plugin, a second one cannot be loaded.
        devices = topologies.get_topology_desc(machine.chip.name, "cuda", **options).devices
    except NotImplementedError:
        name = machine.chip.name
        topology: Any = xla_client.make_c_api_device_topology(_compiler(), name, **options)
        devices = topology._make_compile_only_devices()
    return devices[: machine.devices]


@functools.cache
def _compiler() -> Any:
    """Loads the compiler of the extra `plan`, without making it one of JAX's backends."""
    try:
        package = importlib.metadata.distribution(_COMPILER)
        importlib.metadata.distribution("nvidia-cuda-nvcc-cu12")
    except importlib.metadata.PackageNotFoundError:
        raise InputError("--on needs Linux, and: pip install 'seedbed[plan]'") from None
    wanted = importlib.metadata.version("jaxlib")
    if package.version != wanted:
        raise InputError(
            f"--on needs the GPU compiler of this JAX, and has that of {package.version}. Run: "
            f"pip install {_COMPILER}=={wanted}"
        )
    # It would announce that there is no driver, and later warn of each fallback that this causes.
    only_errors = {} if os.environ.get(_LOG_LEVEL) == "0" else {_LOG_LEVEL: "2"}
    with runtime.silencing(runtime.STANDARD_ERROR), runtime.with_variables(only_errors):
        api = xla_client.load_pjrt_plugin_dynamically("cuda", str(package.locate_file(_LIBRARY)))
        xla_client.initialize_pjrt_plugin("cuda")
    return api


def _target_config(chip: Chip) -> str:
    """Returns the chip as XLA's `GpuTargetConfigProto`, in protobuf's text format."""
    major, minor = chip.compute_capability
    limits = {
        "core_count": chip.multiprocessors,
        "fpus_per_core": chip.lanes,
        "clock_rate_ghz": chip.clock_ghz,
        "device_memory_size": chip.memory,
        "memory_bandwidth": int(chip.memory_bandwidth),
        "l2_cache_size": chip.l2_cache,
        "shared_memory_per_core": chip.shared_memory,
        "shared_memory_per_block_optin": chip.shared_memory - 1024,  # CUDA keeps 1 KiB.
        # The rest is the same for compute capabilities 8.0 and 9.0.
        "shared_memory_per_block": 48 * 1024,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        "registers_per_block_limit": 2**16,
        "registers_per_core_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        "cuda_compute_capability": f"{{ major: {major} minor: {minor} }}",
    }
    fields = " ".join(f"{name}: {value}" for name, value in limits.items())
    return (
        f'platform_name: "CUDA" device_description_str: "{chip.name}" '
        f"dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {fields} }}"
    )
