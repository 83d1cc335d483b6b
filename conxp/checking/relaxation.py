"""The paper's Algorithm 3: add random concepts to an explanation, and see if its single check still holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from conxp.deciders import decider_of
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Plan
from conxp.engine.results import Kind

EXPLANATIONS, IMAGES, STEPS = 50, 5, 10
"""The paper's N, L and m."""
IMAGES_AT_ONCE = 16


@dataclass(frozen=True)
class Rate:
    """O_A or O_C, as a share, with its 95% confidence interval."""

    value: float
    low: float
    high: float
    explanations: int
    checks: int


def relaxation_rate(
    oracles: Oracles, kind: Kind, sets: np.ndarray, assume_monotone: bool = False, seed: int = 0
) -> Rate | None:
    """For explanations bool[N, n], each tried on L images that it explains. None if none has that many.

    The checks along one chain depend on each other, so the interval (Wilson's) counts each chain once.
    """
    rng, wanted = np.random.default_rng(seed), min(IMAGES, len(oracles))
    sets = sets[~sets.all(1)]
    chains, rows, used = [], [], 0
    for members, explained in zip(
        sets, _images(oracles, kind, sets, wanted, assume_monotone, rng), strict=True
    ):
        if len(explained) < wanted:
            continue
        used += 1
        for row in explained[:wanted]:
            added = rng.permutation(np.flatnonzero(~members))[:STEPS]
            chain = np.tile(members, (len(added), 1))
            chain[:, added] = np.tri(len(added), dtype=bool)
            chains.append(chain)
            rows += [row] * len(chain)
    if not chains:
        return None
    relaxed = np.concatenate(chains)
    held = oracles.kept(np.array(rows), relaxed) if kind == "axp" else ~oracles.kept(np.array(rows), ~relaxed)
    value, spread = float(held.mean()), 1.96**2 / len(chains)
    radius = np.sqrt(spread * value * (1 - value) + spread**2 / 4)
    low, high = np.clip((value + spread / 2 + np.array([-radius, radius])) / (1 + spread), 0, 1).tolist()
    return Rate(value, min(low, value), max(high, value), used, len(held))


def _images(
    oracles: Oracles,
    kind: Kind,
    sets: np.ndarray,
    wanted: int,
    assume_monotone: bool,
    rng: np.random.Generator,
) -> Iterator[list[int]]:
    """For each set, images that it explains, in a random order of its own.

    With one order for all, the sets would share a few images, and the interval would be far too narrow.
    """
    if not len(sets):
        return
    everyone, decider = np.arange(len(oracles)), decider_of(oracles, Plan(assume_monotone=assume_monotone))
    if not assume_monotone:
        yield from (
            rng.permutation(np.flatnonzero(of)).tolist() for of in decider.judge(everyone, kind, sets).T
        )
        return
    weak = oracles.kept_grid(everyone, sets) if kind == "axp" else ~oracles.kept_grid(everyone, ~sets)
    for members, passed in zip(sets, weak.T, strict=True):
        order, size = rng.permutation(np.flatnonzero(passed)), IMAGES_AT_ONCE
        found: list[int] = []
        while len(order) and len(found) < wanted:
            rows, order, size = order[:size], order[size:], 2 * size
            found += rows[decider.judge(rows, kind, members[None])[:, 0] > 0].tolist()
        yield found
