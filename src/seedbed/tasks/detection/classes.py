"""A run's classes, and how the categories of any data set are matched to them."""

import collections
from collections.abc import Sequence

from seedbed.data.source import Catalogue, Category, Source
from seedbed.errors import DataError, did_you_mean, some_of


def catalogue_of(source: Source) -> Catalogue:
    if source.catalogue is None:
        raise DataError(
            f"{source.place(0)}: has no boxes, which a detector needs. Give --data with COCO "
            "JSON, Pascal VOC, YOLO labels or detection records."
        )
    return source.catalogue


def found_in(source: Source, outputs: int | None) -> tuple[list[str], list[int] | None]:
    """The classes' names, and their ids if the data has any. `outputs` is a stated head's size."""
    catalogue = catalogue_of(source)
    if not catalogue.categories:
        raise DataError(f"{source.place(0)}: its split has no objects at all. Annotate some.")
    if any(each.id is None for each in catalogue.categories):
        # A list's order numbers the outputs, as it does in published weights.
        listed = list(dict.fromkeys(map(_name, catalogue.order)))
        return listed or sorted({_name(each) for each in catalogue.categories}), None
    names: dict[int, str | None] = {}
    for number, name in sorted((each.id or 0, each.name or "") for each in catalogue.categories):
        if name and names.get(number):
            raise DataError(
                f"The training data names category {number} both {names[number]!r} and {name!r}. "
                "Give each id one name."
            )
        names[number] = name
    if outputs and not catalogue.is_listed and 0 < min(names) <= max(names) < outputs:
        names = {n: names.get(n) for n in range(1, outputs)}  # Other splits may have the rest.
    uses = collections.Counter(names.values())
    return [_unique(n, name, uses[name] > 1) for n, name in names.items()], list(names)


def refuse_case_variants(source: Source) -> None:
    """Refuses classes such as `Cat` and `cat`, which are almost always one class typed twice.

    Single letters are exempt, as are unused categories such as Roboflow's parent of all classes.
    """
    spellings = collections.defaultdict(set)
    for category in catalogue_of(source).used:
        if category.name and len(category.name) > 1:
            spellings[category.name.casefold()].add(category.name)
    if clashes := sorted(sorted(names) for names in spellings.values() if len(names) > 1):
        listed = some_of([" and ".join(map(repr, names)) for names in clashes], separator="; ")
        raise DataError(
            f"The split of {source.place(0)} has classes that differ only in letter case: "
            f"{listed}. Give all objects of a class the same name and id. If they really are "
            "different classes, list all classes in task.classes."
        )


def most_objects_in(source: Source) -> int:
    """Returns the number of objects in the source's fullest image, without crowds."""
    return int(catalogue_of(source).counts.max(initial=0))


class Classes:
    """By id where both sides have ids, and else by name. Where both have both, they must agree."""

    def __init__(self, names: Sequence[str], ids: Sequence[int] | None) -> None:
        self._names, self._ids = names, ids
        self._by_name = {name: index for index, name in enumerate(names)}
        self._by_id = {number: index for index, number in enumerate(ids or ())}

    def index(self, category: Category) -> int | None:
        if self._ids and category.id is not None:
            return self._by_id.get(category.id)
        return self._by_name.get(_name(category))

    def check(self, source: Source) -> None:
        catalogue = catalogue_of(source)
        for category in sorted(catalogue.categories, key=str):
            if fault := self._conflict(category):
                cure = "Number and name the categories alike in all splits."
            elif self.index(category) is None and category in catalogue.used:
                fault = f"the category {_name(category)!r}, which the model does not have"
                cure = f"Correct it, or add it to the training data. {self._hint(category)}"
            else:
                continue
            raise DataError(f"The split of {source.place(0)} has {fault}. {cure}")

    def _conflict(self, category: Category) -> str | None:
        number, name = category
        if not self._ids or number is None or name is None:
            return None
        if number in self._by_id:
            ours = self._names[self._by_id[number]]
            if ours not in (name, _unique(number, None, False), _unique(number, name, True)):
                return f"category {number} as {name!r}, which for the model is {ours!r}"
        elif name in self._by_name:
            ours_id = self._ids[self._by_name[name]]
            return f"{name!r} as category {number}, which for the model is category {ours_id}"
        return None

    def _hint(self, category: Category) -> str:
        return did_you_mean(_name(category), self._names)


def _name(category: Category) -> str:
    return category.name or str(category.id)


def _unique(number: int, name: str | None, is_shared: bool) -> str:
    return str(number) if not name else f"{name} ({number})" if is_shared else name
