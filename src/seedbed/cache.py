"""Where Seedbed keeps what it can always make again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """Makes it if need be, and raises OSError if it cannot."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "seedbed")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    (root / name).mkdir(exist_ok=True)
    return root / name
