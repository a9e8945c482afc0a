"""Files that grow line by line, which an object store cannot hold."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from seedbed.storage.location import Location, files_in, upload

_SECONDS_BETWEEN_UPLOADS = 30


class Staging:
    """Gives a local `path` to write under: the folder itself, or a copy of it to upload."""

    def __init__(self, folder: Location) -> None:
        self._remote = None if isinstance(folder, Path) else folder
        self.path = folder if isinstance(folder, Path) else Path(tempfile.mkdtemp())
        self._sizes: dict[str, int] = {}
        self._uploaded = time.monotonic()

    def publish(self) -> None:
        """Uploads the files that have grown since the last upload."""
        if self._remote:
            sizes = {name: os.path.getsize(self.path / name) for name in files_in(self.path)}
            upload(self.path, self._remote, [n for n in sizes if sizes[n] != self._sizes.get(n)])
            self._sizes, self._uploaded = sizes, time.monotonic()

    def publish_now_and_then(self) -> None:
        """Uploads them only if the last upload was some time ago."""
        if time.monotonic() - self._uploaded > _SECONDS_BETWEEN_UPLOADS:
            self.publish()

    def close(self) -> None:
        """Uploads what is left, and removes the local copy."""
        if self._remote:
            try:
                self.publish()
            finally:
                shutil.rmtree(self.path, ignore_errors=True)
