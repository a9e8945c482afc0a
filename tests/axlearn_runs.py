"""Tiny runs of AXLearn's own trainer, from tests/parity/make_axlearn_reference.py."""

import tarfile

from support import TESTS


def axlearn_runs(made_once):
    """A folder for each case, with its config.txt and its checkpoints/step_00000002."""

    def unpack(folder):
        with tarfile.open(TESTS / "parity/reference/axlearn_models.tar.xz") as archive:
            archive.extractall(folder, filter="data")

    return made_once("axlearn_runs", unpack)
