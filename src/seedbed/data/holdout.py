"""Chooses the part of the training data that is held out for validation."""

import collections
import logging

import numpy as np

from seedbed.data.digests import is_among, label_digests, mixed
from seedbed.data.groups import joined_groups
from seedbed.data.record_digests import record_digests
from seedbed.data.source import Source, Subset
from seedbed.errors import DataError
from seedbed.plurals import counted
from seedbed.seeding import stable_hash

logger = logging.getLogger(__name__)

_OVERSIZED = 1.5
"""A group that is this many times the requested share is held out only if no other can be."""


class NothingToHoldOutError(DataError):
    """The data cannot be split without putting one example or group on both sides."""


class Groups:
    """Joins a source's units into groups, wherever they have equal content or belong together."""

    def __init__(self, units: Source, group_by: str | None) -> None:
        self._units = units
        self.digests = _required_digests(units)
        stated = units.groups(group_by)
        smallest = self.digests
        if stated is not None:
            groups = joined_groups(self.digests, stated)
            by_group = np.full(groups.max() + 1, np.iinfo(np.uint64).max, np.uint64)
            np.minimum.at(by_group, groups, self.digests)
            smallest = by_group[groups]
        # Each group is known by its smallest digest, so neither names nor order play a part.
        self._group_digests, self._group_of_unit = np.unique(smallest, return_inverse=True)

    def __len__(self) -> int:
        return len(self._group_digests)

    def spread(self, units: np.ndarray) -> np.ndarray:
        """Widens a boolean mask over the units to the whole of each group that it touches."""
        return self._touched(units)[self._group_of_unit]

    def choose(
        self, share: float, trained: np.ndarray, preferred: np.ndarray, times: np.ndarray | None
    ) -> np.ndarray:
        """Returns a mask of the units to hold out: whole groups, as near to `share` as they allow.

        They are the latest ones if the units have `times`, and otherwise a share of each class. A
        group with a digest in `trained` is never chosen, and one in `preferred` is chosen first.
        """
        sizes = np.bincount(self._group_of_unit)
        is_free = ~self._touched(is_among(self.digests, trained))
        if times is not None:
            chosen = self._latest(times, share, sizes) & is_free
        else:
            is_preferred = self._touched(is_among(self.digests, preferred))
            classes = self._class_of_each_group()
            chosen = self._share_of_each_class(classes, share, sizes, is_free, is_preferred)
            if not chosen.any():  # A few mixed groups may each have stood for another class.
                is_spare = is_free & ~self._has_a_whole_class()
                classes = np.zeros_like(classes)
                chosen = self._share_of_each_class(classes, share, sizes, is_spare, is_preferred)
        if chosen.any():
            return chosen[self._group_of_unit]
        if not is_free.all():
            raise DataError(
                "The weights that this run starts from were trained on the examples that could be "
                "held out. Give data with a validation split of its own, or set data.holdout=0."
            )
        whole = "The data is" if self._units.labels is None else "Each class is"
        raise NothingToHoldOutError(
            f"{whole} one example, or one group of copies, of frames or of one time, so none can "
            "be held out for validation. Add examples, or state the groups with data.group_by."
        )

    def fold(
        self, fold: int, folds: int, trained: np.ndarray, times: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns masks of the units that one fold of a cross-validation trains on and holds out.

        With `times`, it holds out a period and trains only on the past. A group with a digest in
        `trained` is never held out.
        """
        if times is None:
            chosen = self._dealt(folds) == fold
            is_later = np.zeros(len(self), bool)
        else:
            periods = self._periods(times, folds + 1)
            chosen, is_later = periods == fold + 1, periods > fold + 1
        chosen &= ~self._touched(is_among(self.digests, trained))
        if not chosen.any():
            raise DataError(
                "The weights that this run starts from were trained on all the examples of fold "
                f"{fold}. Start from weights that have not seen this data."
            )
        return ~(chosen | is_later)[self._group_of_unit], chosen[self._group_of_unit]

    def _dealt(self, folds: int) -> np.ndarray:
        """Returns each group's fold. They are dealt in turn, class by class and largest first.

        A group that has all the examples of a class gets none, since no model could learn that
        class without it.
        """
        sizes = np.bincount(self._group_of_unit)
        order = np.lexsort((mixed(self._group_digests), -sizes, self._class_of_each_group()))
        is_needed = self._has_a_whole_class()
        order = order[~is_needed[order]]
        if len(order) < folds:
            raise _too_few(len(order), "examples or groups that can be held out", folds)
        if is_needed.any():
            logger.warning(
                "Every fold trains on %s that none scores, as a class has no others.",
                counted(sizes[is_needed].sum(), "example"),
            )
        dealt = np.full(len(self), -1)
        dealt[order] = np.arange(len(order)) % folds
        return dealt

    def _has_a_whole_class(self) -> np.ndarray:
        """Returns a mask of the groups that are the only one with examples of some class."""
        is_only = np.zeros(len(self), bool)
        labels = self._units.labels
        if labels is not None and isinstance(labels[0], str):
            classes = np.unique(label_digests(labels), return_inverse=True)[1]
            classes, groups = np.divmod(
                np.unique(classes * len(self) + self._group_of_unit), len(self)
            )
            is_only[groups[np.bincount(classes)[classes] == 1]] = True
        return is_only

    def _periods(self, times: np.ndarray, count: int) -> np.ndarray:
        """Returns each group's period, of `count` that are about equal in size and never empty."""
        moment_of_group = self._moments(times)
        sizes = np.bincount(moment_of_group[self._group_of_unit])
        if len(sizes) < count:
            raise _too_few(len(sizes) - 1, "times after its first", count - 1)
        places = np.arange(len(sizes))
        periods = count * (sizes.cumsum() - sizes) // sizes.sum()
        # A crowded moment must neither jump over a period nor leave the last ones empty.
        periods = np.minimum.accumulate(periods - places) + places
        return np.maximum(periods, count - len(sizes) + places)[moment_of_group]

    def _moments(self, times: np.ndarray) -> np.ndarray:
        """Ranks the groups by the time at which they start. Those without a time come first."""
        starts = np.full(len(self), np.inf)
        np.minimum.at(starts, self._group_of_unit, np.nan_to_num(times, nan=-np.inf))
        return np.unique(starts, return_inverse=True)[1]

    def _touched(self, units: np.ndarray) -> np.ndarray:
        """Turns a mask over the units into a mask over the groups that contain any of them."""
        touched = np.zeros(len(self), bool)
        touched[self._group_of_unit[units]] = True
        return touched

    def _latest(self, times: np.ndarray, share: float, sizes: np.ndarray) -> np.ndarray:
        """Returns a mask of the latest groups.

        Groups that start at the same time stay together. Those without a time are trained on.
        """
        moment_of_group = self._moments(times)
        if not moment_of_group.any():
            return np.zeros(len(self), bool)
        later = 1 - np.bincount(moment_of_group, sizes).cumsum()[:-1] / sizes.sum()
        return moment_of_group > np.abs(later - share).argmin()

    def _share_of_each_class(
        self,
        classes: np.ndarray,
        share: float,
        sizes: np.ndarray,
        is_free: np.ndarray,
        is_preferred: np.ndarray,
    ) -> np.ndarray:
        """Returns a mask of the groups that make up `share` of each class.

        A class of two groups or more keeps at least one on each side.
        """
        wanted = np.maximum(np.rint(share * np.bincount(classes, sizes)), 1)[classes]
        is_oversized = sizes > _OVERSIZED * wanted
        rank = np.where(is_oversized, sizes, 0)
        order = np.lexsort((mixed(self._group_digests), rank, ~is_preferred, ~is_free, classes))

        counts = np.bincount(classes)
        first = (counts.cumsum() - counts)[classes[order]]
        place = np.arange(len(order)) - first
        before = sizes[order].cumsum() - sizes[order]
        comes_nearer = before - before[first] + sizes[order] / 2 <= wanted[order]
        chosen = np.zeros(len(self), bool)
        chosen[order] = (comes_nearer | (place == 0)) & (place < counts[classes[order]] - 1)
        return chosen & is_free

    def _class_of_each_group(self) -> np.ndarray:
        """Numbers each group's class. A mixed group takes the class of its smallest digest."""
        labels = self._units.labels
        if labels is None or not isinstance(labels[0], str):  # Sets of labels are mostly unique.
            return np.zeros(len(self), np.int64)
        is_representative = self.digests == self._group_digests[self._group_of_unit]
        classes = np.full(len(self), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(
            classes,
            self._group_of_unit[is_representative],
            label_digests(labels)[is_representative],
        )
        return np.unique(classes, return_inverse=True)[1]


def hold_out_by_name(source: Source, share: float) -> tuple[Source, Source]:
    """Returns the rest and `share` of each class, chosen by the records' names.

    This defines the splits of the built-in digits, and the holdout of runs that did not store one.
    """
    if parts := source.parted(share):
        return parts
    by_label = collections.defaultdict(list)
    for index in range(len(source)):
        by_label[None if source.labels is None else source.labels[index]].append(index)
    held = np.zeros(len(source), bool)
    for indices in by_label.values():
        indices.sort(key=lambda index: stable_hash("holdout", source.key(index)))
        count = min(max(round(share * len(indices)), 1), len(indices) - 1)
        held[indices[:count]] = True
    return Subset(source, np.flatnonzero(~held)), Subset(source, np.flatnonzero(held))


def _too_few(count: int, what: str, folds: int) -> NothingToHoldOutError:
    return NothingToHoldOutError(
        f"The training data has only {count} {what}, which is too few for {folds} folds. Lower "
        "data.folds, add examples, or state the groups with data.group_by."
    )


def _required_digests(units: Source) -> np.ndarray:
    """Returns the units' digests, even if that means reading every record."""
    if (digests := units.digests()) is not None:
        return digests
    name = type(units).__name__
    logger.info("Reading every record for the holdout. Define %s.digests to save the time.", name)
    if (digests := record_digests(units, time_limited=False)) is not None:
        return digests
    return label_digests([units.key(index) for index in range(len(units))])
