"""The arguments that the queries share, checked."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from conxp.engine.oracle import Oracle, Oracles, as_members, by_family, concepts_of, to_numpy
from conxp.errors import ConxpError

WIDEST_WEIGHTS = 1e9


def family_of(oracle: Oracle) -> Oracles:
    ((family, _, _),) = by_family([oracle])
    return family


def as_constraints(include: Iterable[int], exclude: Iterable[int], n: int) -> tuple[np.ndarray, np.ndarray]:
    on, off = as_members(include, n), as_members(exclude, n)
    if both := concepts_of(on & off):
        raise ConxpError(f"Concept {both[0]} is both included and excluded. Choose one.")
    return on, off


def as_costs(weights: Any, n: int) -> np.ndarray:
    costs = np.ones(n) if weights is None else to_numpy(weights)
    if costs.shape != (n,) or costs.dtype.kind not in "iuf" or not (np.isfinite(costs) & (costs > 0)).all():
        raise ConxpError(f"weights must hold one positive, finite number for each of the {n} concepts.")
    if n and costs.max() > WIDEST_WEIGHTS * costs.min():
        raise ConxpError("The largest weight may be at most a billion times the least. Use exclude instead.")
    return costs.astype(float)
