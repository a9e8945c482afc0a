"""Every random draw of a run derives from its seed, a stream's name and a position."""

import hashlib

import numpy as np


def stable_hash(*parts: int | str) -> int:
    """128 bits that depend on the parts alone: not on the process, platform or version."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=16).digest())


def generator(seed: int, stream: str, *position: int | str) -> np.random.Generator:
    """Hashing keeps streams apart: with `seed + epoch`, one run's epochs are another's."""
    return np.random.Generator(np.random.PCG64(stable_hash(seed, stream, *position)))


def key_data(seed: int, stream: str) -> np.ndarray:
    """The two words of a JAX random key, made without compiling anything."""
    return np.frombuffer(stable_hash(seed, stream).to_bytes(16), "<u4")[:2].copy()
