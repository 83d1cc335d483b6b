"""The images from which concepts are learnt, with all that is known of each."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import torch

from conxp.concepts.splits import Smoother, within
from conxp.data.images import UNLABELLED
from conxp.models.subject import Subject

MOST_IMAGES = 4000
PER_CLASS = 50
"""The least that is asked of a class. With more classes than fit, those in the most mistakes go first."""
TRAINED_ON = 0.1
"""The weight of a training image in a pattern. The head has learnt its exceptions by heart."""


@dataclass(frozen=True, eq=False)
class Scene:
    rows: np.ndarray
    """Into the subject's reference set, which starts with its own images."""
    features: np.ndarray
    embeddings: np.ndarray
    """CLIP's. They have no columns if CLIP has not seen the images."""
    logits: np.ndarray
    classes: np.ndarray
    """The label; or the prediction, where there is no label or it is probably wrong."""
    trained: np.ndarray
    """bool: of the training split."""

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(1)

    @cached_property
    def smoother(self) -> Smoother:
        return Smoother(self.features)

    @cached_property
    def views(self) -> np.ndarray:
        """The model's features and CLIP's side by side, with equal weight."""
        sides = [of - of.mean(0) for of in (self.features, self.embeddings) if of.size]
        return np.hstack([side / np.sqrt(side.var(0).sum()) for side in sides])

    @cached_property
    def joint_smoother(self) -> Smoother:
        return Smoother(self.views)

    def taking(self, places: np.ndarray) -> Scene:
        return Scene(*(getattr(self, field.name)[places] for field in fields(self)))

    def joined(self, other: Scene) -> Scene:
        names = [field.name for field in fields(self)]
        return Scene(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))

    def news(self, has: np.ndarray) -> np.ndarray:
        """Weights that compare the images with a concept to those of their own class without it."""
        weights = np.where(self.trained, TRAINED_ON, 1).astype(np.float32)
        return within(has[:, None], self.classes, weights)[:, 0] * weights


def lent_count(subject: Subject) -> int:
    """How many images CLIP is shown for the sake of its words. Each costs more than a pass of a small CNN."""
    return min(max(700 + len(subject.images) // 10, PER_CLASS * len(subject.classes_in_data)), MOST_IMAGES)


def learning_rows(subject: Subject, among: np.ndarray | None = None) -> np.ndarray:
    """CLIP may have seen further mistakes too, which would bias what is learnt."""
    if (seen := subject.seen_by_clip).all():
        return sample_rows(subject, MOST_IMAGES, among)
    rows = sample_rows(subject, lent_count(subject), seen)
    return rows if among is None else rows[among[rows]]


def sample_rows(subject: Subject, most: int, among: np.ndarray | None = None) -> np.ndarray:
    """A sample of each class, blind to whether an image is a mistake, and with no copies of a file."""
    first = {key: row for row, key in reversed(list(enumerate(subject.images.keys)))}
    rows = np.random.default_rng(0).permutation(sorted(first.values()))
    rows = rows if among is None else rows[among[rows]]
    classes = np.where(subject.labels == UNLABELLED, subject.predictions, subject.labels)
    wrong = subject.judged & (classes != subject.predictions)
    trouble = np.bincount(np.r_[classes[wrong], subject.predictions[wrong]], minlength=len(subject.classes))
    rows = rows[np.lexsort((classes[rows], -trouble[classes[rows]]))]
    starts = np.flatnonzero(np.diff(classes[rows], prepend=-1))
    turn = np.arange(len(rows)) - np.repeat(starts, np.diff(starts, append=len(rows)))
    return np.sort(rows[np.argsort(turn.clip(PER_CLASS), kind="stable")[:most]])


def scene_of(subject: Subject, rows: np.ndarray, suspects: np.ndarray | None = None) -> Scene:
    """Those rows, and some of the further reference images."""
    count, features = len(subject.features), subject.reference()
    rows = np.r_[rows, np.arange(count, len(features))[: MOST_IMAGES - len(rows)]]
    logits = logits_of(subject, features[rows])
    # A class may be ruled out.
    logits = logits.clip(min=logits.max(1, keepdims=True) - 1e4).astype(np.float32)
    labels = np.r_[subject.labels, np.full(len(features) - count, UNLABELLED)]
    trained = np.r_[~subject.images.held_out, np.zeros(len(features) - count, bool)] & (labels != UNLABELLED)
    labels[[] if suspects is None else suspects] = UNLABELLED
    classes = np.where(labels[rows] == UNLABELLED, logits.argmax(1), labels[rows])
    return Scene(rows, features[rows], subject.in_clip(rows), logits, classes, trained[rows])


def logits_of(subject: Subject, features: np.ndarray) -> np.ndarray:
    """[..., d] to [..., classes]."""
    with torch.no_grad():
        flat = subject.head(torch.tensor(features.reshape(-1, features.shape[-1])).double())
    return flat.numpy().reshape(*features.shape[:-1], len(subject.classes))
