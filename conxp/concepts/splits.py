"""Splitting images in two by a score, and sharpening a rough split into the group that lies behind it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

STRONG = 48
"""The ridge penalty is the variance of this principal component, so that about as many count in full."""
COMPONENTS = 400
ROUNDS = 8


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """These matrices are small, and OpenBLAS's threads take thirty times as long on a busy machine."""
    with threadpool_limits(1, "blas"):
        yield


class Smoother:
    """Ridge regression from fixed points to any number of targets."""

    def __init__(self, points: np.ndarray) -> None:
        self.mean = points.mean(0, dtype=np.float64)
        centered = (points - self.mean).astype(np.float32)
        variances, self.axes = principal_axes(centered, COMPONENTS)
        self.penalty = variances[min(STRONG, len(points) // 6, len(variances) - 1)]
        self.axes /= np.sqrt(variances)
        self.whitened, self.gains = centered @ self.axes, variances / (variances + self.penalty)
        self.leverage = (self.whitened**2 @ self.gains + 1 / len(points))[:, None]

    def _weights(self, targets: np.ndarray) -> np.ndarray:
        return self.gains[:, None] * (self.whitened.T @ targets.astype(np.float32))

    def readers(self, targets: np.ndarray) -> np.ndarray:
        """[N, m] to [m, d]: the directions along which the points predict each target."""
        return (self.axes @ self._weights(targets)).T.astype(np.float64)

    def left_out(self, targets: np.ndarray) -> np.ndarray:
        """Each point's targets as the other points predict them, so that no split can confirm itself."""
        fitted = self.whitened @ self._weights(targets) + targets.mean(0, dtype=np.float32)
        return (fitted - self.leverage * targets) / (1 - self.leverage)

    def agreement(self, scores: np.ndarray) -> float:
        """The correlation of float[N] with what the other points predict of it."""
        return float(correlations(scores[:, None], self.left_out(scores[:, None]))[0, 0])


def principal_axes(centered: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest sums of squares, and their directions as columns."""
    if len(centered) < centered.shape[1] and len(centered) <= 3 * most:
        variances, sides = principal_axes(centered.T, most)
        return variances, centered.T @ sides / np.sqrt(variances)
    points, basis = centered, None
    if centered.shape[1] > 3 * most:  # a random range is far quicker than the whole decomposition
        sketch = np.random.default_rng(0).standard_normal((len(centered), most + 40), np.float32)
        basis = np.linalg.qr(centered.T @ (centered @ (centered.T @ sketch)))[0]
        points = centered @ basis
    variances, axes = np.linalg.eigh((points.T @ points).astype(np.float64))
    real = np.flatnonzero(variances > 1e-6 * variances[-1])[::-1][:most]
    axes = axes[:, real].astype(np.float32)
    return variances[real].astype(np.float32), axes if basis is None else basis @ axes


def best_cuts(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, Otsu's threshold, and the share of its variance that lies between the two sides."""
    ordered, below = np.sort(scores.T), np.arange(1, len(scores), dtype=np.float32)
    between = np.cumsum(ordered - ordered.mean(1, keepdims=True), 1)[:, :-1] ** 2 / (below * below[::-1])
    columns, best = np.arange(len(ordered)), between.argmax(1)
    cuts = (ordered[columns, best] + ordered[columns, best + 1]) / 2
    return cuts, between[columns, best] / (ordered.var(1) + 1e-30)


def sharpen(smoother: Smoother, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predict each split bool[N, m] and cut it again, until it settles. Those that meet become one.

    A real thing snaps to its exact images even from a poor start. Also returns how two-valued each is.
    """
    for _ in range(ROUNDS):
        splits = splits[:, np.unique(np.packbits(splits, 0), axis=1, return_index=True)[1]]
        scores = smoother.left_out(splits)
        cuts, sharpness = best_cuts(scores)
        splits = scores > cuts
    return splits, sharpness


def class_means(values: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """[N, m] to [classes, m]. A class with no images gets zeros."""
    from scipy.sparse import csr_array

    weights = np.ones(len(classes), np.float32) if weights is None else weights
    members = csr_array(
        (weights, (classes, np.arange(len(classes)))), (classes.max(initial=0) + 1, len(classes))
    )
    return members @ values.astype(np.result_type(values, np.float32)) / members.sum(1).clip(1e-9)[:, None]


def within(values: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Less each image's class mean."""
    return values - class_means(values, classes, weights)[classes]


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between the columns of the two."""
    first, second = (of - of.mean(0, dtype=np.float32) for of in (first, second))
    return first.T @ second / (np.outer(*(np.linalg.norm(of, axis=0) for of in (first, second))) + 1e-12)


def beyond(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """What the columns of `others` do not predict."""
    return values - others @ np.linalg.lstsq(others, values, rcond=1e-4)[0]
