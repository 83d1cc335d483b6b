"""A linear head fitted on a backbone's features, as the paper makes its models."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
import torch

from conxp.data.images import UNLABELLED, ImageSet
from conxp.errors import ConxpError
from conxp.models.heads import linear_head, two_sided

INVERSE_PENALTY = 0.01  # scikit-learn's C, for features scaled to a mean square of 1


class Probe(NamedTuple):
    head: torch.nn.Linear
    unseen: np.ndarray
    """bool[N]: the images that it was not fitted on, nor on copies of."""


def fit_probe(images: ImageSet, features: np.ndarray, seed: int = 0) -> Probe:
    """Fitted on the training split, or, where there are no splits, on a seeded half of each class."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    training = ~images.held_out & (images.labels != UNLABELLED)
    if not training.any():
        training = _half_of_each_class(images.labels, seed)
    counts = np.bincount(images.labels[training], minlength=len(images.classes))
    if len(counts) < 2 or not counts.all():
        lacking = f": {images.classes[counts.argmin()]!r} has none" if len(counts) > 1 else ""
        raise ConxpError(
            f"A probe needs two classes or more, each with labelled images to train on{lacking}."
        )

    sample = features[training].astype(np.float64)
    mean, scale = sample.mean(0), np.sqrt(sample.var(0).mean()) or 1.0
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # its accuracy is shown
        fitted = LogisticRegression(C=INVERSE_PENALTY, max_iter=300).fit(
            (sample - mean) / scale, images.labels[training]
        )
    weight = fitted.coef_ / scale
    head = two_sided(linear_head(torch.tensor(weight), torch.tensor(fitted.intercept_ - weight @ mean)))
    seen = {images.keys[row] for row in np.flatnonzero(training)}
    return Probe(head, np.array([key not in seen for key in images.keys]))


def _half_of_each_class(labels: np.ndarray, seed: int) -> np.ndarray:
    chosen, generator = np.zeros(len(labels), bool), np.random.default_rng(seed)
    for label in np.unique(labels[labels != UNLABELLED]):
        rows = generator.permutation(np.flatnonzero(labels == label))
        chosen[rows[: len(rows) // 2]] = True
    return chosen
