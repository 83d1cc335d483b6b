"""Concepts in the user's own terms: a column of the labels table, or a number for each image."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from conxp.data.label_tables import COLUMNS
from conxp.data.pictures import SUFFIXES
from conxp.data.textfiles import YES_OR_NO, fold, plain_answer, read_table
from conxp.errors import ConxpError
from conxp.models.subject import Subject
from conxp.wording import abridged

ConceptSource = Callable[[Subject], Mapping[str, Any]]
"""Gives, under each concept's name, how much of it each of the subject's images shows."""
MOST_VALUES = 30


@dataclass(frozen=True)
class Column:
    """A column of a table that has a row for each image, by default the one that the labels came from."""

    name: str
    value: str | None = None
    """The images whose cell holds this have the concept. Without it, each value is a concept."""
    table: str | os.PathLike[str] | None = None

    def scores(self, subject: Subject) -> dict[str, np.ndarray]:
        cells = self._cells(subject)
        spelt = {fold(cell): cell for cell in reversed(cells) if cell}
        folded = np.array([fold(cell) for cell in cells])
        if self.value is not None:
            if fold(self.value) not in spelt:
                known = abridged(sorted(spelt.values()))
                raise ConxpError(f"No image has {self.value!r} under {self.name!r}. The values are: {known}.")
            return {f"{self.name}={spelt[fold(self.value)]}": folded == fold(self.value)}
        if {*map(plain_answer, spelt.values())} <= YES_OR_NO.keys():
            return {self.name: np.array([YES_OR_NO.get(plain_answer(cell), False) for cell in cells])}
        if len(spelt) <= MOST_VALUES:
            by_count = sorted(spelt, key=lambda value: ((folded == value).sum(), value))
            two_sides = len(spelt) == 2 and all(cells)
            return {
                f"{self.name}={spelt[value]}": folded == value
                for value in by_count[: 1 if two_sides else None]
            }
        numbers = np.array([*map(_number, cells)])
        if (finite := np.isfinite(numbers)).all():
            return {self.name: numbers}
        if finite.mean() > 0.5:
            row = int(finite.argmin())
            raise ConxpError(
                f"The column {self.name!r} holds numbers, but {cells[row] or 'nothing'} for "
                f"{subject.images.names[row]}. Give a finite number for every image."
            )
        raise ConxpError(
            f"The column {self.name!r} has {len(spelt):,} different values. Name one, as in "
            f"{self.name}={next(iter(spelt.values()))}."
        )

    def _cells(self, subject: Subject) -> list[str]:
        table = self.table or subject.table
        if not table:
            raise ConxpError(
                f"The images came with no table, so name the one that has {self.name!r} (--table)."
            )
        rows = read_table(table, {"path": (*COLUMNS["path"], "id", "image id"), "wanted": (self.name,)})
        cells = {_parts(row.cells["path"]): row.cells["wanted"] for row in rows}
        found = []
        for name in subject.images.names:
            ends = (parts[start:] for parts in [_parts(name)] for start in range(len(parts)))
            if (cell := next((cells[end] for end in ends if end in cells), None)) is None:
                raise ConxpError(
                    f"{table} has no row for {name}. Give each image's path within their folder."
                )
            found.append(cell)
        return found


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan


def _parts(path: str) -> tuple[str, ...]:
    """A table may leave out the extension."""
    plain = PurePosixPath(path.replace("\\", "/").casefold())
    return (plain.with_suffix("") if plain.suffix in SUFFIXES else plain).parts


def checked_scores(name: str, given: Any, count: int) -> np.ndarray:
    scores = np.asarray(given)
    if scores.shape != (count,) or scores.dtype.kind not in "biuf" or not np.isfinite(scores).all():
        raise ConxpError(
            f"The concept {name!r} must be a phrase, example images, a Column, an editing function, "
            f"or one finite number for each of the {count:,} images. Give plain words as a list."
        )
    return scores


def has_column(table: str, name: str) -> bool:
    try:
        return bool(read_table(table, {"wanted": (name,)}))
    except ConxpError:
        return False
