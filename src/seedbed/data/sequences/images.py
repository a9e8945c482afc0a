"""Images without labels, in a folder."""

import os
from typing import ClassVar

from seedbed.config import setting
from seedbed.data import findings
from seedbed.data.image_files import ImageFiles
from seedbed.data.images import is_image
from seedbed.data.listing import files_under
from seedbed.data.paths import LocalPath
from seedbed.data.source import Source, SourceConfig
from seedbed.errors import DataError


class Images(SourceConfig):
    """A folder of images that need no labels."""

    default_recipe: ClassVar[str] = "quick_reformer"

    path: LocalPath = setting("The folder, which may hold images at any depth.")

    def open(self) -> Source:
        found = files_under(self.path) if os.path.isdir(self.path) else ()
        images, others = [], []
        for file in found:
            if is_image(file):
                images.append(os.path.relpath(file, self.path))
            else:
                others.append(file)
        if not images:
            raise DataError(f"{self.path}: is not a folder of images. Give another with --data.")
        findings.leave_out(others, "is not an image")
        return ImageFiles(self.path, images, None)
