"""Choosing few words that together say much, which is what keeps explanations short."""

from __future__ import annotations

import numpy as np

NEARLY_SPANNED = 0.3
"""A word is skipped once less than this share of its length lies outside the span of those chosen."""


def forward_selection(
    vectors: np.ndarray, covariance: np.ndarray, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Up to `count` rows of `vectors` [n, d], each capturing the most variance that those before it leave.

    A word's gain is the variance along the part of it that is orthogonal to the chosen ones, times its
    weight; weight 0 rules it out. The parts' lengths and variances are updated with two products a step.
    """
    lengths = np.linalg.norm(vectors, axis=1)
    units = vectors / lengths.clip(min=1e-300)[:, None]
    weights = np.ones(len(units)) if weights is None else weights
    left, variance = (lengths > 0).astype(float), np.einsum("ij,ij->i", units @ covariance, units)
    basis = np.zeros((0, units.shape[1]))
    chosen: list[int] = []
    while len(chosen) < count and (free := (left > NEARLY_SPANNED**2) & (weights > 0)).any():
        best = int(np.where(free, weights * variance / left.clip(min=1e-12), -np.inf).argmax())
        axis = units[best] - (basis @ units[best]) @ basis
        axis /= np.linalg.norm(axis)
        spread = covariance @ axis
        along, shared = units @ axis, units @ (spread - (basis @ spread) @ basis)
        variance += along * (along * (axis @ spread) - 2 * shared)
        left -= along**2
        basis = np.vstack([basis, axis])
        chosen.append(best)
    return np.array(chosen, np.int64)
