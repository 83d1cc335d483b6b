"""Questions about a linear head, as conditions in exact integers on a vector x of booleans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conxp.engine.oracle import Linear

COST_DIGITS = 40


@dataclass(frozen=True, eq=False)
class Condition:
    """`weights @ x >= needs` holds in every row, or else in some row."""

    weights: np.ndarray
    needs: np.ndarray
    every: bool

    def holds(self, x: np.ndarray) -> bool:
        met = self.weights @ x.astype(np.int64) >= self.needs
        return bool(met.all() if self.every else met.any())

    def __invert__(self) -> Condition:
        return Condition(-self.weights, 1 - self.needs, not self.every)

    def without(self, concept: int) -> Condition:
        """The same about x less this concept."""
        return Condition(self.weights * (np.arange(self.weights.shape[1]) != concept), self.needs, self.every)

    def rows(self) -> list[tuple[np.ndarray, int]]:
        """Without those that always hold where all must, or that never do where one must."""
        if self.every:
            matters = self.weights.clip(max=0).sum(1) < self.needs
        else:
            matters = self.weights.clip(min=0).sum(1) >= self.needs
        return list(zip(self.weights[matters], self.needs[matters].tolist(), strict=True))


def explanation_with(weak: Condition, include: np.ndarray, exclude: np.ndarray) -> list[Condition]:
    """x is a weak explanation that cannot spare any of `include`. So the cheapest such x is minimal."""
    return [weak, fixed(include, exclude), *(~weak.without(j) for j in np.flatnonzero(include).tolist())]


def fixed(on: np.ndarray, off: np.ndarray) -> Condition:
    return Condition((on.astype(np.int64) - off)[None], np.array([on.sum()]), every=True)


def leads(linear: Linear, row: int, leader: int, rounding: np.ndarray | None = None) -> Condition:
    """With exactly x erased, this class is above every other.

    A lead counts as none within the two classes' `rounding`, which the margins already lack.
    """
    own, drops = linear.predictions[row], linear.drops(row)
    rounding = np.zeros(len(drops)) if rounding is None else rounding
    margins = linear.margins[row] + rounding + rounding[own]
    margins[own] = 0
    gains = np.delete(drops[leader] - drops, leader, axis=0)
    deficits = np.delete(margins[leader] - margins + rounding[leader] + rounding, leader)
    reach = np.abs(gains).sum(1)
    deficits = deficits.clip(-reach - 1, reach + 1)  # more would change nothing
    shifts = 58 - np.frexp(reach + np.abs(deficits))[1]
    weights, needs = np.ldexp(gains, shifts[:, None]), np.ldexp(deficits, shifts)
    return Condition(np.rint(weights).astype(np.int64), np.rint(needs).astype(np.int64) + 1, every=True)


def violation(kept: Condition) -> Sequence[Condition]:
    """Over two erasures side by side: the first flips the prediction, and a superset of it does not."""
    n, blank, lost = kept.weights.shape[1], np.zeros_like(kept.weights), ~kept
    identity = np.eye(n, dtype=np.int64)
    return [
        Condition(np.hstack([lost.weights, blank]), lost.needs, lost.every),
        Condition(np.hstack([blank, kept.weights]), kept.needs, kept.every),
        Condition(np.hstack([-identity, identity]), np.zeros(n, np.int64), every=True),
    ]


def whole_costs(costs: np.ndarray) -> tuple[np.ndarray, float]:
    """Costs as multiples of a unit, rounded down at about the twelfth digit of the largest."""
    shift = COST_DIGITS - int(np.frexp(costs.max(initial=0))[1])
    whole = np.ldexp(costs, shift).astype(np.int64)
    common = int(np.gcd.reduce(whole)) or 1
    return whole // common, float(np.ldexp(float(common), -shift))
