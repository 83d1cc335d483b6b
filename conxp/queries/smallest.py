"""The explanation of least size or weight."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from conxp.deciders.dispatch import closed_form_of, decider_of, general_engine
from conxp.encodings.inequalities import Condition, explanation_with, weak_explanation
from conxp.engine import lockstep, masks
from conxp.engine.checks import Checks
from conxp.engine.findings import Findings
from conxp.engine.lockstep import Meter, Task
from conxp.engine.oracle import Oracle, Oracles
from conxp.engine.plan import MAX_TABLE, Clock, Plan
from conxp.engine.results import GUARANTEES, KINDS, OTHER, TESTED, Kind
from conxp.engine.small_sets import cheapest_by_size
from conxp.engine.table import Table
from conxp.engine.tested import MOST_TRIED
from conxp.engine.xpenum import Map
from conxp.errors import require_choice
from conxp.queries.arguments import as_constraints, as_costs, family_of
from conxp.queries.best import Best

if TYPE_CHECKING:
    from conxp.deciders.closed_form.family import ClosedForm

MOST_THOROUGH = 24
"""Up to this many concepts, 16 erasable ones have all their subsets tried: that proves most explanations."""


@dataclass(frozen=True, eq=False)
class Wanted:
    kind: Kind
    include: np.ndarray
    exclude: np.ndarray
    costs: np.ndarray

    def cheapest(self, sets: np.ndarray) -> np.ndarray | None:
        sets = sets[sets[:, self.include].all(1) & ~sets[:, self.exclude].any(1)]
        return sets[(sets @ self.costs).argmin()] if len(sets) else None


def smallest(
    oracle: Oracle,
    kind: Kind = "axp",
    time_limit: float | None = None,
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
    family, clock = family_of(oracle), Clock(time_limit)
    wanted = Wanted(kind, *as_constraints(include, exclude, family.n), as_costs(weights, family.n))
    plan = Plan(strategy="minimum", weights=wanted.costs, assume_monotone=assume_monotone, seed=seed)
    decider = decider_of(family, plan)
    if not assume_monotone and (closed_form := closed_form_of(decider)) is not None:
        return _by_closed_form(closed_form, oracle.row, wanted, time_limit)
    if isinstance(decider, Table):
        with clock:
            decider.fill(np.array([oracle.row]), Meter(decider.source, clock))
            listed = decider.result(oracle.row, Plan(limit=None)).of(kind).masks()
            return Best.of(kind, wanted.cheapest(listed), wanted.costs, math.inf)
        return Best.of(kind, None, wanted.costs, 0)
    if kind == "axp" or decider.is_monotone or assume_monotone or wanted.include.any():
        return _by_hitting_sets(decider, oracle.row, wanted, plan, clock)
    first_turn = Clock(None if time_limit is None else time_limit / 2)
    short = _cxp_by_size(Meter(decider, first_turn), oracle.row, wanted)
    if short.status in ("optimal", "none") or first_turn.stopped == "interrupt":
        return short
    searched = _by_hitting_sets(decider, oracle.row, wanted, plan, clock, short.bound)
    best = min(short, searched, key=lambda answer: answer.cost)
    return replace(best, bound=min(best.cost, searched.bound))


def _by_closed_form(closed_form: ClosedForm, row: int, wanted: Wanted, time_limit: float | None) -> Best:
    kind, costs = wanted.kind, wanted.costs
    weak = weak_explanation(closed_form, row, kind)
    if not weak.holds(~wanted.exclude):
        return Best.of(kind, None, costs, math.inf)
    best = wanted.cheapest(_greedy(weak, wanted))
    # For one rival, no set reaches the margin with fewer concepts than the heaviest ones do.
    if kind == "cxp" and not wanted.include.any() and len(set(costs[~wanted.exclude])) <= 1:
        return Best.of(kind, best, costs, math.inf)
    if time_limit == 0:
        return Best.of(kind, best, costs, 0)
    from conxp.encodings import cpsat

    bound, clock = 0.0, Clock(time_limit)  # started here, as loading the libraries is no part of the search
    with clock:
        optimum = cpsat.minimize(explanation_with(weak, wanted.include, wanted.exclude), costs, clock)
        bound = math.inf if optimum.finished else optimum.bound
        if optimum.x is not None and (best is None or costs[optimum.x].sum() < costs[best].sum()):
            best = pruned(weak, optimum.x, costs)
    return Best.of(kind, best, costs, bound)


def _greedy(weak: Condition, wanted: Wanted) -> np.ndarray:
    """Explanations from taking the most weight for the cost: one AXp, or a CXp for each rival."""
    found = []
    for rivals in [slice(None)] if weak.every else np.arange(len(weak.needs))[:, None]:
        members, weights = wanted.include.copy(), weak.weights[rivals] * ~wanted.exclude
        if (weights.sum(1) < weak.needs[rivals]).any():
            continue
        while len(short := np.flatnonzero((lack := weak.needs[rivals] - weights @ members) > 0)):
            gains = np.minimum(weights[short], lack[short, None])
            if weak.every:
                gains = gains / lack[short, None]
            members[(gains.sum(0) * ~members / wanted.costs).argmax()] = True
        found.append(members)
    found.sort(key=lambda members: wanted.costs[members].sum())
    last = np.where(wanted.include, 0, wanted.costs)
    return np.array([pruned(weak, members, last) for members in found[:4]])


def pruned(weak: Condition, members: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """A minimal subset that still meets the condition, dropping the dearest first."""
    members, slack = members.copy(), weak.weights @ members - weak.needs
    chosen = np.flatnonzero(members)
    for concept in chosen[np.argsort(-costs[chosen], kind="stable")]:
        met = slack >= weak.weights[:, concept]
        if met.all() if weak.every else met.any():
            members[concept], slack = False, slack - weak.weights[:, concept]
    return members


class _Seeds(Map):
    """Only the seeds that hold the included concepts, and none of the excluded."""

    def __init__(self, found: Findings, plan: Plan, clock: Clock, wanted: Wanted) -> None:
        self.wanted = wanted
        super().__init__(found, plan, clock)

    def rebuild(self) -> None:
        super().rebuild()
        kind = self.wanted.kind
        for clause, concepts in (OTHER[kind], self.wanted.include), (kind, self.wanted.exclude):
            for concept in np.flatnonzero(concepts).tolist():
                self.seeds.add(clause, 1 << concept)


def _by_hitting_sets(
    oracles: Oracles, row: int, wanted: Wanted, plan: Plan, clock: Clock, bound: float = 0
) -> Best:
    """Implicit hitting sets (Ignatiev et al., 2015): an explanation meets every one of the other kind.

    So the cheapest set that meets those found so far is a lower bound, and if it explains, it is the answer.
    """
    n, kind, costs = oracles.n, wanted.kind, wanted.costs
    found, meter = Findings(n), Meter(oracles, clock)

    def best_so_far() -> np.ndarray | None:
        return wanted.cheapest(masks.unpack(masks.from_ints(found.of(kind), n), n))

    def search(checks: Checks) -> Task[None]:
        nonlocal bound
        if not (yield from checks.prepare()):
            bound = math.inf
            return
        allowed = masks.to_int(~wanted.exclude)
        yield from _explore(checks, allowed if kind == "axp" else checks.everything ^ allowed)
        seeds = _Seeds(found, plan, clock, wanted)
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

    with clock:
        checks = general_engine(oracles, plan, clock).checks(
            row, found, MAX_TABLE if n <= MOST_THOROUGH else MOST_TRIED
        )
        lockstep.run(meter, [(row, search(checks))], 1)
    best = best_so_far()
    guarantee = "proved" if best is None else GUARANTEES[found.of(kind)[masks.to_int(best)]]
    return Best.of(kind, best, costs, bound, guarantee)


def _cxp_by_size(meter: Meter, row: int, wanted: Wanted) -> Best:
    """Where AXps can only be tested, trying all cheaper sets is the one way to prove a CXp the cheapest."""

    def flips(sets: np.ndarray) -> np.ndarray:
        return ~meter.kept(row, ~sets)

    best, floor = cheapest_by_size(flips, wanted.include, ~wanted.exclude, wanted.costs, None, meter.clock)
    return Best.of("cxp", best, wanted.costs, floor)  # minimal, as all its subsets came before it


def _explore(checks: Checks, kept: int) -> Task[None]:
    """Find an explanation that rules this seed out."""
    if (flip := (yield from checks.flip_within(checks.everything ^ kept))) is None:
        yield from checks.add_axp(kept)
    else:
        yield from checks.add_cxp(flip)
