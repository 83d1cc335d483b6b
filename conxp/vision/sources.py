"""Finding the images and their labels: in folders, a table, a torch data set or torchvision's collection."""

from __future__ import annotations

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conxp.errors import ConxpError
from conxp.vision import progress
from conxp.vision.classes import number_labels, require_single_labels, split_in, whole_numbers
from conxp.vision.datasets import from_dataset
from conxp.vision.depth import on_one_scale
from conxp.vision.downloads import cifar10, eurosat
from conxp.vision.files import user_path
from conxp.vision.images import (
    HELD_OUT_SPLITS,
    SPLITS,
    TRAINING_SPLITS,
    UNLABELLED,
    ImageSet,
    require_few_enough,
)
from conxp.vision.pictures import SUFFIXES, UnreadableImage, file_content, is_deep
from conxp.vision.textfiles import fold, read_table, squeezed, tidy

TABLE_COLUMNS = {
    "path": ("file", "filename", "file name", "filepath", "file path", "image", "image path", "img"),
    "label": ("labels", "class", "category", "class name", "target"),
    "split": ("set", "subset"),
}
# What R, pandas and spreadsheets write in a cell that has no value. "none" and "Na" may well be classes.
NO_LABEL = re.compile(r"NA|NaN|nan|NULL|<NA>|#?N/A|n/a|#[A-Z/0]+[!?]")
AS_FLOAT = re.compile(r"-?\d{1,9}([.,]0+|([.,]\d+)?[eE]\+0\d)")


class _Entry(NamedTuple):
    name: str
    label: str
    split: str


def load_images(source: Any, white: int | None = None) -> ImageSet:
    """From a folder, an image file, a table of paths and labels, `torchvision:NAME`, or a torch `Dataset`.

    `white` is the scale of the run that these images join.
    """
    if isinstance(source, ImageSet):
        return source
    if not isinstance(source, str | os.PathLike):
        return from_dataset(source, white)
    if source == "":  # an unset shell variable must not mean the current folder
        raise ConxpError("The path of the images is empty. For the current folder, give a dot.")
    if str(source).startswith("torchvision:"):
        return _from_torchvision(str(source).partition(":")[2])
    path = Path(os.path.abspath(user_path(source)))
    if path.is_dir():
        entries = _folder_entries(path)
        # Two folders side by side are two classes, however alike their names.
        folders = {(entry.split, entry.label) for entry in entries}
        alike = Counter((split, fold(label)) for split, label in folders)
        return _from_files(
            path, entries, white, {label for split, label in folders if alike[split, fold(label)] > 1}
        )
    if not path.exists():
        named = squeezed(path.name) in ("cifar10", "eurosat")
        raise ConxpError(
            f"{source} does not exist." + f" To download it, give torchvision:{path.name}." * named
        )
    if path.suffix.lower() in SUFFIXES:
        return _from_files(path.parent, [_Entry(path.name, "", "")], white)
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise ConxpError(f"{source} is not a folder, an image or a CSV file. If it is an archive, unpack it.")
    return _in_numeric_order(_from_files(path.parent, _table_entries(path), white))


def _folder_entries(root: Path) -> list[_Entry]:
    found = []
    for parts in _walk(root, (), frozenset()):
        found.append(parts)
        require_few_enough(len(found))
    if not found:
        raise ConxpError(f"{root} holds no images ({', '.join(sorted(SUFFIXES))}).")
    wrappers = _wrappers(found, SPLITS)
    by_top: dict[str, list[tuple[str, ...]]] = {}
    for parts in found:
        by_top.setdefault(parts[wrappers] if len(parts) > wrappers + 1 else "", []).append(parts)
    tops = {top.lower() for top in by_top if top}
    named = [split for top in by_top if (split := split_in(top))]
    nested = len(set(named)) > 1 and 2 * len(named) >= len(tops) and any(p[wrappers + 2 :] for p in found)
    # A lone "train" beside "bus" and "car" is a class, and so is "bullet train" beside "test tube".
    if tops <= set(SPLITS) or len(tops & set(SPLITS)) > 1 or nested:
        entries = {entry.name: entry for entry in _split_entries(root, by_top, wrappers + 1)}
        return [entries["/".join(parts)] for parts in found]
    return [_Entry("/".join(parts), "".join(parts[wrappers:-1][:1]), "") for parts in found]


def _split_entries(root: Path, by_top: Mapping[str, list[tuple[str, ...]]], start: int) -> Iterator[_Entry]:
    """A split's classes are at the depth where it has some of the training split's. val/images has none."""

    def names(top: str, depth: int) -> set[str]:
        return set(map(fold, {name for parts in by_top[top] for name in parts[depth:-1][:1]}))

    own = {top: max(_wrappers(files), start) for top, files in by_top.items()}
    several = [top for top in by_top if len(names(top, own[top])) > 1]
    several.sort(key=lambda top: split_in(top) not in TRAINING_SPLITS)
    known = names(several[0], own[several[0]]) if several else set()
    for top, files in by_top.items():
        depths = [d for d in range(start, own[top] + 1) if names(top, d) & known] if known else [start]
        if top in several and not depths:
            raise ConxpError(
                f"The folders in {root / top} are unlike those in {several[0]}, so they may not be classes. "
                "Give the folder of one split, or a table of paths and labels."
            )
        if top and not depths:
            progress.note(f"The images in {top} are in no class's folder, so they are unlabelled.")
        split = split_in(top) or top.lower()
        for parts in files:
            yield _Entry("/".join(parts), "".join(parts[depths[0] : -1][:1]) if depths else "", split)


def _wrappers(files: Sequence[tuple[str, ...]], until: Collection[str] = ()) -> int:
    """How many folders all the files share above their classes, as an unpacked archive's do."""
    levels = zip(*(parts[:-2] for parts in files), strict=False)
    return len(list(takewhile(lambda level: len(set(level)) == 1 and level[0].lower() not in until, levels)))


def _walk(folder: Path, parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[tuple[str, ...]]:
    """Follows links, except those that lead back up."""
    if (real := folder.resolve()) in above:
        return
    try:
        children = sorted(os.scandir(folder), key=lambda child: tidy(child.name))
    except OSError as error:
        raise ConxpError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    for child in children:
        if child.name.startswith(".") or child.name in ("__MACOSX", "@eaDir"):
            continue
        if os.path.isdir(child):
            yield from _walk(folder / child.name, (*parts, child.name), above | {real})
        elif os.path.splitext(child.name)[1].lower() in SUFFIXES:
            yield (*parts, child.name)


def _table_entries(table: Path) -> list[_Entry]:
    entries: dict[str, tuple[int, _Entry]] = {}
    rows = read_table(table, TABLE_COLUMNS, optional=["split"])
    require_few_enough(len(rows))
    for line, cells in rows:
        if not cells["path"]:
            raise ConxpError(f"{table}, line {line}, has no path.")
        name = _as_on_disk(table.parent, cells["path"])
        entry = _Entry(name, _label_in(cells["label"]), fold(cells.get("split", "")))
        first, earlier = entries.setdefault(name, (line, entry))
        if fold(earlier.label) != fold(entry.label):
            raise ConxpError(f"{table} gives {name} two labels, on lines {first} and {line}. Keep one.")
    if unknown := sorted({entry.split for _, entry in entries.values()} - {"", *SPLITS}):
        progress.note(
            f"{table}: the split {unknown[0]!r} is not one of {', '.join(HELD_OUT_SPLITS)}, so its images "
            "do not count as held out."
        )
    require_single_labels(sorted({entry.label for _, entry in entries.values()} - {""}))
    return sorted(entry for _, entry in entries.values())


def _label_in(cell: str) -> str:
    """A column of whole numbers comes back from pandas as 1.0, and from NumPy as 1.000e+00."""
    if NO_LABEL.fullmatch(cell):
        return ""
    return f"{float(cell.replace(',', '.')):.15g}" if AS_FLOAT.fullmatch(cell) else cell


def _in_numeric_order(images: ImageSet) -> ImageSet:
    """In a table, the label 10 is a model's output 10, and so comes after 9."""
    if not (numbers := whole_numbers(images.classes)):
        return images
    order = np.argsort(numbers, kind="stable")
    labels = np.append(np.argsort(order), UNLABELLED)[images.labels]
    return replace(images, classes=tuple(images.classes[i] for i in order), labels=labels)


def _as_on_disk(root: Path, name: str) -> str:
    """A table from another system may spell a path with backslashes, or compose its accents otherwise."""
    forward = name.replace("\\", "/")
    spellings = (name, *(unicodedata.normalize(form, forward) for form in ("NFC", "NFD")))
    return Path(
        next((spelling for spelling in spellings if os.path.exists(root / spelling)), name)
    ).as_posix()


def _from_files(
    root: Path, entries: Sequence[_Entry], white: int | None, apart: Collection[str] = ()
) -> ImageSet:
    keys, unreadable, deep = [], {}, set()
    with progress.bar("Reading files", len(entries)) as advance:
        for row, entry in enumerate(entries):
            try:
                content = file_content(os.path.join(root, entry.name))
            except UnreadableImage as error:
                content, unreadable[row] = b"", str(error)
            keys.append(hashlib.sha256(content).digest())
            if is_deep(content):
                deep.add(keys[-1])
            advance(1)
    names, labels, splits = zip(*entries, strict=True)
    images = ImageSet(names, *number_labels(labels, apart), splits, tuple(keys), root)
    return on_one_scale(images.skipping(unreadable), deep, white)


def _from_torchvision(name: str) -> ImageSet:
    if squeezed(name) == "eurosat":
        return load_images(eurosat())
    if squeezed(name) != "cifar10":
        raise ConxpError(f"torchvision:{name} is unknown. Give torchvision:cifar10 or torchvision:eurosat.")
    images = from_dataset(cifar10())
    return replace(images, splits=("test",) * len(images))
