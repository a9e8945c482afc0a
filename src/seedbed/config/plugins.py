"""Finds the entry points through which installed packages extend Seedbed."""

import importlib.metadata
import os
import sys


def installed_entry_points(group: str) -> list[importlib.metadata.EntryPoint]:
    """Returns the entry points of one group, in the order of their names.

    Installing a package is consent to run it. The working directory can be on `sys.path` without
    any such consent, and may hold a downloaded model or data set, so it is not searched.
    """
    working_directory = os.path.realpath(".")
    folders = [folder for folder in sys.path if os.path.realpath(folder) != working_directory]
    by_target: dict[str, importlib.metadata.EntryPoint] = {}
    for distribution in importlib.metadata.distributions(path=folders):
        for entry_point in distribution.entry_points.select(group=group):
            by_target.setdefault(entry_point.value, entry_point)
    return sorted(by_target.values(), key=lambda each: (each.name, each.value))
