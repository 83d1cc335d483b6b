"""The cheapest explanation of any oracle, by implicit hitting sets (Ignatiev et al., 2015)."""

import math

import numpy as np

from conxp.deciders.cheapest import Best, Wanted
from conxp.engine import lockstep, masks
from conxp.engine.checks import Checks
from conxp.engine.lockstep import Meter, Task
from conxp.engine.plan import Plan
from conxp.engine.results import GUARANTEES, OTHER, TESTED, Kind
from conxp.engine.xpenum import Map


def by_hitting_sets(
    checks: Checks, meter: Meter, row: int, kind: Kind, wanted: Wanted, bound: float = 0
) -> Best:
    """An explanation meets every one of the other kind.

    So the cheapest set that meets those found so far is a lower bound, and if it explains, it is the answer.
    """
    found, n, costs = checks.found, checks.n, wanted.costs
    sides = (OTHER[kind], wanted.include), (kind, wanted.exclude)
    fixed = [
        (side, 1 << concept) for side, concepts in sides for concept in np.flatnonzero(concepts).tolist()
    ]

    def best_so_far() -> np.ndarray | None:
        return wanted.cheapest(masks.to_masks(found.of(kind), n))

    def search() -> Task[None]:
        nonlocal bound
        if not (yield from checks.prepare()):
            bound = math.inf
            return
        allowed = masks.to_int(~wanted.exclude)
        yield from _explore(checks, allowed if kind == "axp" else checks.everything ^ allowed)
        seeds = Map(found, Plan(weights=costs), meter.clock, fixed)
        while True:
            yield from checks.settle()
            seed, best = seeds.get(kind), best_so_far()
            members = seed if seed is None or kind == "axp" else checks.everything ^ seed
            floor = math.inf if members is None else costs[masks.to_mask(members, n)].sum()
            # Every flip is real, but a `tested` AXp may be false: what it rules out is not proved.
            if TESTED not in found.axps.values() or (kind == "axp" and not wanted.include.any()):
                bound = max(bound, min(floor, math.inf if best is None else costs[best].sum()))
            if seed is None or (best is not None and costs[best].sum() <= max(floor, bound)):
                return
            yield from _explore(checks, seed)

    with meter.clock:
        lockstep.run(meter, [(row, search())], 1)
    best = best_so_far()
    guarantee = "proved" if best is None else GUARANTEES[found.of(kind)[masks.to_int(best)]]
    return Best.of(kind, best, costs, bound, guarantee)


def _explore(checks: Checks, kept: int) -> Task[None]:
    """Find an explanation that rules this seed out."""
    if (flip := (yield from checks.flip_within(checks.everything ^ kept))) is None:
        yield from checks.add_axp(kept)
    else:
        yield from checks.add_cxp(flip)
