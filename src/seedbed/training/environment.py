"""Describes the software and hardware on which a run's floating-point rounding depends."""

import contextlib
import importlib.metadata
import os
import platform
from typing import Any

import jax
from jax._src import lib as jax_libraries

from seedbed import kernels
from seedbed.devices.mesh import Layout

_PACKAGES = ("seedbed", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_IMAGE_PACKAGES = ("pillow", "opencv-python-headless")
_ACCELERATOR_PACKAGES = ("nvidia-", "jax-cuda", "libtpu")
_ACCELERATOR_VARIABLES = (
    *("NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE", "NVIDIA_TF32_OVERRIDE"),
    "LIBTPU_INIT_ARGS",
)


def describe_environment(layout: Layout) -> dict[str, Any]:
    """Returns the platform, the devices, XLA's flags and the versions of the numerical packages."""
    versions = {}
    for package in (*_PACKAGES, *_IMAGE_PACKAGES):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "device": layout.devices[0].device_kind,
        "mesh": f"{layout.data}x{layout.model}",
        "processes": layout.hosts.count,
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "default_matmul_precision": jax.config.values["jax_default_matmul_precision"],
        "eager": jax.config.values["jax_disable_jit"],
        **versions,
        **_device_software(layout.devices[0]),
    }


def _device_software(device: Any) -> dict[str, Any]:
    """Returns the versions of a device's libraries, and the variables that steer them."""
    if device.platform == "cpu":
        return {"cpu_kernels": kernels.description()}
    found: dict[str, Any] = {"runtime": device.client.platform_version}
    # These are the libraries that were loaded, which may be the system's and not a package's.
    if device.platform == "gpu" and (cuda := jax_libraries.cuda_versions):
        found["cuda"] = cuda.cuda_runtime_get_version()
        found["cudnn"] = cuda.cudnn_get_version()
        found["cublas"] = cuda.cublas_get_version()
    for package in importlib.metadata.distributions():
        name = (package.name or "").lower().replace("_", "-")
        if name.startswith(_ACCELERATOR_PACKAGES):
            found[name] = package.version
    return found | {name: os.environ.get(name) for name in _ACCELERATOR_VARIABLES}
