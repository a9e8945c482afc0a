"""A Darknet `.weights` file: a short header, and then float32 values with no names or shapes."""

import contextlib
import os
import re
from typing import Self

import numpy as np

from seedbed.config.base import Tree
from seedbed.errors import InputError
from seedbed.pretrained.models import darknet_yolo
from seedbed.pretrained.weights import BACKBONE, Pretrained, Shapes, StoredWeights

_SUFFIX = re.compile(r"\.(weights|backup|conv\.[0-9]+)$", re.IGNORECASE)


class DarknetFile(StoredWeights):
    """Weights that Darknet saved. The model must supply their shapes."""

    @classmethod
    def recognise(cls, location: str) -> Self | None:
        """Goes by the file's name, because the format has no magic number."""
        if not (_SUFFIX.search(location) and os.path.isfile(location)):
            return None
        with contextlib.suppress(OSError), open(location, "rb") as file:
            if file.read(9)[8:] == b"{":  # This is a safetensors file, which may have any name.
                return None
        return cls(location)

    @property
    def task(self) -> Tree:
        return darknet_yolo.CONVENTIONS

    def read(self, shapes: Shapes, backbone_only: bool = False) -> Pretrained:
        if backbone_only:
            shapes = {path: shape for path, shape in shapes.items() if path.startswith(BACKBONE)}
        return darknet_yolo.convert(self.location, self._values(), shapes, not backbone_only)

    def _values(self) -> np.ndarray:
        file = self.location
        try:
            version = np.fromfile(file, "<i4", 3).tolist()
            size = os.path.getsize(file)
            has_version = len(version) == 3 and all(0 <= number < 1000 for number in version)
            if has_version and size > 20 and size % 4 == 0:
                # The count of images seen has had 64 bits since version 0.2.
                header_bytes = 20 if 10 * version[0] + version[1] >= 2 else 16
                return np.memmap(file, "<f4", "r", header_bytes)
        except OSError as error:
            raise InputError(f"{file}: cannot be read: {error.strerror}.") from error
        raise InputError(f"{file}: is not a whole Darknet weights file. Download it again.")
