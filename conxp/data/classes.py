"""Class names: telling them apart, making them readable, and finding the class that a user means."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from conxp import progress
from conxp.data.images import SPLITS, UNLABELLED, ImageSet
from conxp.data.textfiles import fold, read_table, squeezed, tidy
from conxp.errors import ConxpError
from conxp.wording import abridged

LIST = re.compile(r".[;|].|^[\[({].*[^,][, ].+[\])}]$|^\d+( \d+)+$")

Names = Mapping[str, str] | str | os.PathLike[str]
"""Better names for classes: by their names in the data, or a table with the columns `folder` and `name`."""


def readable(folder: str) -> str:
    """`AnnualCrop`, `annual_crop` and `01.Annual_Crop` all give `annual crop`."""
    name = re.sub(r"^(n\d{8}[-_ ]|\d+\.|0\d+[-_ ])\s*(?=[^\W\d])", "", tidy(folder))
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return tidy(name.replace("_", " ")).lower() or folder


def class_names(folders: Sequence[str], names: Names | None = None) -> tuple[str, ...]:
    """What to call each class. Two classes never share a name."""
    shown = [readable(folder) for folder in folders]
    if any(re.fullmatch(r"n\d{8}", name) for name in shown):
        shown = _with_imagenet_names(shown)
    uses = Counter(shown)
    shown = [tidy(f) if uses[name] > 1 else name for f, name in zip(folders, shown, strict=True)]
    spellings = {name: i for of in (shown, folders) for i, name in enumerate(of)}
    given: dict[int, str] = {}
    match = class_matcher(spellings)
    for folder, name in _pairs(names):
        if (index := match(folder)) is None:
            index = find_class(folder, spellings)
        if not name or fold(given.setdefault(index, name)) != fold(name):
            raise ConxpError(f"Give the class {folder!r} exactly one name.")
        shown[index] = given[index]
    first: dict[str, str] = {}
    for folder, name in zip(folders, shown, strict=True):
        if (other := first.setdefault(fold(name), folder)) != folder:
            raise ConxpError(
                f"The classes {other!r} and {folder!r} are both named {name!r}. Rename one, or give --names."
            )
    return tuple(shown)


def split_in(name: str) -> str:
    """`seg_train`, `trainLabels` and `train2017` all give `train`."""
    return next((word for word in re.findall("[a-z]+", readable(name)) if word in SPLITS), "")


def whole_numbers(names: Sequence[str]) -> list[int]:
    """The classes as numbers, or nothing unless they all are."""
    return list(map(int, names)) if all(re.fullmatch(r"[-+]?\d{1,18}", name) for name in names) else []


def number_labels(labels: Sequence[str], apart: Collection[str] = ()) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each label's place among the classes, which are in torchvision's order.

    Spellings that differ only in case or spacing are one class, but for those `apart` and for symbols,
    whose case may be all that they say.
    """
    spellings, commonest = Counter(filter(None, labels)), dict[str, str]()
    names = {
        spelling: commonest.setdefault(
            tidy(spelling) if spelling in apart or len(spelling) < 3 else fold(spelling), tidy(spelling)
        )
        for spelling, _ in spellings.most_common()
    }
    index = {name: i for i, name in enumerate(sorted(set(names.values())))}
    return np.array([index[names[label]] if label else UNLABELLED for label in labels], np.int64), tuple(
        index
    )


def like_lists(classes: Sequence[str]) -> list[str]:
    """Commas, signs and spaces also occur inside names, so they make a list only of other classes."""
    known = set(classes)
    lists = [name for name in classes if LIST.search(name)]
    lists += [
        name for name in classes if len(parts := re.split(r"\s*[,+/&]\s*", name)) > 1 and known >= {*parts}
    ]
    # ImageNet has "maillot" and "maillot, tank suit", and a police car is neither the police nor any car.
    partly = [name for name in classes if "," in name and known & {*re.split(r"\s*,\s*", name)}]
    spaced = [name for name in classes if " " in name and known >= {*name.split()}]
    return (
        lists + partly * (100 * len(partly) > len(classes)) + spaced * (len(spaced) > 1 + len(classes) / 10)
    )


def for_outputs(images: ImageSet, count: int | None) -> ImageSet:
    """Beside 0, a negative label is a class or marks an unlabelled image. A model's `count` of outputs tells.

    With no head to ask, it marks one in a data set, and is a class in a table or as a folder.
    """
    if count and count < len(images.classes) and {*images.labels.tolist()} - {UNLABELLED} == {*range(count)}:
        # As a table's last column for "unknown" may be, which no image has.
        progress.note(f"Leaving out {abridged(images.classes[count:])}, with no image and no output.")
        images = replace(images, classes=images.classes[:count])
    are_classes = count == len(images.classes) if count else images.root is not None
    return images if are_classes or "0" not in images.classes else without_negatives(images)


def without_negatives(images: ImageSet, but: Collection[str] = ()) -> ImageSet:
    """The images of the classes with negative numbers become unlabelled."""
    numbers = whole_numbers(images.classes)
    gone = [
        name for name, number in zip(images.classes, numbers, strict=False) if number < 0 and name not in but
    ]
    if not gone:
        return images
    progress.note(f"Taking the label {abridged(gone)} to mean unlabelled.")
    kept = {name: place for place, name in enumerate(name for name in images.classes if name not in gone)}
    places = np.array([*(kept.get(name, UNLABELLED) for name in images.classes), UNLABELLED])
    return replace(images, labels=places[images.labels], classes=tuple(kept))


def _pairs(names: Names | None) -> list[tuple[str, str]]:
    if names is None or isinstance(names, Mapping):
        return [(str(folder), tidy(name)) for folder, name in (names or {}).items()]
    rows = read_table(names, {"folder": ("class", "label"), "name": ("class name", "new name")})
    return [(row.cells["folder"], tidy(row.cells["name"])) for row in rows]


def _with_imagenet_names(ids: Sequence[str]) -> list[str]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    known = dict(zip(info.label_names(), info.label_descriptions(), strict=True))
    return [known.get(wordnet_id, wordnet_id).split(",")[0].lower() for wordnet_id in ids]


def class_matcher(spellings: Mapping[str, int]) -> Callable[[str], int | None]:
    """Gives the class spelt so, or else spelt so but for letter case, spaces and hyphens."""
    loosely = {squeezed(spelling): index for spelling, index in reversed(list(spellings.items()))}
    return lambda name: spellings.get(name, loosely.get(squeezed(name)))


def find_class(name: str, spellings: Mapping[str, int]) -> int:
    if (index := class_matcher(spellings)(name)) is not None:
        return index
    known = {index: spelling for spelling, index in spellings.items()}.values()
    by_fold = {fold(spelling): spelling for spelling in spellings}
    close = difflib.get_close_matches(fold(name), by_fold, n=1)
    hint = f" Did you mean {by_fold[close[0]]!r}?" if close else ""
    listed = abridged(sorted(known), 20)
    raise ConxpError(f"There is no class {name!r}.{hint} The classes are: {listed or 'none'}.")


def find_classes(spellings: Mapping[str, int], *names: str | None) -> list[int | None]:
    return [None if name is None else find_class(str(name), spellings) for name in names]
