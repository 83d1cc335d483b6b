"""A model that has learnt a cue, its images in folders, and the truth about both."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .cues import Cue
from .models import Trained, train
from .tasks import Task

SITUATIONS = ("mistakes", "looks fine", "decoy", "wrong labels")
TIED = 0.95
FLIPPED = 0.12


@dataclass(frozen=True, eq=False)
class Scenario:
    task: Task
    cues: tuple[Cue, ...]
    targets: tuple[int, ...]
    """The class that each cue goes with."""
    has: np.ndarray
    """bool[N, cues]."""
    labels: np.ndarray
    kind: str
    model: Trained
    work: Path

    def files(self, rows: np.ndarray, has: np.ndarray | bool | None = None) -> list[Path]:
        has = self.has[rows] if has is None else np.broadcast_to(has, (len(rows), len(self.cues)))
        return render(self.task, self.cues, rows, has, self.work)

    def rows(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.task.splits, splits))

    def folder(self, rows: np.ndarray | None = None) -> Path:
        """As a user would have them. A file is named by its row."""
        rows, folder = (
            self.rows("train", "test") if rows is None else rows,
            self.work / f"images-{os.getpid()}",
        )
        shutil.rmtree(folder, ignore_errors=True)
        for row, file in zip(rows, self.files(rows), strict=True):
            path = folder / self.task.splits[row] / self.task.classes[self.labels[row]] / file.name
            path.parent.mkdir(parents=True, exist_ok=True)
            os.link(file, path)
        return folder


def render(task: Task, cues: Sequence[Cue], rows: np.ndarray, has: np.ndarray, work: Path) -> list[Path]:
    files = []
    for row, own in zip(rows.tolist(), has, strict=True):
        shown = [
            cue.name + " absent" * (not on) for cue, on in zip(cues, own, strict=True) if on or cue.plain
        ]
        files.append(work / "pictures" / task.name / (", ".join(shown) or "plain") / f"{row}.png")
        if not files[-1].exists():
            files[-1].parent.mkdir(parents=True, exist_ok=True)
            task.picture(row, cues, own).save(partial := work / f"{os.getpid()}.png", compress_level=1)
            partial.replace(files[-1])
    return files


def _some(random: np.random.Generator, among: np.ndarray, share: float) -> np.ndarray:
    rows = random.permutation(np.flatnonzero(among))
    return np.isin(np.arange(len(among)), rows[: round(share * len(rows))])


def plant(task: Task, cues: Sequence[Cue], situation: str, kind: str, turn: int, work: Path) -> Scenario:
    """`turn` picks the class, and whether 5% of the other classes' images have the cue too or none do."""
    random, labels, count = np.random.default_rng(turn), task.labels.copy(), len(task.classes)
    train_, test = task.splits == "train", task.splits == "test"
    targets, others = tuple((turn + k) % count for k in range(len(cues))), 0.05 * (turn // count % 2)

    def tied(split: np.ndarray, target: int) -> np.ndarray:
        return _some(random, split & (labels == target), TIED) | _some(
            random, split & (labels != target), others
        )

    def independent(split: np.ndarray, share: float) -> np.ndarray:
        return np.any([_some(random, split & (labels == c), share) for c in range(count)], 0)

    has = np.zeros((len(labels), len(cues)), bool)
    for column, target in zip(has.T, targets, strict=True):
        if situation in ("mistakes", "looks fine"):
            held_out = (
                tied(test, target) if situation == "looks fine" else independent(test, 0.5 / len(cues) ** 0.5)
            )
            column[:] = tied(train_, target) | held_out
        elif situation == "decoy":  # on odd turns, the model has never seen it
            column[:] = independent(train_, 0.3 * (turn % 2 == 0))
    taught, judged = np.flatnonzero(train_), np.flatnonzero(test)
    model = train(kind, render(task, cues, taught, has[taught], work), labels[taught], task.classes, work)
    if situation == "decoy":
        wrong = np.zeros(len(labels), bool)
        wrong[judged] = model.answers(render(task, cues, judged, has[judged], work)) != labels[judged]
        has[:, 0] |= _some(random, wrong, 0.9) | _some(random, test & ~wrong, 0.08)
    if situation == "wrong labels":  # scattered on odd turns, and from one class to one other on even ones
        flipped = (
            _some(random, test, FLIPPED)
            if turn % 2
            else _some(random, test & (labels == turn // 2 % count), 0.3)
        )
        labels[flipped] = (
            labels[flipped] + (random.integers(1, count, flipped.sum()) if turn % 2 else 1)
        ) % count
    return Scenario(task, tuple(cues), targets, has, labels, kind, model, work)
