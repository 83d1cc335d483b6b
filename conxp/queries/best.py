"""The answer of a query for the cheapest set."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from conxp.engine.oracle import concepts_of
from conxp.engine.results import Guarantee

Status = Literal["optimal", "best-found", "none", "unknown"]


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
