"""The confusion matrix of the held-out images, cut to the classes that matter most."""

from dataclasses import dataclass
from typing import Any

MOST_CLASSES = 20


@dataclass(frozen=True)
class Matrix:
    columns: list[str]
    rows: list[tuple[str, list[tuple[int, float]], int]]
    """Each with its label, its cells' counts and shades, and the number of answers that have no column."""
    hidden: int
    """The classes that occur but do not fit."""


def confusion_matrix(summary: dict[str, Any]) -> Matrix:
    counts = {(cell["label"], cell["predicted"]): cell["images"] for cell in summary["confusion"]}
    totals = {score["label"]: score["images"] for score in summary["by_class"]}
    mistakes_first = sorted(counts, key=lambda cell: cell[0] == cell[1])
    ranked = list(dict.fromkeys(name for cell in mistakes_first for name in cell))
    shown = sorted(ranked[:MOST_CLASSES], key=summary["classes"].index)
    worst = max((count for (label, p), count in counts.items() if label != p), default=1)

    rows = []
    for label in filter(totals.get, shown):
        own = {predicted: counts.get((label, predicted), 0) for predicted in shown}
        cells = [(count, count / (totals[label] if p == label else worst)) for p, count in own.items()]
        rows.append((label, cells, totals[label] - sum(own.values())))
    return Matrix(shown, rows, len(ranked) - len(shown))
