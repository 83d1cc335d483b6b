"""Finding image files: all those below a folder, or those that a table names."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from conxp.data.classes import split_in
from conxp.data.images import MAX_IMAGES, require_few_enough
from conxp.data.pictures import SUFFIXES
from conxp.data.textfiles import Row, fold, tidy
from conxp.errors import ConxpError

Parts = tuple[str, ...]
OF_TABLES = re.compile(r"(annotation|label|meta|metadata|split|list|table|csv)s?", re.I)
"""A folder that holds a data set's tables, beside that of its images."""


def walk(root: Path, suffixes: Collection[str] = SUFFIXES) -> list[Parts]:
    """The parts of each one's path, in order."""
    found = list(islice(_walk(root, (), frozenset(), suffixes), MAX_IMAGES + 1))
    require_few_enough(len(found))
    return found


def _walk(folder: Path, parts: Parts, above: frozenset[Path], suffixes: Collection[str]) -> Iterator[Parts]:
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
            yield from _walk(folder / child.name, (*parts, child.name), above | {real}, suffixes)
        elif os.path.splitext(child.name)[1].lower() in suffixes:
            yield (*parts, child.name)


def files_in(table: Path, rows: Sequence[Row]) -> tuple[str, list[str]]:
    """The column that names the most files in or below the table's folder, and each row's file."""
    root, first = table.parent, rows[0].cells
    if "path" in first:
        names = [_as_on_disk(root, row.cells["path"]) for row in rows]
        if any(os.path.isfile(root / name) for name in names):
            return "path", names
    beside = bool(OF_TABLES.fullmatch(root.name)) and not walk(root)
    root = root.parent if beside else root
    found = _finder(root)
    # pandas saves its row numbers without a name, and they may well match files.
    columns = [name for name in first if name not in ("label", "split") and "unnamed" not in fold(name)]
    counts = Counter({c: sum(bool(found(cell)) for cell in {row.cells[c] for row in rows}) for c in columns})
    (column, most), *rest = counts.most_common() or [(next(iter(first)), 0)]
    if not most:
        raise ConxpError(
            f"No column of {table} names an image file. conxp looked in {root} and every folder below it, "
            f"for names such as {first.get('path', first[column])!r}, with or without an extension. Move "
            "the table above the images, or give their paths from it."
        )
    if rest and rest[0][1] == most and column != "path":
        raise ConxpError(f"{table}: both {column!r} and {rest[0][0]!r} name files. Rename one to 'path'.")
    if found(column):
        raise ConxpError(f"{table} needs a header line, such as path,label.")
    if not found(first[column]) and not any(row.cells.items() & first.items() for row in rows[1:]):
        raise ConxpError(
            f"{table}, line {rows[0].line}, names no file and may be the header. Put # before any title."
        )
    names, splits = [row.cells[column] for row in rows], [row.cells.get("split", "") for row in rows]
    for split in set(splits):
        places = [place for place, own in enumerate(splits) if own == split]
        for place, files in zip(
            places, _narrowed(table, [found(names[i]) for i in places], split), strict=True
        ):
            names[place] = "../" * beside + "/".join(files[0]) if files else names[place]
    return column, names


def _finder(root: Path) -> Callable[[str], list[Parts]]:
    """A cell may hold the end of a file's path, or the whole of it behind the folders of another machine."""
    endings: dict[Parts, list[Parts]] = {}
    whole: dict[Parts, list[Parts]] = {}
    for file in walk(root):
        *folders, name = _parts("/".join(file))
        for last in name, os.path.splitext(name)[0]:
            whole.setdefault((*folders, last), []).append(file)
            for start in range(len(file)):
                endings.setdefault((*folders[start:], last), []).append(file)

    def found(cell: str) -> list[Parts]:
        parts = _parts(cell)
        return endings.get(parts) or next(filter(None, (whole.get(parts[i:]) for i in range(len(parts)))), [])

    return found


def _narrowed(table: Path, files: list[list[Parts]], split: str) -> list[list[Parts]]:
    """Where ids start anew in each folder: the split's, else the table's, else the one that has them all."""
    for wanted in filter(None, (split_in(split), split_in(table.stem))):
        within = [[f for f in each if split_in(" ".join(f[:-1]))[:3] == wanted[:3]] for each in files]
        files = within if any(within) and max(map(len, files)) > 1 else files
    if doubtful := next((each for each in files if len(each) > 1), None):
        counts, named = Counter(file[:-1] for each in files for file in each), sum(map(bool, files))
        full = [folder for folder, count in counts.items() if count >= named]
        files = [[file for file in each if file[:-1] in full] for each in files]
        if len(full) != 1 or max(map(len, files)) > 1:
            raise ConxpError(
                f"A row of {table} could mean {'/'.join(doubtful[0])} or {'/'.join(doubtful[1])}. Give each "
                "file's whole path, or move the table into the folder that it describes."
            )
    return files


def _parts(path: str) -> Parts:
    return tuple(part for part in re.split(r"[/\\]", tidy(path).casefold()) if part not in ("", "."))


def _as_on_disk(root: Path, name: str) -> str:
    """A table from another system may spell a path with backslashes, or compose its accents otherwise."""
    forward = name.replace("\\", "/")
    spellings = (name, *(unicodedata.normalize(form, forward) for form in ("NFC", "NFD")))
    return Path(
        next((spelling for spelling in spellings if os.path.exists(root / spelling)), name)
    ).as_posix()
