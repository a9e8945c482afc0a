"""The platform and the chip that code is being compiled for."""

import contextlib
from typing import NamedTuple

import jax


class _Target(NamedTuple):
    platform: str
    compute_capability: tuple[int, int] | None = None


# Unlike a context variable, this is part of the key of every cache in which JAX keeps a trace.
_stated_target = jax.make_user_context(None)


def target_platform() -> str:
    """Returns "cpu", "gpu" or "tpu" for the code being traced, or "any" inside `portable`."""
    target = _stated_target.value
    return target.platform if target else jax.default_backend()


def compute_capability() -> tuple[int, int] | None:
    """Returns the target's compute capability, such as (9, 0), if it is an NVIDIA GPU."""
    if target := _stated_target.value:
        return target.compute_capability
    device = jax.local_devices()[0]
    if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
        return None
    major, minor = device.compute_capability.split(".")
    return int(major), int(minor)


def target_is_attached() -> bool:
    """Returns whether the code is for this process's own devices, whose libraries can be asked."""
    return _stated_target.value is None


def targeting(
    platform: str, compute_capability: tuple[int, int] | None = None
) -> contextlib.AbstractContextManager[None]:
    """Makes operations traced in this block use their forms for a device that is not here."""
    return _stated_target(_Target(platform, compute_capability))


def portable() -> contextlib.AbstractContextManager[None]:
    """Makes operations traced in this block use their reference forms, which run anywhere."""
    return targeting("any")
