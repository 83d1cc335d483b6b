"""Images from a table: their files, their splits and the columns that label them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conxp import progress
from conxp.data.classes import number_labels, split_in, whole_numbers
from conxp.data.datasets.items import LABEL_NAMES, is_id, label_column
from conxp.data.finding import files_in
from conxp.data.images import HELD_OUT_SPLITS, SPLITS, UNLABELLED, ImageSet, require_few_enough
from conxp.data.textfiles import Row, fold, plain_answer, read_table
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


def from_tables(root: Path, tables: Sequence[Path]) -> ImageSet:
    """Without keys yet. A table in a folder of `root` is that split's."""
    entries: dict[str, tuple[Any, ...]] = {}
    order: list[str] = []
    for table in tables:
        rows, folder = read_table(table, COLUMNS, ["split"], or_any=True), table.parent.relative_to(root)
        require_few_enough(len(entries) + len(rows))
        column, names = files_in(table, rows)
        labels, columns = _labels(table, rows, column)
        order += columns
        for (line, cells), name, label in zip(rows, names, labels, strict=True):
            if not cells[column]:
                raise ConxpError(f"{table}, line {line}, has no path.")
            split = fold(cells.get("split", split_in(folder.name)))
            earlier, _, first = entries.setdefault((folder / name).as_posix(), (label, split, line))
            if fold(earlier) != fold(label):
                raise ConxpError(f"{table} gives {name} two labels, on lines {first} and {line}. Keep one.")
    paths = tuple(sorted(entries))
    labels, splits = ([entries[path][part] for path in paths] for part in (0, 1))
    if unknown := sorted({*splits} - {"", *SPLITS}):
        progress.note(
            f"{tables[0]}: the split {unknown[0]!r} is not one of {', '.join(HELD_OUT_SPLITS)}, so its "
            "images do not count as held out."
        )
    numbers, classes = number_labels([*labels, *order], apart=order)
    # In a table, the label 10 is a model's output 10, and so comes after 9.
    wanted = [*dict.fromkeys(order)] or sorted(classes, key=int if whole_numbers(classes) else str)
    places = {name: place for place, name in enumerate(dict.fromkeys([*wanted, *classes]))}
    numbers = np.array([*map(places.get, classes), UNLABELLED])[numbers[: len(labels)]]
    return ImageSet(paths, numbers, tuple(places), tuple(splits), (), root)


def _labels(table: Path, rows: Sequence[Row], files: str) -> tuple[list[str], list[str]]:
    """Each row's label, and the classes' columns if there is one for each."""
    headings = [name for name in rows[0].cells if name not in (files, "split")]
    others, marks = [name for name in headings if not is_id(name)], {}
    for name in headings * ("label" not in headings):
        answers = {cell: plain_answer(_label_in(cell)) for cell in {row.cells[name] for row in rows}}
        if {*answers.values()} <= {"0", "1", "", "true", "false"} and any(answers.values()):
            marks[name] = [answers[row.cells[name]] for row in rows]
    if len(marks) < 2 or 2 * len(marks) <= len(others):
        if (column := label_column(*others)) is None:
            listed = abridged([*rows[0].cells])
            raise ConxpError(f"{table} has no column 'label', only {listed}. Rename that of the classes.")
        if column != "label":
            progress.note(f"{table}: taking the column {column!r} as the labels.")
        return [_label_in(row.cells[column]) for row in rows], []
    labels = []
    for row, cells in zip(rows, zip(*marks.values(), strict=True), strict=True):
        marked = [name for name, cell in zip(marks, cells, strict=True) if cell in ("1", "true")]
        if len(marked) != 1 and any(cells):
            raise ConxpError(
                f"{table}, line {row.line}, marks {'several classes' if marked else 'no class'} among "
                f"{abridged([*marks])}. conxp takes one class for each image. If one column holds it, "
                "name that 'label'."
            )
        labels.append("".join(marked))
    return labels, list(marks)


def _label_in(cell: str) -> str:
    """A column of whole numbers comes back from pandas as 1.0, and from NumPy as 1.000e+00."""
    if NO_LABEL.fullmatch(cell):
        return ""
    return f"{float(cell.replace(',', '.')):.15g}" if AS_FLOAT.fullmatch(cell) else cell
