"""Finds a detector's classes, and matches the categories of any data set to them."""

import collections
import re
from collections.abc import Collection, Iterable, Sequence

from seedbed.data.catalogue import Catalogue, Category
from seedbed.data.source import Source
from seedbed.errors import DataError, did_you_mean, some_of


def catalogue_of(source: Source) -> Catalogue:
    """Returns the summary of the source's annotations, or raises DataError if it has no boxes."""
    if source.catalogue is None:
        raise DataError(
            f"{source.place(0)}: has no boxes, which a detector needs. Give --data with COCO "
            "JSON, Pascal VOC, YOLO labels or detection records."
        )
    return source.catalogue


def find_classes(
    source: Source, outputs: int | None, by_id: range = range(0)
) -> tuple[list[str], list[int] | None]:
    """Returns the class names, and their ids if the data has any.

    `outputs` is the size of the head, if the config states one. If `by_id` holds all of the data's
    ids, each of its numbers is a class, whether or not the data uses it.
    """
    catalogue = catalogue_of(source)
    if not catalogue.categories:
        raise DataError(f"{source.place(0)}: its split has no objects at all. Annotate some.")
    if any(each.id is None for each in catalogue.categories):
        # A list's order numbers the outputs, as it does in published weights.
        listed = list(dict.fromkeys(each.name_or_id for each in catalogue.order))
        return listed or sorted({each.name_or_id for each in catalogue.categories}), None
    names: dict[int, str | None] = {}
    for number, name in sorted((each.id or 0, each.name or "") for each in catalogue.categories):
        if name and names.get(number):
            raise DataError(
                f"The training data names category {number} both {names[number]!r} and {name!r}. "
                "Give each id one name."
            )
        names[number] = name
    if outputs and not catalogue.is_listed:  # Other splits may have the rest.
        by_id = range(1, outputs)
    if all(number in by_id for number in names):
        names = {number: names.get(number) for number in by_id}
    uses = collections.Counter(names.values())
    classes = [_class_name(number, name, uses[name] > 1) for number, name in names.items()]
    return classes, list(names)


def refuse_case_variants(source: Source) -> None:
    """Refuses classes such as `Cat` and `cat`, which are almost always one class typed twice.

    Single letters are exempt, as are unused categories such as Roboflow's parent of all classes.
    """
    spellings = collections.defaultdict(set)
    for category in catalogue_of(source).used:
        if category.name and len(category.name) > 1:
            spellings[category.name.casefold()].add(category.name)
    clashes = sorted(sorted(names) for names in spellings.values() if len(names) > 1)
    if clashes:
        listed = some_of([" and ".join(map(repr, names)) for names in clashes], separator="; ")
        raise DataError(
            f"The split of {source.place(0)} has classes that differ only in letter case: "
            f"{listed}. Give all objects of a class the same name and id. If they really are "
            "different classes, list all classes in task.classes."
        )


def most_objects_in(source: Source) -> int:
    """Returns the number of objects in the source's fullest image, without crowds."""
    return int(catalogue_of(source).counts.max(initial=0))


def respelt(classes: Sequence[str], names: Collection[str]) -> list[str]:
    """Spells classes as `names` does, where only letter case or word separators differ."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.casefold())

    spellings = {plain(name): name for name in sorted(set(names) - set(classes))}
    return [each if each in names else spellings.pop(plain(each), each) for each in classes]


class Classes:
    """Matches a data set's categories to a model's classes.

    They are matched by id if both sides have ids, and otherwise by name. If both sides have ids and
    names, the two must agree.
    """

    def __init__(self, names: Sequence[str], ids: Sequence[int] | None) -> None:
        self._names = names
        self._ids = ids
        self._by_name = {name: index for index, name in enumerate(names)}
        self._by_id = {number: index for index, number in enumerate(ids or ())}

    def index(self, category: Category) -> int | None:
        """Returns the category's class id, or None if the model has no such class."""
        if self._ids and category.id is not None:
            return self._by_id.get(category.id)
        return self._by_name.get(category.name_or_id)

    def ids_of(self, categories: Iterable[Category]) -> list[int]:
        """Returns the class ids of the categories of a source that has passed `check`."""
        return [self.index(category) or 0 for category in categories]

    def check(self, source: Source) -> None:
        """Raises DataError if the source uses an unknown category, or numbers one differently."""
        catalogue = catalogue_of(source)
        for category in sorted(catalogue.categories, key=str):
            if problem := self._conflict(category):
                hint = "Use the same category ids and names in all splits."
            elif self.index(category) is None and category in catalogue.used:
                problem = f"the category {category.name_or_id!r}, which the model does not have"
                nearest = did_you_mean(category.name_or_id, self._names)
                hint = f"Correct it, or add it to the training data. {nearest}"
            else:
                continue
            raise DataError(f"The split of {source.place(0)} has {problem}. {hint}")

    def _conflict(self, category: Category) -> str | None:
        """Describes how a category's id and name disagree with the model's, or returns None."""
        number, name = category
        if not self._ids or number is None or name is None:
            return None
        if number in self._by_id:
            known_name = self._names[self._by_id[number]]
            if known_name not in (
                name,
                _class_name(number, None, False),
                _class_name(number, name, True),
            ):
                return f"category {number} as {name!r}, which for the model is {known_name!r}"
        elif name in self._by_name:
            known_id = self._ids[self._by_name[name]]
            return f"{name!r} as category {number}, which for the model is category {known_id}"
        return None


def _class_name(number: int, name: str | None, is_shared: bool) -> str:
    """Returns a unique name for a category, using its id if its own name is missing or shared."""
    if not name:
        return str(number)
    return f"{name} ({number})" if is_shared else name
