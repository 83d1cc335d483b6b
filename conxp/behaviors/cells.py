"""Behaviours: sets of images that the model treats alike (the paper's Definition 3.7)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conxp.data.images import UNLABELLED
from conxp.errors import ConxpError

CONFUSIONS = 5
FEW_IMAGES = 20
"""Below this, a share is shown as a count, and an estimate from half of the images would be noise."""


@dataclass(frozen=True, eq=False)
class Behavior:
    name: str
    rows: np.ndarray
    """Its images, as ascending rows of the run."""
    label: str | None = None
    """The class that all its images have, if there is one."""
    predicted: str | None = None
    """The class that the model gives all its images, if there is one."""

    def __len__(self) -> int:
        return len(self.rows)


def behavior_of(
    rows: np.ndarray | Sequence[int],
    labels: np.ndarray,
    predictions: np.ndarray,
    classes: Sequence[str],
    name: str | None = None,
) -> Behavior:
    """Any images as a behaviour, from their rows or from a mask over all rows."""
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == labels.shape:
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise ConxpError("The behaviour holds no images.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(labels):
        raise ConxpError(f"A behaviour is a mask over all {len(labels):,} images, or a list of their rows.")
    rows = np.unique(rows).astype(np.int64)
    label, predicted = (_shared(of[rows], classes) for of in (labels, predictions))
    if label is not None and label == predicted:
        default = f"{label}, classified correctly"
    elif predicted is not None:
        default = f"{label} mistaken for {predicted}" if label else f"classified as {predicted}"
    else:
        default = label or "chosen images"
    return Behavior(name or default, rows, label, predicted)


def _shared(indices: np.ndarray, classes: Sequence[str]) -> str | None:
    return classes[indices[0]] if indices[0] != UNLABELLED and (indices == indices[0]).all() else None


def confusion_counts(labels: np.ndarray, predictions: np.ndarray) -> dict[tuple[int, int], int]:
    """Images for each (label, prediction) that occurs, commonest first."""
    cells, counts = np.unique(np.stack([labels, predictions], 1), axis=0, return_counts=True)
    return {(int(cells[i, 0]), int(cells[i, 1])): int(counts[i]) for i in np.argsort(-counts, kind="stable")}


def select_behaviors(
    labels: np.ndarray,
    predictions: np.ndarray,
    classes: Sequence[str],
    among: np.ndarray,
    *,
    label: int | None = None,
    predicted: int | None = None,
    correct: bool = False,
    wrong: bool = False,
    confusions: int = CONFUSIONS,
) -> list[Behavior]:
    """The cells of the confusion matrix that pass every filter: the commonest mistakes, then each class.

    Only the images in the mask `among` count. If none of them has a label, there is one behaviour for each
    predicted class.
    """
    if (labels[among] != UNLABELLED).any():
        among = among & (labels != UNLABELLED)
    elif label is not None or correct or wrong:
        raise ConxpError("These images have no labels, so a behaviour can be chosen only by --predicted.")
    counts = confusion_counts(labels[among], predictions[among])
    passing = [(y, p) for y, p in counts if label in (None, y) and predicted in (None, p)]
    mistakes = [(y, p) for y, p in passing if y not in (p, UNLABELLED)]
    others = sorted((y, p) for y, p in passing if y in (p, UNLABELLED))
    cells = mistakes[:confusions] * (wrong or not correct) + others * (correct or not wrong)
    if not cells:
        raise ConxpError(_nothing_matches(counts, classes, label, predicted, correct, wrong))
    return [
        behavior_of(among & (labels == y) & (predictions == p), labels, predictions, classes)
        for y, p in cells
    ]


def _nothing_matches(
    counts: dict[tuple[int, int], int],
    classes: Sequence[str],
    label: int | None,
    predicted: int | None,
    correct: bool,
    wrong: bool,
) -> str:
    subject = "No image" + ("" if label is None else f" of {classes[label]!r}")
    manner = "" if correct == wrong else " correctly" if correct else " wrongly"
    outcome = "" if predicted is None else f" as {classes[predicted]!r}"
    verdict = f"is classified{manner}{outcome}" if manner or outcome else "is among those to explain"
    mistakes = sorted((c for c in counts if c[0] != c[1]), key=lambda c: c[0] != label and c[1] != predicted)
    if not mistakes:
        return f"{subject} {verdict}. The model makes no mistakes on these images."
    listed = [
        f"{'unlabelled' if y == UNLABELLED else classes[y]} as {classes[p]} ({counts[y, p]:,})"
        for y, p in mistakes[:8]
    ]
    return f"{subject} {verdict}. These do occur: {', '.join(listed)}."
