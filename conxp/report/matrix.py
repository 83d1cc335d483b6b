"""The confusion matrix of the held-out images, cut to the classes that matter most."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from conxp.behaviors.cells import confusion_counts
from conxp.models.subject import Subject

MOST_CLASSES = 20


@dataclass(frozen=True)
class Matrix:
    columns: list[str]
    rows: list[tuple[str, list[tuple[int, float]], int]]
    """Each with its label, its cells' counts and shades, and the number of answers that have no column."""
    hidden: int
    """The classes that occur but do not fit."""


def confusion_matrix(subject: Subject) -> Matrix:
    labels = subject.labels[subject.judged]
    counts, totals = confusion_counts(labels, subject.predictions[subject.judged]), Counter(labels.tolist())
    mistakes_first = sorted(counts, key=lambda cell: cell[0] == cell[1])
    ranked = list(dict.fromkeys(c for cell in mistakes_first for c in cell))
    shown = sorted(ranked[:MOST_CLASSES])
    worst = max((count for (label, p), count in counts.items() if label != p), default=1)

    rows = []
    for label in (c for c in shown if totals[c]):
        own = {predicted: counts.get((label, predicted), 0) for predicted in shown}
        cells = [(count, count / (totals[label] if p == label else worst)) for p, count in own.items()]
        rows.append((subject.classes[label], cells, totals[label] - sum(own.values())))
    return Matrix([subject.classes[c] for c in shown], rows, len(ranked) - len(shown))
