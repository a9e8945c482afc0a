"""Every random draw of a run derives from its seed, a stream's name and a position."""

import hashlib

import numpy as np


def stable_hash(*parts: int | str) -> int:
    """Returns 128 bits that depend only on the parts, not on the process, platform or version."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=16).digest())


def generator(seed: int, stream: str, *position: int | str) -> np.random.Generator:
    """Returns the random generator for one position of a named stream.

    Hashing keeps the streams apart. With `seed + epoch`, one run's epochs would be another's.
    """
    return np.random.Generator(np.random.PCG64(stable_hash(seed, stream, *position)))


def key_data(seed: int, stream: str) -> np.ndarray:
    """Returns the two words of a JAX random key, without compiling anything."""
    return np.frombuffer(stable_hash(seed, stream).to_bytes(16), "<u4")[:2].copy()
