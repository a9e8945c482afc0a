"""Writes the built-in digits into the package, so that only the build needs scikit-learn."""

from pathlib import Path
from typing import Any

import numpy as np
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from sklearn.datasets import load_digits

DIGITS_FILE = "src/seedbed/data/digits.npz"


class DigitsHook(BuildHookInterface):
    """Runs before every wheel, source distribution and editable install is built."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Writes the file that `seedbed.data.digits` reads, and adds it to the build."""
        digits = load_digits()  # scikit-learn bundles them, so nothing is downloaded.
        np.savez_compressed(
            Path(self.root, DIGITS_FILE),
            grey=np.round(digits.images * (255 / 16)).astype(np.uint8),
            labels=digits.target.astype(np.uint8),
        )
        build_data["artifacts"].append(f"/{DIGITS_FILE}")  # Hatch skips what git ignores.
