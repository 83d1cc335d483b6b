"""Choosing few words that together say much, which is what keeps explanations short."""

import numpy as np

NEARLY_SPANNED = 0.3
"""A word is skipped once less than this share of its length lies outside the span of those chosen."""
CLOSEST = 10
FAMILIARITY_POWER = 0.25


def familiarity(images: np.ndarray, vectors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """float64[n]: a weight that grows with the share of images that have a word among their closest.

    Variance alone picks words that merely point the right way, such as "garlic" for satellite images.
    Closeness is `images @ vectors.T + offsets`.
    """
    closest, counts = min(CLOSEST, len(vectors) // 4), np.ones(len(vectors))
    vectors, offsets = vectors.astype(np.float32), offsets.astype(np.float32)
    for start in range(0, len(images), 256):
        distances = -(images[start : start + 256] @ vectors.T + offsets)
        np.add.at(counts, np.argpartition(distances, closest, axis=1)[:, :closest], 1)
    return (counts / len(images)) ** FAMILIARITY_POWER


def forward_selection(
    vectors: np.ndarray, covariance: np.ndarray, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Up to `count` rows of `vectors` [n, d], each capturing the most variance that those before it leave.

    A word's gain is its weight times the variance of the part of it that is orthogonal to the chosen ones.
    It is marked down by the share of the word's own variance that this is: a word that mostly repeats the
    others lengthens every explanation. Weight 0 rules a word out.
    """
    lengths = np.linalg.norm(vectors, axis=1)
    units = vectors / lengths.clip(min=1e-300)[:, None]
    weights = np.ones(len(units)) if weights is None else weights
    left, variance = (lengths > 0).astype(float), np.einsum("ij,ij->i", units @ covariance, units)
    whole = variance.clip(min=1e-300)
    basis = np.zeros((0, units.shape[1]))
    chosen: list[int] = []
    while len(chosen) < count and (free := (left > NEARLY_SPANNED**2) & (weights > 0)).any():
        gains = weights * variance * np.sqrt(variance.clip(0, whole) / whole)
        best = int(np.where(free, gains, -np.inf).argmax())
        axis = units[best] - (basis @ units[best]) @ basis
        axis /= np.linalg.norm(axis)
        spread = covariance @ axis
        along, shared = units @ axis, units @ (spread - (basis @ spread) @ basis)
        variance += along * (along * (axis @ spread) - 2 * shared)
        left -= along**2
        basis = np.vstack([basis, axis])
        chosen.append(best)
    return np.array(chosen, np.int64)
