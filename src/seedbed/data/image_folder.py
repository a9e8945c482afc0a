"""Reads images that are stored in one folder per class."""

import logging
import os

from seedbed.config import setting
from seedbed.data import findings
from seedbed.data.image_files import ImageFiles
from seedbed.data.images import is_image
from seedbed.data.listing import files_under, visible_entries
from seedbed.data.paths import LocalPath
from seedbed.data.source import SourceConfig
from seedbed.errors import DataError, some_of

logger = logging.getLogger(__name__)


class ImageFolder(SourceConfig):
    """A folder with one sub-folder of images per class."""

    path: LocalPath = setting(
        "The folder that holds one sub-folder per class, with images at any depth."
    )
    subfolder: str | None = setting(
        "Read only the folder of this name in each class, as in CLASS/train/IMAGE.",
        default=None,
        min_length=1,
    )

    def open(self) -> ImageFiles:
        layout = f"Expected {os.path.join(self.path, 'CLASS', 'IMAGE')}; --data PATH gives another."
        if not os.path.isdir(self.path):
            raise DataError(f"{self.path}: no such folder. {layout}")
        files, labels, ignored = [], [], []
        start = len(os.path.join(self.path, ""))
        for entry in visible_entries(self.path):
            if not entry.is_dir():
                ignored.append(entry.name)
                continue
            if self.subfolder is None:
                found = list(files_under(entry.path))
            else:
                inner = os.path.join(entry.path, self.subfolder)
                found = list(files_under(inner)) if os.path.isdir(inner) else []
            if not found:
                ignored.append(f"{entry.name}/")
            for file in found:
                if is_image(file):
                    files.append(file[start:])
                    labels.append(entry.name)
                else:
                    ignored.append(file[start:])
        if not files:
            raise DataError(f"{self.path}: holds no images in class folders. {layout}")
        if ignored:
            places = (os.path.join(self.path, name) for name in ignored)
            findings.note("left_out", places, "is not an image in a class folder")
            logger.warning(
                "%s: left out, as they are not images in a class folder: %s.",
                self.path,
                some_of(ignored),
            )
        return ImageFiles(self.path, files, labels)
