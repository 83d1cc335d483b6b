"""The confusion matrix of the classes that occur, with the behaviour behind each cell."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from conxp.behaviors.cells import confusion_counts
from conxp.data.images import UNLABELLED
from conxp.runs.run import Run

MOST_CLASSES = 25


@dataclass(frozen=True)
class Cell:
    count: int
    right: bool | None
    """None without a label."""
    shade: float
    behavior: int | None


@dataclass(frozen=True)
class Matrix:
    columns: list[str]
    rows: list[tuple[str, list[Cell], int]]
    """Each with its label, and the number of its images whose prediction has no column."""
    hidden: int
    """The classes that occur but do not fit."""


def confusion_matrix(run: Run) -> Matrix:
    subject, among = run.subject, run.subject.images.held_out
    counts = confusion_counts(subject.labels[among], subject.predictions[among])
    index = {name: i for i, name in enumerate(subject.classes)} | {None: UNLABELLED}
    cells = [(index[b.label], index[b.predicted]) for b in run.behaviors]
    explained = {cell: place for place, cell in reversed(list(enumerate(cells)))}
    # Where not all fit, the explained classes come first, and then those of the largest cells.
    ranked = [c for c in dict.fromkeys(c for cell in (*cells, *counts) for c in cell) if c != UNLABELLED]
    shown, totals = sorted(ranked[:MOST_CLASSES]), Counter(subject.labels[among].tolist())
    worst = max((count for (label, p), count in counts.items() if label != p), default=1)

    rows = []
    for label in (c for c in (*shown, UNLABELLED) if totals[c]):
        row = []
        for predicted in shown:
            count = counts.get((label, predicted), 0)
            right = None if label == UNLABELLED else label == predicted
            shade = count / (totals[label] if right else worst)
            row.append(Cell(count, right, shade, explained.get((label, predicted))))
        name = "no label" if label == UNLABELLED else subject.classes[label]
        rows.append((name, row, totals[label] - sum(cell.count for cell in row)))
    return Matrix([subject.classes[c] for c in shown], rows, len(ranked) - len(shown))
