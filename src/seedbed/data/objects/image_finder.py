"""Finds the image files that annotations name. Every detection format uses these rules.

1. A name that leads to a file as it is written wins.
2. Any other is looked for inside the data set, without the folders of the annotator's machine.
   The folder that keeps most of the name wins, and then the one nearest to the annotations' split.
   The folders of other splits are never used.
3. A tie is refused.
"""

import collections
import functools
import itertools
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from seedbed.data.images import is_image, is_image_name
from seedbed.data.listing import files_under, folded, visible_entries
from seedbed.data.objects.split_folders import holds_images
from seedbed.data.split_names import last_split_in, split_of_folder, splits_in
from seedbed.errors import DataError

ANNOTATION_FOLDER = re.compile(
    r"(?i)(coco_?|voc_?)?(ann(ot(ation)?|o)?s?|labels?|jsons?|xmls?|meta(data)?)"
)
IMAGE_FOLDER = re.compile(r"(?i)(jpeg|png)?(images?|imgs?)")

_NEVER_IMAGES = (".txt", ".xml", ".json", ".csv")


def data_set_of(path: Path) -> Path:
    """Returns the data set's folder, given that folder or a file in it.

    A folder such as `annotations` is only a part of a data set, so it gives the folder above.
    """
    folder = path if path.is_dir() else path.parent
    return folder.parent if ANNOTATION_FOLDER.fullmatch(folder.name) else folder


def default_root(annotations: Path) -> Path:
    """Returns the folder in which images are searched for if a config does not state one."""
    folder = data_set_of(annotations)
    return folder if holds_images(folder) else folder.parent


def root_setting(annotations: Path, root: Path) -> str | None:
    """Returns the `root` that keeps a source inside this data set, or None if it needs none."""
    default = default_root(annotations)
    is_own_split = default.parent == root and last_split_in(default.name)
    return None if default == root or is_own_split else str(root)


def split_in_name(file: Path) -> str:
    """Returns the split that a file's name mentions, or ''. COCO's test-dev is a test split."""
    return last_split_in(re.sub("(?i)test[_-]dev", "test", file.stem))


def split_of(annotations: Path) -> str:
    """Returns the split that the name of an annotation file or its folder mentions, or ''."""
    in_name = "" if annotations.is_dir() else split_in_name(annotations)
    return in_name or split_of_folder(data_set_of(annotations).name) or ""


class ImageFinder:
    """Finds the images of one split."""

    def __init__(
        self, annotations: Path, bases: Sequence[Path], root: Path, split: str | None = None
    ) -> None:
        """Names are tried as they stand from each of `bases`, and then searched for in `root`."""
        self._annotations = annotations
        self._bases = list(dict.fromkeys(map(str, bases)))
        self._root = str(root)
        self._splits = {split or "", split_of(annotations)} - {""}
        self._own_split = split or split_of(annotations)
        self._own_names = {annotations.stem, *re.split("[_.-]", annotations.stem)}

    def find(self, choices: Sequence[Sequence[str]]) -> list[str]:
        """Returns the path of each image, given the names that it may have, best first.

        An image that is not found gets the path that it should have, so that reading it reports
        it. Raises DataError for a tie, or if no image is found.
        """
        paths: dict[int, str] = {}
        for turn in range(max(map(len, choices), default=0)):
            names = {n: x[turn] for n, x in enumerate(choices) if n not in paths and turn < len(x)}
            found = self._find_names(names.values())
            paths |= {n: found[name] for n, name in names.items() if name in found}
        if choices and not paths:
            raise DataError(self._nothing_found(choices[0][0]))
        usual = os.path.dirname(next(iter(paths.values()), ""))
        return [paths.get(n) or self._expected(x[0], usual) for n, x in enumerate(choices)]

    def _expected(self, name: str, usual_folder: str) -> str:
        folder = self._bases[0] if "/" in name else usual_folder
        return os.path.normpath(os.path.join(folder, name))

    def _find_names(self, names: Iterable[str]) -> dict[str, str]:
        by_folder = collections.defaultdict(list)
        for name in dict.fromkeys(names):
            by_folder[name.rpartition("/")[0]].append(name)
        found: dict[str, str] = {}
        guessed: set[str] = set()
        for folder, group in by_folder.items():
            exact = {name: path for name in group if (path := self._exact(name))}
            found |= exact
            if exact and not folder:
                self._refuse_rival_split_folder(exact)
            if len(exact) < len(group):
                searched = self._search(folder, group, exact)
                guessed.update(searched.values())
                found |= searched
        self._refuse_shared_files(found, guessed)
        return found

    def _exact(self, name: str) -> str | None:
        if name.lower().endswith(_NEVER_IMAGES):  # Some LabelMe files name themselves.
            return None
        paths = (os.path.normpath(os.path.join(base, name)) for base in self._bases)
        return next(filter(os.path.isfile, paths), None)

    def _refuse_rival_split_folder(self, exact: dict[str, str]) -> None:
        """Refuses bare names that lie both beside val.json and in val/, as either may be meant."""
        home = os.path.dirname(next(iter(exact.values())))
        for entry in visible_entries(home):
            is_own = self._own_split and split_of_folder(entry.name) == self._own_split
            if is_own and all(os.path.isfile(os.path.join(entry.path, x)) for x in exact):
                name, path = next(iter(exact.items()))
                raise self._tie(name, [path, os.path.join(entry.path, name)])

    def _tie(self, name: str, paths: Sequence[str]) -> DataError:
        return DataError(
            f"{self._annotations}: {name} could be {paths[0]} or {paths[1]}. Remove one, or set "
            "the source's images to the right folder."
        )

    def _search(self, stated: str, names: list[str], exact: Collection[str]) -> dict[str, str]:
        """Finds the names that share a stated folder, so that they are kept together."""
        missing = {name for name in names if name not in exact}
        by_key = collections.defaultdict(list)
        for name in names:
            by_key[_key(name)].append(name)
        named = {os.path.normpath(os.path.join(base, stated)) for base in self._bases}
        folders = {x for key in by_key for x in self._folders_by_key.get(key, ())}
        if stated and not named.isdisjoint(self._images):
            folders &= named  # The folder is there, so an image that it lacks is missing.
        ranks = {
            folder: (folder in named, *self._rank(folder, stated))
            for folder in folders
            if folder in named or not self._is_of_another_split(folder, stated)
        }
        found: dict[str, str] = {}
        ranked = sorted(sorted(ranks), key=ranks.__getitem__, reverse=True)
        for _, equals in itertools.groupby(ranked, ranks.__getitem__):
            offers = [self._offer(folder, by_key) for folder in equals]
            if 2 * len(missing) < len(names):
                # Most are found, so a folder that has those too holds copies, such as previews.
                offers = [x for x in offers if x.keys() <= missing or _lies_in(x, named)]
            offers = [{k: x for k, x in offer.items() if k in missing} for offer in offers]
            complete = [offer for offer in offers if len(offer) == len(missing)]
            for offer in complete if len(complete) == 1 else offers:
                for name, paths in offer.items():
                    rivals = [found[name], *paths] if name in found else paths
                    if len(rivals) > 1:
                        raise self._tie(name, rivals)
                    found[name] = paths[0]
            missing -= found.keys()
            if not missing:
                break
        return found

    def _offer(self, folder: str, by_key: dict[str, list[str]]) -> dict[str, list[str]]:
        """Returns the files of a folder that each name could mean."""
        offer = {}
        for key in sorted(self._images[folder].keys() & by_key.keys()):
            for name in by_key[key]:
                if files := _spelled_like(name.rpartition("/")[2], self._images[folder][key]):
                    offer[name] = [os.path.join(folder, file) for file in files]
        return offer

    def _rank(self, folder: str, stated: str) -> tuple[int, ...]:
        """Returns a key by which the likeliest folder is the largest."""
        parts = self._parts(folder)
        kept = _shared_length(folded(folder).split(os.sep)[::-1], folded(stated).split("/")[::-1])
        is_own_split = self._own_split in splits_in(" ".join(parts))
        is_named_alike = not self._own_names.isdisjoint(parts[-1:])
        nearness = _shared_length(Path(folder).parts, self._annotations.parts)
        is_usual = all(IMAGE_FOLDER.fullmatch(x) or x == "data" or splits_in(x) for x in parts)
        return kept, is_own_split, nearness, is_usual, is_named_alike

    def _is_of_another_split(self, folder: str, stated: str) -> bool:
        mentioned = set(splits_in(" ".join(self._parts(folder))))
        return bool(self._splits and mentioned) and mentioned.isdisjoint(
            [*self._splits, *splits_in(stated)]
        )

    def _parts(self, folder: str) -> tuple[str, ...]:
        return Path(folder).relative_to(self._root).parts

    def _refuse_shared_files(self, found: dict[str, str], guessed: set[str]) -> None:
        """Refuses a guess that gives two images of different folders the same file."""
        owners: dict[str, str] = {}
        for name, path in found.items():
            owner = owners.setdefault(path, name) if path in guessed else name
            if os.path.dirname(owner) != os.path.dirname(name):
                raise DataError(
                    f"{self._annotations}: {owner} and {name} could each be {path}. Put the "
                    "images into the folders that it names, or correct the names."
                )

    def _nothing_found(self, name: str) -> str:
        message = f"{self._annotations}: its images, such as {name}, are not in {self._root}"
        others = self._folders_by_key.get(_key(name), [])
        if others := [x for x in others if self._is_of_another_split(x, "")]:
            message += f", apart from {others[0]}, which belongs to another split"
        return f"{message}. Move them there, or set the source's images to their folder."

    @functools.cached_property
    def _images(self) -> dict[str, dict[str, list[str]]]:
        """The names of the data set's images, by folder and then by `_key`."""
        images: dict[str, dict[str, list[str]]] = {}
        for path in files_under(self._root) if os.path.isdir(self._root) else ():
            if not path.lower().endswith(_NEVER_IMAGES) and is_image(path):
                folder, name = os.path.split(path)
                key = folded(os.path.splitext(name)[0])
                images.setdefault(folder, {}).setdefault(key, []).append(name)
        return images

    @functools.cached_property
    def _folders_by_key(self) -> dict[str, list[str]]:
        folders = collections.defaultdict(list)
        for folder, keys in self._images.items():
            for key in keys:
                folders[key].append(folder)
        return folders


def names_of_pairs(folder: Path, stated: Sequence[tuple[Path, str]]) -> list[list[str]]:
    """Returns the names to try for formats that have one annotation file for each image.

    `stated` has each file with the image's name inside it. Such files are often renamed or copied
    in pairs, so a stated name yields to the file's own if another file has a claim to it.
    """
    own_names = [file.relative_to(folder).with_suffix("").as_posix() for file, _ in stated]
    names = []
    for (file, name), own in zip(stated, own_names, strict=True):
        is_exact = os.path.isfile(file.parent / name)
        written = name if is_exact else name.rpartition("/")[2]
        names.append(os.path.join(os.path.dirname(own), written) if written else own)
    claims = collections.Counter(own_names)
    claims.update(_without_suffix(x) for x, own in zip(names, own_names, strict=True) if x != own)
    choices = []
    for name, own in zip(names, own_names, strict=True):
        is_contested = _without_suffix(name) != own and claims[_without_suffix(name)] > 1
        choices.append([own, name] if is_contested else [name, own])
    return choices


def _lies_in(offer: dict[str, list[str]], folders: Collection[str]) -> bool:
    return any(os.path.dirname(paths[0]) in folders for paths in offer.values())


def _spelled_like(name: str, files: list[str]) -> list[str]:
    """Returns the files of one stem that a name means: itself, or else in any letter case."""
    if is_image_name(name):
        return [name] if name in files else [x for x in files if folded(x) == folded(name)]
    return [file for file in files if os.path.splitext(file)[0] == name] or files


def _key(name: str) -> str:
    return folded(_without_suffix(name.rpartition("/")[2]))


def _without_suffix(name: str) -> str:
    return os.path.splitext(name)[0] if is_image_name(name) else name


def _shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    """Returns the number of names with which both paths start."""
    return len(os.path.commonprefix([list(first), list(second)]))  # noqa: RUF071
