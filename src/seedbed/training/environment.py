"""Describes the software and hardware on which a run's floating-point rounding depends."""

import contextlib
import importlib.metadata
import platform
from typing import Any

from seedbed.devices.mesh import Layout

_PACKAGES = ("seedbed", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
_IMAGE_PACKAGES = ("pillow", "opencv-python-headless")


def describe_environment(layout: Layout) -> dict[str, Any]:
    """Returns the platform, the devices and the versions of the numerical packages."""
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
        **versions,
    }
