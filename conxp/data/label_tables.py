"""Images from a table: their files, their splits and the columns that label them."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conxp import progress
from conxp.data.classes import number_labels, split_in, whole_numbers
from conxp.data.datasets.items import LABEL_NAMES, is_id, label_column
from conxp.data.finding import files_in
from conxp.data.images import HELD_OUT_SPLITS, SPLITS, UNLABELLED, ImageSet, require_few_enough
from conxp.data.marks import BLANK, CODES, Labelled, from_cells, require_few_marks
from conxp.data.textfiles import YES_OR_NO, Row, fold, plain_answer, read_table
from conxp.errors import ConxpError
from conxp.wording import abridged

COLUMNS = {
    "path": ("file", "filename", "file name", "filepath", "file path", "image", "image path", "img"),
    "label": LABEL_NAMES[:-1],
    "split": ("set", "subset"),
}
# What R, pandas and spreadsheets write in a cell that has no value. "none" and "Na" may well be classes.
NO_LABEL = re.compile(r"NA|NaN|nan|NULL|<NA>|#?N/A|n/a|#[A-Z/0]+[!?]")
AS_FLOAT = re.compile(r"-?\d{1,9}([.,]0+|([.,]\d+)?[eE]\+0\d)")


class _Entry(NamedTuple):
    label: Any
    columns: tuple[str, ...]
    split: str
    line: int


def from_tables(root: Path, tables: Sequence[Path]) -> ImageSet:
    """Without keys yet. A table in a folder of `root` is that split's."""
    entries: dict[str, _Entry] = {}
    for table in tables:
        rows, folder = read_table(table, COLUMNS, ["split"], or_any=True), table.parent.relative_to(root)
        require_few_enough(len(entries) + len(rows))
        _find_splits(table, rows)
        column, names = files_in(table, rows)
        labels, columns = _labels(table, rows, column)
        for (line, cells), name, label in zip(rows, names, labels, strict=True):
            if not cells[column]:
                raise ConxpError(f"{table}, line {line}, has no path.")
            split = fold(cells.get("split", split_in(folder.name)))
            first = entries.setdefault((folder / name).as_posix(), _Entry(label, columns, split, line))
            if first.label != label and fold(str(first.label)) != fold(str(label)):
                raise ConxpError(
                    f"{table} gives {name} two labels, on lines {first.line} and {line}. Keep one, or for a "
                    "multi-label model, list both in one cell."
                )
    paths = tuple(sorted(entries))
    listed = [entries[path] for path in paths]
    splits = tuple(entry.split for entry in listed)
    if unknown := sorted({*splits} - {"", *SPLITS}):
        progress.note(
            f"{tables[0]}: the split {unknown[0]!r} is not one of {', '.join(HELD_OUT_SPLITS)}, so its "
            "images do not count as held out."
        )
    if not any(headings := [*dict.fromkeys(entry.columns for entry in entries.values())]):
        return ImageSet(paths, *_numbered([entry.label for entry in listed]), splits, (), root)
    if not all(headings):
        raise ConxpError(f"Only some of the tables in {root} have a column for each class. Make them alike.")
    places = {name: place for place, name in enumerate(dict.fromkeys(chain(*headings)))}
    require_few_marks(len(paths), len(places))
    marks = np.zeros((len(paths), len(places)), np.int8)
    for columns in headings:
        own = [row for row, entry in enumerate(listed) if entry.columns == columns]
        marks[np.ix_(own, [*map(places.__getitem__, columns)])] = [listed[row].label for row in own]
    return ImageSet(paths, *from_cells(marks, [*places], splits), splits, (), root)


def has_labels(table: Path) -> bool:
    """Whether it plainly has a column of paths and one of labels."""
    try:
        return bool(read_table(table, COLUMNS, ["split"]))
    except ConxpError:
        return False


def _find_splits(table: Path, rows: Sequence[Row]) -> None:
    """Renames the column that parts training from held-out images to `split`, whatever it was called."""
    for name in [name for name in rows[0].cells if name not in COLUMNS] * ("split" not in rows[0].cells):
        if len(cells := {row.cells[name] for row in rows} - {""}) > len(SPLITS):
            continue
        splits = {cell: _split_of(name, cell) for cell in cells}
        if all(splits.values()) and {split in HELD_OUT_SPLITS for split in splits.values()} == {True, False}:
            progress.note(f"{table}: taking the column {name!r} as the splits.")
            for row in rows:
                row.cells["split"] = splits.get(row.cells.pop(name), "")
            return


def _split_of(heading: str, cell: str) -> str:
    """A split's name, or a yes or no under a heading such as fastai's `is_valid`."""
    answer, named = YES_OR_NO.get(plain_answer(cell)), split_in(heading)
    if answer is not None and named and fold(heading).startswith("is"):
        return named if answer else "train" if named in HELD_OUT_SPLITS else "test"
    return "" if re.search(r"[./\\\d]", cell) else split_in(cell)


def _numbered(labels: Sequence[str]) -> Labelled:
    """In a table, the label 10 is a model's output 10, and so comes after 9."""
    numbers, classes = number_labels(labels)
    wanted = sorted(classes, key=int if whole_numbers(classes) else str)
    places = {name: place for place, name in enumerate(wanted)}
    return np.array([*map(places.get, classes), UNLABELLED])[numbers], tuple(wanted)


def _labels(table: Path, rows: Sequence[Row], files: str) -> tuple[list[Any], tuple[str, ...]]:
    """Each row's label. If there is a column for each class, its cells as `CODES`, and those columns."""
    headings = [name for name in rows[0].cells if name not in (files, "split")]
    others, marks, worded, strays = [name for name in headings if not is_id(name)], {}, [], []
    for name in headings * ("label" not in headings):
        answers = {cell: plain_answer(_label_in(cell)) for cell in {row.cells[name] for row in rows}}
        cells = [CODES.get(answers[row.cells[name]]) for row in rows]
        worded += [name] * bool({"yes", "y", "x"} & {*answers.values()})
        if None not in cells and {*cells} != {BLANK}:
            marks[name] = cells
        elif 0 < cells.count(None) < len(cells) / 5 and name in others:
            strays.append((rows[cells.index(None)], name))
    if len(numeric := {name: marks[name] for name in marks if name not in worded}) > len(marks) / 2:
        marks = numeric  # beside columns of 1 and 0, one of yes and no says something else
    column = None if len(marks) > 1 and 2 * len(marks) > len(others) else label_column(*others)
    if column is not None:
        if column != "label":
            progress.note(f"{table}: taking the column {column!r} as the labels.")
        return [_label_in(row.cells[column]) for row in rows], ()
    for row, name in strays * (len(marks) + len(strays) > 1):
        raise ConxpError(f"{table}, line {row.line}, has {row.cells[name]!r} under {name!r}. Give 1 or 0.")
    if len(marks) < 2:
        listed = abridged([*rows[0].cells])
        raise ConxpError(f"{table} has no column 'label', only {listed}. Rename that of the classes.")
    return list(zip(*marks.values(), strict=True)), tuple(marks)


def _label_in(cell: str) -> str:
    """A column of whole numbers comes back from pandas as 1.0, and from NumPy as 1.000e+00."""
    if NO_LABEL.fullmatch(cell):
        return ""
    return f"{float(cell.replace(',', '.')):.15g}" if AS_FLOAT.fullmatch(cell) else cell
