"""Files that grow line by line, which an object store cannot hold."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from seedbed.storage.location import Location, files_in, upload

_SECONDS_BETWEEN_UPLOADS = 30


class Staging:
    """Write under `path`. It is the folder itself on a disk, and otherwise a copy to upload."""

    def __init__(self, folder: Location) -> None:
        self._remote = None if isinstance(folder, Path) else folder
        self.path = folder if isinstance(folder, Path) else Path(tempfile.mkdtemp())
        self._sizes: dict[str, int] = {}
        self._uploaded = time.monotonic()

    def publish(self) -> None:
        if self._remote:
            sizes = {name: os.path.getsize(self.path / name) for name in files_in(self.path)}
            upload(self.path, self._remote, [n for n in sizes if sizes[n] != self._sizes.get(n)])
            self._sizes, self._uploaded = sizes, time.monotonic()

    def publish_now_and_then(self) -> None:
        if time.monotonic() - self._uploaded > _SECONDS_BETWEEN_UPLOADS:
            self.publish()

    def close(self) -> None:
        if self._remote:
            try:
                self.publish()
            finally:
                shutil.rmtree(self.path, ignore_errors=True)
