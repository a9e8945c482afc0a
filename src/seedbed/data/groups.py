"""Finds the records that belong together, and must stay on one side of a holdout."""

import collections
import os
import re
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from seedbed.errors import ConfigError, some_of


def numbered(names: Iterable[Hashable | None]) -> np.ndarray:
    """Numbers the names so that equal names get equal numbers. Each None gets its own number."""
    first: dict[Hashable, int] = {}
    numbers = []
    for index, name in enumerate(names):
        numbers.append(index if name is None else first.setdefault(name, index))
    return np.array(numbers, np.int64)


def joined_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns a number for each record, which those share that either grouping connects."""
    from scipy.sparse import coo_array, csgraph  # Most data has no groups, and SciPy loads slowly.

    # Each group is a node, and each record is an edge between its two groups.
    left, right = (np.unique(each, return_inverse=True)[1] for each in (first, second))
    right = right + left.max() + 1
    nodes = int(right.max()) + 1
    edges = coo_array((np.ones(len(left), bool), (left, right)), (nodes, nodes))
    return csgraph.connected_components(edges, directed=False)[1][left].astype(np.int64)


def groups_by_pattern(pattern: str, names: Sequence[str]) -> np.ndarray:
    """Groups names by what the pattern's parentheses capture, or else by its whole match."""
    try:
        search = re.compile(pattern).search
    except (re.error, RecursionError, OverflowError) as error:
        raise ConfigError(
            f"data.group_by: {pattern} is neither a column nor a regular expression ({error}). "
            r"Write one such as 'patient(\d+)'."
        ) from None
    matches = [search(name) for name in names]
    if missed := [name for name, match in zip(names, matches, strict=True) if not match]:
        raise ConfigError(
            f"data.group_by: {pattern} is not a column of the data, and as a pattern it does not "
            f"match {some_of(missed, 3)}. It must match the name of every training example."
        )
    return numbered(match.groups() or match[0] for match in matches if match)


def groups_by_folder(files: Sequence[str], labels: Sequence[Hashable]) -> np.ndarray | None:
    """Groups the files that lie in one sub-folder of their class, as a video's frames do.

    A folder that holds several classes is not a group, and neither is a layout that every class
    repeats, such as CLASS/images/. Returns None if there is no group.
    """
    parents = [file.rpartition(os.sep)[0] for file in files]
    parents_by_label = collections.defaultdict(list)
    for parent, label in set(zip(parents, labels, strict=True)):
        parents_by_label[label].append(parent.split(os.sep))
    roots = {
        label: os.path.commonprefix(folders)  # noqa: RUF071 (these are lists of names, not text)
        for label, folders in parents_by_label.items()
    }
    last_names = collections.Counter(root[-1] for root in roots.values() if root)

    group_by_place: dict[tuple[str, Hashable], str] = {}
    for label, root in roots.items():
        is_one_recording = label in root[:-1] and last_names[root[-1]] == 1 and root[-1] != label
        depth = len(root) if is_one_recording else len(root) + 1
        for parts in parents_by_label[label]:
            if len(parts) >= depth and any(parts):
                group_by_place[os.sep.join(parts), label] = os.sep.join(parts[:depth])
    groups_and_labels = {(group, label) for (_, label), group in group_by_place.items()}
    class_counts = collections.Counter(group for group, _ in groups_and_labels)
    group_by_place = {
        place: group for place, group in group_by_place.items() if class_counts[group] == 1
    }
    if not group_by_place:
        return None
    return numbered(map(group_by_place.get, zip(parents, labels, strict=True)))
