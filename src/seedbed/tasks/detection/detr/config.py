"""Fits DETR's settings to the data, and builds its task."""

from typing import ClassVar, Self

from seedbed.data import Source
from seedbed.errors import ConfigError
from seedbed.task import WarmStart
from seedbed.tasks.detection.classes import catalogue_of, most_objects_in, respelt
from seedbed.tasks.detection.detr.settings import DetrSettings
from seedbed.tasks.detection.detr.task import DetrTask
from seedbed.tasks.detection.detr.warm_start import DetrWarmStart


class DetrConfig(DetrSettings):
    """Detects objects with DETR, whose queries each learn to find one object or none."""

    warm_start: ClassVar[WarmStart] = DetrWarmStart()
    published_batch_size: ClassVar[int] = 2  # An image of 1,333 x 1,333 takes 0.5 GB.

    def build(self) -> DetrTask:
        return DetrTask(self)

    def for_data(self, train: Source) -> Self:
        most_objects, queries = most_objects_in(train), self.transformer.queries
        if most_objects > queries and self.excess_objects == "refuse":
            fullest = train.place(int(catalogue_of(train).counts.argmax()))
            raise ConfigError(
                f"{fullest} has {most_objects} objects, but DETR has {queries} queries, and each "
                f"finds only one. Set task.transformer.queries={2 * most_objects}."
            )
        return super().for_data(train)

    def without_data(self, replacement: Source) -> Self:
        fitting = self._without_limits_below(replacement)
        return fitting.replace(classes=None, category_ids=None, num_classes=None, unused_outputs=())

    def with_labels_spelt_as(self, split: Source) -> Self:
        """Matches classes by name wherever the data has names, since its ids are its own."""
        names = [each.name for each in catalogue_of(split).categories if each.name]
        if not names or not self.classes:
            return self
        return self.replace(classes=respelt(self.classes, names), category_ids=None)
