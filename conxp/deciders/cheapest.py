"""The question for the cheapest set of concepts, and its answer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from conxp.engine.oracle import as_members, concepts_of, to_numpy
from conxp.engine.results import Guarantee
from conxp.errors import ConxpError

Status = Literal["optimal", "best-found", "none", "unknown"]
WIDEST_WEIGHTS = 1e9


@dataclass(frozen=True, eq=False)
class Wanted:
    include: np.ndarray
    exclude: np.ndarray
    costs: np.ndarray

    @classmethod
    def of(cls, n: int, weights: Any, include: Iterable[int], exclude: Iterable[int]) -> Wanted:
        on, off = as_members(include, n), as_members(exclude, n)
        if both := concepts_of(on & off):
            raise ConxpError(f"Concept {both[0]} is both included and excluded. Choose one.")
        costs = np.ones(n) if weights is None else to_numpy(weights)
        if (
            costs.shape != (n,)
            or costs.dtype.kind not in "iuf"
            or not (np.isfinite(costs) & (costs > 0)).all()
        ):
            raise ConxpError(f"weights must hold one positive, finite number for each of the {n} concepts.")
        if n and costs.max() > WIDEST_WEIGHTS * costs.min():
            raise ConxpError(
                "The largest weight may be at most a billion times the least. Use exclude instead."
            )
        return cls(on, off, costs.astype(float))

    def cheapest(self, sets: np.ndarray) -> np.ndarray | None:
        sets = sets[sets[:, self.include].all(1) & ~sets[:, self.exclude].any(1)]
        return sets[(sets @ self.costs).argmin()] if len(sets) else None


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
