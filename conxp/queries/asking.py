"""What the queries share: their arguments, their answer, and the search of all small sets."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any, Literal

import numpy as np

from conxp.engine.lockstep import Meter
from conxp.engine.oracle import Oracle, Oracles, as_members, by_family, to_numpy
from conxp.engine.plan import Clock
from conxp.engine.results import Guarantee, Result
from conxp.errors import ConxpError

Status = Literal["optimal", "best-found", "none", "unknown"]
MOST_SETS = 1 << 18
"""The most sets that `try_by_size` puts to an oracle."""
WIDEST_WEIGHTS = 1e9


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
        return cls(kind, indices(members), guarantee, cost, min(float(bound), cost))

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


def family_of(oracle: Oracle) -> Oracles:
    ((family, _, _),) = by_family([oracle])
    return family


def require_one_each(groups: list[tuple[Oracles, np.ndarray, np.ndarray]], results: Sequence[Result]) -> None:
    """The results may be false, which is what audits are for. They only have to fit."""
    if (count := sum(len(rows) for _, rows, _ in groups)) != len(results):
        raise ConxpError(f"There are {count} oracles but {len(results)} results: give one for each.")
    for family, _, positions in groups:
        if any(results[position].axps.n != family.n for position in positions):
            raise ConxpError(f"The oracles have {family.n} concepts, but the results have another number.")


def indices(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(mask).tolist())


def as_constraints(include: Iterable[int], exclude: Iterable[int], n: int) -> tuple[np.ndarray, np.ndarray]:
    on, off = as_members(include, n), as_members(exclude, n)
    if both := indices(on & off):
        raise ConxpError(f"Concept {both[0]} is both included and excluded. Choose one.")
    return on, off


def as_costs(weights: Any, n: int) -> np.ndarray:
    costs = np.ones(n) if weights is None else to_numpy(weights)
    if costs.shape != (n,) or costs.dtype.kind not in "iuf" or not (np.isfinite(costs) & (costs > 0)).all():
        raise ConxpError(f"weights must hold one positive, finite number for each of the {n} concepts.")
    if n and costs.max() > WIDEST_WEIGHTS * costs.min():
        raise ConxpError("The largest weight may be at most a billion times the least. Use exclude instead.")
    return costs.astype(float)


def after_erasing(
    meter: Meter, question: Callable[..., np.ndarray], row: int, erased: np.ndarray
) -> np.ndarray:
    """A family's `kept`, `margins` or `logits` for one row, minding the clock."""
    return meter.ask(question, np.full(len(erased), row), ~erased)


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
