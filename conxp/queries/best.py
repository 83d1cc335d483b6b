"""The answer of a query for the cheapest set, and the search that tries all small ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any, Literal

import numpy as np

from conxp.engine.oracle import concepts_of
from conxp.engine.plan import Clock
from conxp.engine.results import Guarantee

Status = Literal["optimal", "best-found", "none", "unknown"]
MOST_SETS = 1 << 18
"""The most sets that `try_by_size` puts to an oracle."""


@dataclass(frozen=True)
class Best:
    """The cheapest set found. It is false, as a condition, where there is no set to give."""

    kind: Literal["axp", "cxp", "counterfactual"]
    concepts: tuple[int, ...] | None
    guarantee: Guarantee | None
    cost: float
    """Its size, or its total weight. Infinite without a set."""
    bound: float
    """Proved: no answer costs less. Infinite if there is none."""

    @classmethod
    def of(
        cls,
        kind: Any,
        members: np.ndarray | None,
        costs: np.ndarray,
        bound: float,
        guarantee: Guarantee = "proved",
    ) -> Best:
        """An infinite bound says that the search ran to its end."""
        if members is None:
            return cls(kind, None, None, math.inf, float(bound))
        cost = float(costs[members].sum())
        return cls(kind, concepts_of(members), guarantee, cost, min(float(bound), cost))

    @property
    def status(self) -> Status:
        """`none`: proved to have no answer. `unknown`: neither found nor ruled out."""
        if self.concepts is None:
            return "none" if self.bound == math.inf else "unknown"
        return "optimal" if self.bound == self.cost and self.guarantee != "tested" else "best-found"

    @property
    def optimal(self) -> bool:
        return self.status == "optimal"

    def __bool__(self) -> bool:
        return self.concepts is not None

    def __len__(self) -> int:
        return len(self.concepts or ())


def try_by_size(
    holds: Callable[[np.ndarray], np.ndarray],
    include: np.ndarray,
    exclude: np.ndarray,
    costs: np.ndarray,
    best: np.ndarray | None,
    clock: Clock,
) -> tuple[np.ndarray | None, float]:
    """Improve on `best` by trying every set, shortest first. Also gives the least cost of any not tried."""
    free, tried = np.flatnonzero(~include & ~exclude).tolist(), 0
    floors = costs[include].sum() + np.cumsum([0, *np.sort(costs[free])])
    for size, floor in enumerate(floors):
        tried += math.comb(len(free), size)
        if tried > MOST_SETS or (best is not None and floor >= costs[best].sum()):
            return best, floor
        chosen = combinations(free, size)
        with clock:
            while block := list(islice(chosen, 4096)):
                sets = np.tile(include, (len(block), 1))
                sets[np.repeat(np.arange(len(block)), size), np.fromiter(chain(*block), int)] = True
                good = sets[holds(sets)]
                if len(good) and (best is None or (good @ costs).min() < costs[best].sum()):
                    best = good[(good @ costs).argmin()]
        if clock.stopped:
            return best, floor
    return best, math.inf
