"""A linear head fitted on a backbone's features, as the paper makes its models."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from conxp.data.images import UNLABELLED, ImageSet
from conxp.errors import ConxpError
from conxp.models.heads import linear_head, two_sided

PENALTY = 100  # scikit-learn's alpha, for features scaled to a mean square of 1


class Probe(NamedTuple):
    head: torch.nn.Linear
    unseen: np.ndarray
    """bool[N]: the images that it was not fitted on, nor on copies of."""


def fit_probe(images: ImageSet, features: np.ndarray, seed: int = 0) -> Probe:
    """Fitted on the training split, or, where there are no splits, on a seeded half of each class."""
    training = ~images.held_out & (images.labels != UNLABELLED)
    if not training.any():
        training = _half_of_each_class(images.labels, seed)
    return Probe(
        _fitted(features[training], images.labels[training], images.classes), _unseen(images, training)
    )


def _fitted(features: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> torch.nn.Linear:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    features, labels = features[labels != UNLABELLED], labels[labels != UNLABELLED]
    counts = np.bincount(labels, minlength=len(classes))
    if len(counts) < 2 or not counts.all():
        lacking = f": {classes[int(counts.argmin())]!r} has none" if len(counts) > 1 else ""
        raise ConxpError(
            f"A probe needs two classes or more, each with labelled images to train on{lacking}."
        )

    sample = features.astype(np.float64)
    mean, scale = sample.mean(0), np.sqrt(sample.var(0).mean()) or 1.0
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # its accuracy is shown
        fitted = LogisticRegression(alpha=PENALTY, max_iter=300).fit((sample - mean) / scale, labels)
    weight = fitted.coef_ / scale
    return two_sided(linear_head(torch.tensor(weight), torch.tensor(fitted.intercept_ - weight @ mean)))


def fit_probes(images: ImageSet, features: np.ndarray, seed: int = 0) -> Probe:
    """For rows of marks: one for each class, all on the same images."""
    training = ~images.held_out & images.labelled
    if not training.any() and images.labelled.any():
        yes = images.labels == 1
        rarest = np.where(yes.any(1), (yes / yes.sum(0).clip(1)).argmax(1), len(images.classes))
        training = _half_of_each_class(np.where(images.labelled, rarest, UNLABELLED), seed)
    if not training.any():
        raise ConxpError("A probe needs labelled images to train on.")
    heads = [
        _fitted(features[training], marks, (f"no {name}", name))
        for name, marks in zip(images.classes, images.labels[training].T, strict=True)
    ]
    head = linear_head(torch.stack([h.weight[1] for h in heads]), torch.stack([h.bias[1] for h in heads]))
    return Probe(head, _unseen(images, training))


def _unseen(images: ImageSet, training: np.ndarray) -> np.ndarray:
    seen = {images.keys[row] for row in np.flatnonzero(training)}
    return np.array([key not in seen for key in images.keys])


def _half_of_each_class(labels: np.ndarray, seed: int) -> np.ndarray:
    chosen, generator = np.zeros(len(labels), bool), np.random.default_rng(seed)
    for label in np.unique(labels[labels != UNLABELLED]):
        rows = generator.permutation(np.flatnonzero(labels == label))
        chosen[rows[: len(rows) // 2]] = True
    return chosen
