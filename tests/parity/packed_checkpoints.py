"""Stores a checkpoint that another framework wrote in a few kilobytes, whatever its size.

Its tensors are drawn from seeds. Packing blanks their bytes and unpacking draws them again, so the
files come back as upstream wrote them, which upstream's own checksums confirm.
"""

import json
import lzma
import math
from pathlib import Path

import numpy as np

_RANGES = {"offset": (-0.2, 0.2), "scale": (0.8, 1.2), "slot": (0.001, 0.01)}
_RANGES |= {"wider offset": (-0.22, 0.22), "wider scale": (0.78, 1.22)}
_PROBES = 200


def seeded(seed, shape, kind):
    """`kind` is a key of `_RANGES`, or else the variance of values around zero."""
    low, high = _RANGES.get(kind) or (-math.sqrt(3 * kind), math.sqrt(3 * kind))
    return np.float32(low + (high - low) * np.random.default_rng(seed).random(shape))


def probed(outputs):
    """At most a few hundred values of each example, spread over all of its outputs."""
    rows = np.asarray(outputs, np.float64).reshape(len(outputs), -1)
    places = np.argsort(np.random.default_rng(0).random(rows.shape[1]))[:_PROBES]
    return rows[:, np.sort(places)]


def pack(folder, recipes, about, archive):
    """`recipes` are the arguments of `seeded` that made its tensors. `about` is any JSON data."""
    files = {}
    for file in sorted(Path(folder).iterdir()):
        content, blanked = bytearray(file.read_bytes()), []
        for recipe in recipes:
            tensor = seeded(*recipe).tobytes()
            if len(tensor) > 16 and (start := content.find(tensor)) >= 0:
                content[start : start + len(tensor)] = bytes(len(tensor))
                blanked.append((start, *recipe))
        files[file.name] = {"content": content.hex(), "blanked": sorted(blanked)}
    Path(archive).write_bytes(lzma.compress(json.dumps({"files": files, **about}).encode()))


def unpack(archive, folder):
    """Writes the files into `folder`, and returns `about`."""
    about = json.loads(lzma.decompress(Path(archive).read_bytes()))
    folder.mkdir(parents=True, exist_ok=True)
    for name, stored in about.pop("files").items():
        content = bytearray.fromhex(stored["content"])
        for start, *recipe in stored["blanked"]:
            tensor = seeded(*recipe).tobytes()
            content[start : start + len(tensor)] = tensor
        (folder / name).write_bytes(content)
    return about
