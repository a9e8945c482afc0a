"""Images without labels, in a folder."""

import logging
import os
from typing import ClassVar

from seedbed.config import setting
from seedbed.data import findings
from seedbed.data.image_files import ImageFiles
from seedbed.data.images import is_image
from seedbed.data.listing import files_under
from seedbed.data.paths import LocalPath
from seedbed.data.source import Source, SourceConfig
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)


class Images(SourceConfig):
    """A folder of images that need no labels."""

    default_recipe: ClassVar[str] = "quick_reformer"

    path: LocalPath = setting("The folder, which may hold images at any depth.")

    def open(self) -> Source:
        found = files_under(self.path) if os.path.isdir(self.path) else ()
        is_image_by_name = {os.path.relpath(file, self.path): is_image(file) for file in found}
        if not any(is_image_by_name.values()):
            raise DataError(f"{self.path}: is not a folder of images. Give another with --data.")
        if others := [name for name, is_an_image in is_image_by_name.items() if not is_an_image]:
            findings.note("left_out", (os.path.join(self.path, x) for x in others), "is no image")
            logger.warning("%s: left out, as they are not images: %s.", self.path, some_of(others))
        return ImageFiles(
            self.path, [name for name, is_an_image in is_image_by_name.items() if is_an_image], None
        )
