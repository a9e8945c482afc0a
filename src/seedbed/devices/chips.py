"""The GPUs that a step can be compiled for without having them, and their published limits."""

import re
from typing import NamedTuple

from seedbed.errors import InputError, did_you_mean

GPUS_PER_HOST = 8
MAX_DEVICES = 16_384
_MIB = 2**20


class Chip(NamedTuple):
    """The SXM form of an NVIDIA GPU. Rates are peaks, per second and without sparsity."""

    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    lanes: int
    """The float32 units of one multiprocessor."""
    clock_ghz: float
    shared_memory: int
    """The bytes of shared memory in one multiprocessor."""
    l2_cache: int
    memory: int
    memory_bandwidth: float
    link_bandwidth: float
    """The bytes that NVLink carries in one direction."""
    half_flops: float
    """The tensor cores' FLOPs in bfloat16 or float16. In TF32 they reach half of that."""

    @property
    def float32_flops(self) -> float:
        """The FLOPs in true float32, which the tensor cores cannot compute."""
        return 2 * self.multiprocessors * self.lanes * self.clock_ghz * 1e9


_A100 = Chip(
    name="NVIDIA A100 80GB",
    compute_capability=(8, 0),
    multiprocessors=108,
    lanes=64,
    clock_ghz=1.41,
    shared_memory=164 * 1024,
    l2_cache=40 * _MIB,
    memory=81_000 * _MIB,
    memory_bandwidth=2.039e12,
    link_bandwidth=300e9,
    half_flops=312e12,
)
_H100 = Chip(
    name="NVIDIA H100 80GB",
    compute_capability=(9, 0),
    multiprocessors=132,
    lanes=128,
    clock_ghz=1.98,
    shared_memory=228 * 1024,
    l2_cache=50 * _MIB,
    memory=81_000 * _MIB,
    memory_bandwidth=3.35e12,
    link_bandwidth=450e9,
    half_flops=989e12,
)
CHIPS = {
    "a100": _A100,
    "a100-40gb": _A100._replace(
        name="NVIDIA A100 40GB", memory=40_300 * _MIB, memory_bandwidth=1.555e12
    ),
    "h100": _H100,
    "h200": _H100._replace(name="NVIDIA H200", memory=143_000 * _MIB, memory_bandwidth=4.8e12),
}


class Machine(NamedTuple):
    """Some GPUs of one kind, in hosts of eight."""

    chip: Chip
    devices: int

    @classmethod
    def parse(cls, text: str) -> "Machine":
        """Reads the value of `--on`, such as `h100:64`. Without a count, it is one GPU."""
        name, colon, count = text.strip().lower().partition(":")
        if name not in CHIPS:
            raise InputError(
                f"--on {text}: there is no chip {name!r}. {did_you_mean(name, CHIPS)} Write "
                "CHIP:COUNT, such as h100:8."
            )
        if colon and not (re.fullmatch("[0-9]{1,6}", count) and 1 <= int(count) <= MAX_DEVICES):
            raise InputError(
                f"--on {text}: the number of GPUs must be from 1 to {MAX_DEVICES}, as in {name}:8."
            )
        return cls(CHIPS[name], int(count) if colon else 1)

    @property
    def hosts(self) -> int:
        """The number of hosts."""
        return -(-self.devices // GPUS_PER_HOST)
