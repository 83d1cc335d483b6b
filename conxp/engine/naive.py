"""NaiveEnum: the paper's Algorithm 1, a level at a time, never listing a superset of an earlier answer."""

from collections.abc import Iterator
from math import comb

import numpy as np

from conxp.engine import lockstep, masks
from conxp.engine.checks import Checks
from conxp.engine.lockstep import Task
from conxp.engine.plan import Clock
from conxp.engine.results import Stop
from conxp.engine.small_sets import of_size
from conxp.engine.tested import SearchingChecks
from conxp.engine.xpenum import Map
from conxp.errors import ConxpError


def refuse_if_hopeless(n: int, depth: int, most: float) -> None:
    total = 0
    for size in range(min(depth, n) + 1):
        if total + comb(n, size) > most:
            whole = sum(comb(n, k) for k in range(min(depth, n, 60) + 1))
            count = f"{whole:,}" if whole < 1e18 else f"over 10^{len(str(whole)) - 1}"
            raise ConxpError(
                f"NaiveEnum to depth {depth} over {n} concepts would try {count} sets per image, which is "
                f"too large (the most is {most:,.0f}). Use depth {size - 1} or less, or the method 'xpenum'."
            )
        total += comb(n, size)


def _level(n: int, size: int, smaller: list[int], block: int, clock: Clock) -> Iterator[np.ndarray]:
    """Blocks of all sets of this size, as bool[B, n], but for supersets of the smaller answers."""
    if 0 in smaller:
        return
    singles = sum(members for members in smaller if members.bit_count() == 1)
    longer = [masks.indices(members) for members in smaller if members.bit_count() > 1]
    for sets in of_size(~masks.to_mask(singles, n), size, block):
        fresh = np.ones(len(sets), bool)
        for members in longer:
            fresh &= ~sets.T[members].all(0)
        clock.check()
        yield sets[fresh]


def naive(checks: Checks, clock: Clock, block: int) -> Task[Stop | None]:
    found, n = checks.found, checks.n
    searching = isinstance(checks, SearchingChecks)
    if not (yield from checks.prepare()):
        return None
    sizes = range(min(checks.plan.depth, n) + 1)

    # No smaller set flips, so one that does is a CXp, monotone or not (the paper's Theorem A.1).
    for size in sizes:
        for sets in _level(n, size, list(found.cxps), block, clock):
            for cxp in masks.to_ints(masks.pack(sets[~(yield from lockstep.kept(~sets))])):
                if searching:
                    found.observe(cxp)
                found.add("cxp", cxp, checks.code)

    size = 0
    while size in sizes:
        found.unsettled.clear()
        for sets in _level(n, size, list(found.axps), block, clock):
            for axp in masks.to_ints(masks.pack(sets[(yield from lockstep.kept(sets))])):
                clock.check()
                if not isinstance(checks, SearchingChecks):
                    found.add("axp", axp, checks.code)
                elif (yield from checks.survives(axp)):
                    found.add("axp", axp, checks.cleared[checks.everything ^ axp])
        # A retracted AXp kept its supersets from being tried. No longer set is minimal until they have been.
        size = 0 if found.unsettled else size + 1
    return None if Map(found, checks.plan, clock).get("axp") is None else "depth"
