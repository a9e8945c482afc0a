"""A view of another data set's records, for a model that has other names for them, or none."""

from collections.abc import Mapping

from seedbed.data.source import Label, Record, Source


class Relabelled(Source):
    """Renames the classes that `names` has. With None for `names`, it drops every label."""

    def __init__(self, source: Source, names: Mapping[str, str] | None) -> None:
        self._source = source
        self.has_videos = source.has_videos
        if names is not None and source.labels is not None:
            self.labels = [_renamed(label, names) for label in source.labels]

    def __len__(self) -> int:
        return len(self._source)

    def read(self, index: int) -> Record:
        record = {name: x for name, x in self._source.read(index).items() if name != "label"}
        return record if self.labels is None else record | {"label": self.labels[index]}

    def key(self, index: int) -> str:
        return self._source.key(index)

    def place(self, index: int) -> str:
        return self._source.place(index)

    def digests(self) -> None:
        """Nothing compares these records, and ImageNet-C has millions of files to hash."""


def _renamed(label: Label, names: Mapping[str, str]) -> Label:
    if isinstance(label, str):
        return names.get(label, label)
    return tuple(names.get(each, each) for each in label)
