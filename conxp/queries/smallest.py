"""The explanation of least size or weight."""

from collections.abc import Iterable
from typing import Any

from conxp.deciders import decider_of
from conxp.deciders.cheapest import Best, Wanted
from conxp.engine.oracle import Oracle, family_of
from conxp.engine.plan import QUERY_SECONDS, Clock, Plan
from conxp.engine.results import KINDS, Kind
from conxp.errors import require_choice


def smallest(
    oracle: Oracle,
    kind: Kind = "axp",
    time_limit: float | None = QUERY_SECONDS,
    *,
    weights: Any = None,
    include: Iterable[int] = (),
    exclude: Iterable[int] = (),
    assume_monotone: bool = False,
    seed: int = 0,
) -> Best:
    """The AXp or CXp of least size, or of least total `weights`, one per concept.

    With `include`, it is still a minimal explanation: it needs each of those concepts.
    At the time limit, or on Ctrl-C, it is the best so far, and `.bound` says how far off that can be.
    """
    require_choice("kind", kind, KINDS)
    family = family_of(oracle)
    wanted, plan = (
        Wanted.of(family.n, weights, include, exclude),
        Plan(assume_monotone=assume_monotone, seed=seed),
    )
    return decider_of(family, plan, Clock(time_limit)).smallest(oracle.row, kind, wanted)
