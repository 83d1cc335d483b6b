"""The cheapest explanation, and a CXp with a given concept: greedily if that settles it, or by CP-SAT."""

import math

import numpy as np

from conxp.deciders.cheapest import Best, Wanted
from conxp.encodings.inequalities import Condition, explanation_with
from conxp.engine.oracle import concepts_of
from conxp.engine.plan import Clock
from conxp.engine.results import Kind

FILLS = (32, 256, 2048)
FILL_CELLS = 1 << 22


def smallest(weak: Condition, kind: Kind, wanted: Wanted, clock: Clock) -> Best:
    costs = wanted.costs
    if not weak.holds(~wanted.exclude):
        return Best.of(kind, None, costs, math.inf)
    best = wanted.cheapest(_greedy(weak, wanted))
    # For one rival, no set reaches the margin with fewer concepts than the heaviest ones do.
    if kind == "cxp" and not wanted.include.any() and len(set(costs[~wanted.exclude])) <= 1:
        return Best.of(kind, best, costs, math.inf)
    if not clock.remaining:
        return Best.of(kind, best, costs, 0)
    with clock.paused():
        from conxp.encodings import cpsat
    bound = 0.0
    with clock:
        optimum = cpsat.minimize(explanation_with(weak, wanted.include, wanted.exclude), costs, clock)
        bound = math.inf if optimum.finished else optimum.bound
        if optimum.x is not None and (best is None or costs[optimum.x].sum() < costs[best].sum()):
            best = _pruned(weak, optimum.x, costs)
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
    return np.array([_pruned(weak, members, last) for members in found[:4]])


def _pruned(weak: Condition, members: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """A minimal subset that still meets the condition, dropping the dearest first."""
    members, slack = members.copy(), weak.weights @ members - weak.needs
    chosen = np.flatnonzero(members)
    for concept in chosen[np.argsort(-costs[chosen], kind="stable")]:
        met = slack >= weak.weights[:, concept]
        if met.all() if weak.every else met.any():
            members[concept], slack = False, slack - weak.weights[:, concept]
    return members


def cxp_with(weak: Condition, concept: int, clock: Clock) -> tuple[tuple[int, ...] | None, bool]:
    if not weak.weights[:, concept].any():
        return None, True
    if (members := _tipped_by(weak, concept, clock)) is None:
        from conxp.encodings import cpsat

        # One rival at a time leaves no disjunction, so the linear relaxation often settles it.
        for rival in np.flatnonzero(weak.weights[:, concept])[:, None]:
            reached = Condition(weak.weights[rival], weak.needs[rival], every=True)
            optimum = cpsat.minimize([reached, ~weak.without(concept)], None, clock)
            if (members := optimum.x) is not None or not optimum.finished:
                break
        if members is None:
            return None, optimum.finished
    return concepts_of(_pruned(weak, members, np.ones(len(members)))), True


def _tipped_by(weak: Condition, concept: int, clock: Clock) -> np.ndarray | None:
    """A set that flips only with the concept: fill up to just short of the margins, and add it.

    For a light concept that is a subset-sum problem, which many noisy greedy fills solve sooner than CP-SAT.
    """
    weights, rng = weak.weights.T.copy(), np.random.default_rng(0)
    tips, rivals = weights[concept].copy(), np.flatnonzero(weights[concept])
    weights[concept] = 0
    most = max(1, FILL_CELLS // weights.size)
    for fills in FILLS:
        if not clock.remaining:
            break
        fills = min(fills, most)
        keys = weights.T[rng.choice(rivals, fills)] * rng.lognormal(
            0, rng.uniform(0, 2, (fills, 1)), (fills, len(weights))
        )
        room, members = np.tile(weak.needs, (fills, 1)), np.zeros(keys.shape, bool)
        for others in np.argsort(-keys).T:
            left = room - weights[others]
            members[np.arange(fills), others] = fits = (left > 0).all(1)
            room[fits] = left[fits]
        if (tipped := (room > 0).all(1) & (room <= tips).any(1)).any():
            return members[tipped.argmax()]  # the concept weighed nothing here, so it is among them
    return None
