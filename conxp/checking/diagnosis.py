"""What is wrong with one claimed explanation, and what to believe instead."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from conxp.deciders import refute
from conxp.deciders.cheapest import Best
from conxp.engine.oracle import Oracle, as_members, concepts_of, family_of
from conxp.engine.results import KINDS, Guarantee, Kind
from conxp.errors import require_choice
from conxp.queries.probable import Precision, precision
from conxp.queries.smallest import smallest

Fault = Literal["insufficient", "no-flip", "not-minimal"]


@dataclass(frozen=True, eq=False)
class Diagnosis:
    kind: Kind
    concepts: tuple[int, ...]
    fault: Fault | None
    """None if none was found, which is a proof only where `nearest` is this very set, and proved."""
    counterexample: np.ndarray | None
    """A mask, True = kept, that flips: it erases outside a claimed AXp, or only part of a claimed CXp."""
    least: bool
    """Proved: no counterexample erases fewer concepts."""
    precision: Precision | None
    """For an AXp."""
    nearest: Best
    """The true explanation that needs the fewest concepts added, and of those the shortest."""

    @property
    def guarantee(self) -> Guarantee | None:
        """How sure it is that the claim meets its definition. None if it does not, or if time ran out."""
        return self.nearest.guarantee if self.nearest.concepts == self.concepts and not self.fault else None


def diagnose(
    oracle: Oracle,
    kind: Kind,
    concepts: Iterable[int],
    time_limit: float | None = None,
    *,
    samples: int = 2048,
    known: np.ndarray | None = None,
) -> Diagnosis:
    """`time_limit` is for each of the two searches: the least counterexample, and the nearest explanation.

    `known` is a counterexample to fall back on, from `Audit.counterexamples`.
    """
    require_choice("kind", kind, KINDS)
    members = as_members(concepts, family_of(oracle).n)
    claimed, erasable = concepts_of(members), ~members if kind == "axp" else members
    flip = smallest(oracle, "cxp", time_limit, exclude=concepts_of(~erasable))
    mask = None if flip.concepts is None else ~as_members(flip.concepts, oracle.n)
    if mask is None and flip.status != "none":
        mask = refute(oracle, concepts_of(~erasable)) if known is None else known
    if kind == "cxp" and flip:
        nearest = flip
    else:
        only_these = concepts_of(~members) if kind == "axp" and mask is None else ()
        weights = np.where(members, 1, len(claimed) + 1)
        nearest = smallest(oracle, kind, time_limit, weights=weights, exclude=only_these)
    fault: Fault | None = None
    if kind == "axp" and mask is not None:
        fault = "insufficient"
    elif kind == "axp":
        fault = (
            "not-minimal"
            if nearest and nearest.concepts != claimed and nearest.guarantee != "tested"
            else None
        )
    elif mask is not None and (~mask).sum() < len(claimed):
        fault = "not-minimal"
    else:
        fault, mask = "no-flip" if oracle(~members[None])[0] else None, None
    measured = precision(oracle, claimed, samples=samples) if kind == "axp" else None
    return Diagnosis(kind, claimed, fault, mask, mask is not None and flip.optimal, measured, nearest)
