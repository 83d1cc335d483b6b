"""Finding the images and their labels: in folders, a table, a torch data set or torchvision's collection."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from conxp import progress
from conxp.data.classes import number_labels, split_in
from conxp.data.datasets.parquet import from_parquet
from conxp.data.datasets.reading import from_dataset
from conxp.data.depth import on_one_scale
from conxp.data.downloads import cifar10, eurosat
from conxp.data.finding import walk
from conxp.data.images import HELD_OUT_SPLITS, SPLITS, TRAINING_SPLITS, ImageSet
from conxp.data.label_tables import from_tables, has_labels
from conxp.data.pictures import SUFFIXES, UnreadableImage, file_content, is_deep
from conxp.data.textfiles import fold, squeezed
from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.wording import abridged

OTHER_SPLIT = re.compile(r"(?<![a-z])(train|test|e?val|dev|hold|held|unlabel|pred)", re.I)


class _Entry(NamedTuple):
    name: str
    label: str
    split: str


def load_images(source: Any, white: float | None = None) -> ImageSet:
    """From a folder, an image file, a table, Parquet, `torchvision:NAME`, a data set or a loader.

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
        return _hashed(_from_folder(path), white)
    if not path.exists():
        named = squeezed(path.name) in ("cifar10", "eurosat")
        raise ConxpError(
            f"{source} does not exist." + f" To download it, give torchvision:{path.name}." * named
        )
    if path.suffix.lower() in SUFFIXES:
        return _hashed(ImageSet((path.name,), *number_labels([""]), ("",), (), path.parent), white)
    if path.suffix.lower() == ".parquet":
        return _hashed(from_parquet(path.parent, [path]), white)
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise ConxpError(f"{source} is not a folder, an image or a table. If it is an archive, unpack it.")
    return _hashed(from_tables(path.parent, [path]), white)


def _from_folder(root: Path) -> ImageSet:
    found = walk(root, SUFFIXES | {".parquet"})
    shards = [root.joinpath(*parts) for parts in found if parts[-1].lower().endswith(".parquet")]
    found = [parts for parts in found if not parts[-1].lower().endswith(".parquet")]
    if len(shards) > len(found):  # a data set's page may have a picture or two
        return from_parquet(root, shards)
    if not found:
        raise ConxpError(f"{root} holds no images ({', '.join(sorted(SUFFIXES))}).")
    tables = [root.joinpath(*folder, "_classes.csv") for folder in sorted({parts[:-1] for parts in found})]
    if all(map(os.path.isfile, tables)):  # as Roboflow exports them
        return from_tables(root, tables)
    names, labels, splits = zip(*_folder_entries(root, found), strict=True)
    if len({*labels} - {""}) < 2 and (images := _from_tables_in(root, found)):
        return images
    # Two folders side by side are two classes, however alike their names.
    folders = set(zip(splits, labels, strict=True))
    alike = Counter((split, fold(label)) for split, label in folders)
    apart = {label for split, label in folders if alike[split, fold(label)] > 1}
    return ImageSet(names, *number_labels(labels, apart), splits, (), root)


def _from_tables_in(root: Path, found: Sequence[tuple[str, ...]]) -> ImageSet | None:
    """Hugging Face's tables are read. Any other may be a sample submission, so it is only pointed out."""
    folders = [root, *(root / top for top in sorted({parts[0] for parts in found if len(parts) > 1}))]
    tables = [table for folder in folders for table in sorted(folder.glob("[!.]*.csv"))]
    described = [table for table in tables if table.name == "metadata.csv"]
    if described and all(map(has_labels, described)):  # it may hold only captions
        return from_tables(root, described)
    if tables:
        listed = abridged([str(table.relative_to(root)) for table in tables])
        progress.note(
            f"{root} has no folder for each class. If a table in it holds the labels ({listed}), give that "
            "table in place of the folder."
        )
    return None


def _folder_entries(root: Path, found: Sequence[tuple[str, ...]]) -> list[_Entry]:
    wrappers = _wrappers(found, SPLITS)
    by_top: dict[str, list[tuple[str, ...]]] = {}
    for parts in found:
        by_top.setdefault(parts[wrappers] if len(parts) > wrappers + 1 else "", []).append(parts)
    tops = {top.lower() for top in by_top if top}
    # A lone "train" beside "bus" and "car" is a class, and so is "bullet train" beside "test tube".
    if tops <= set(SPLITS) or len(tops & set(SPLITS)) > 1 or _led_by_training(by_top, wrappers):
        entries = {entry.name: entry for entry in _split_entries(root, by_top, wrappers + 1)}
        return [entries["/".join(parts)] for parts in found]
    return [_Entry("/".join(parts), "".join(parts[wrappers:-1][:1]), "") for parts in found]


def _led_by_training(by_top: Mapping[str, list[tuple[str, ...]]], depth: int) -> bool:
    """Whether a train folder has classes in it, and more images than all the folders that may be classes."""
    others = sum(len(files) for top, files in by_top.items() if not OTHER_SPLIT.search(top))
    return any(
        len({parts[depth + 1 : -1] for parts in files}) > 1
        and len(files) > others
        and min(map(len, files)) > depth + 2
        for top, files in by_top.items()
        if split_in(top) in TRAINING_SPLITS
    )


def _split_entries(root: Path, by_top: Mapping[str, list[tuple[str, ...]]], start: int) -> Iterator[_Entry]:
    """A split's classes are at the depth where it has some of the training split's. val/images has none."""

    def names(top: str, depth: int) -> set[str]:
        return set(map(fold, {name for parts in by_top[top] for name in parts[depth:-1][:1]}))

    own = {top: max(_wrappers(files), start) for top, files in by_top.items()}
    several = [top for top in by_top if len(names(top, own[top])) > 1]
    several.sort(key=lambda top: split_in(top) not in TRAINING_SPLITS)
    known = names(several[0], own[several[0]]) if several else set()
    tested = any(
        split_in(top) in HELD_OUT_SPLITS for top in by_top
    )  # if not, whatever has classes is the test
    for top, files in by_top.items():
        depths = [d for d in range(start, own[top] + 1) if names(top, d) & known] if known else [start]
        if top in several and not depths:
            raise ConxpError(
                f"The folders in {root / top} are unlike those in {several[0]}, so they may not be classes. "
                "Give the folder of one split, or a table of paths and labels."
            )
        if top and not depths:
            progress.note(f"The images in {top} are in no class's folder, so they are unlabelled.")
        split = split_in(top) or (top.lower() if tested or not depths or "train" in top.lower() else "test")
        for parts in files:
            yield _Entry("/".join(parts), "".join(parts[depths[0] : -1][:1]) if depths else "", split)


def _wrappers(files: Sequence[tuple[str, ...]], until: Collection[str] = ()) -> int:
    """How many folders all the files share above their classes, as an unpacked archive's do."""
    levels = zip(*(parts[:-2] for parts in files), strict=False)
    return len(list(takewhile(lambda level: len(set(level)) == 1 and level[0].lower() not in until, levels)))


def _hashed(images: ImageSet, white: float | None) -> ImageSet:
    keys, unreadable, deep = [], {}, set()
    with progress.bar("Reading files", len(images)) as advance:
        for row in range(len(images)):
            try:
                content = file_content(images.item(row))
            except UnreadableImage as error:
                content, unreadable[row] = b"", str(error)
            keys.append(hashlib.sha256(content).digest())
            if is_deep(content):
                deep.add(keys[-1])
            advance(1)
    return on_one_scale(replace(images, keys=tuple(keys)).skipping(unreadable), deep, white)


def _from_torchvision(name: str) -> ImageSet:
    if squeezed(name) == "eurosat":
        return load_images(eurosat())
    if squeezed(name) != "cifar10":
        raise ConxpError(f"torchvision:{name} is unknown. Give torchvision:cifar10 or torchvision:eurosat.")
    images = from_dataset(cifar10())
    return replace(images, splits=("test",) * len(images))
