"""Searching small sets of concepts: all of one size, or a beam of the best. Sets are rows of bool[B, n]."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, combinations, islice

import numpy as np

from conxp.engine import masks
from conxp.engine.plan import Clock

MOST_SETS = 1 << 18
"""The most that `cheapest_by_size` tries."""
Score = Callable[[np.ndarray], np.ndarray]


def of_size(free: np.ndarray, size: int, block: int = 4096) -> Iterator[np.ndarray]:
    """Blocks of all sets of so many of the concepts in bool[n]."""
    chosen = combinations(np.flatnonzero(free).tolist(), size)
    while batch := list(islice(chosen, block)):
        columns = np.fromiter(chain.from_iterable(batch), np.intp).reshape(len(batch), size)
        sets = np.zeros((len(free), len(batch)), bool)
        sets[columns, np.arange(len(batch))[:, None]] = True
        yield sets.T


def beam(
    score: Score, start: np.ndarray, free: np.ndarray, width: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sets and their scores, a size at a time: `start`, then each of the best `width` with a concept more."""
    steps, sets = masks.pack(np.eye(len(free), dtype=bool)[free]), start
    while len(sets):
        yield sets, (scores := score(sets))
        best = masks.pack(sets[np.argsort(-scores, kind="stable")[:width]])[:, None]
        grown = (best | steps)[~(best & steps).any(2)]
        sets = masks.unpack(grown[masks.distinct_in_order(grown)], len(free))


def cheapest_by_size(
    holds: Score,
    start: np.ndarray,
    free: np.ndarray,
    costs: np.ndarray,
    best: np.ndarray | None,
    clock: Clock,
) -> tuple[np.ndarray | None, float]:
    """Improve on `best` by adding to `start` in every way. Also gives the least cost of any set not tried."""
    tried = 0
    for size, floor in enumerate(costs[start].sum() + np.cumsum([0, *np.sort(costs[free])])):
        tried += math.comb(int(free.sum()), size)
        if tried > MOST_SETS or (best is not None and floor >= costs[best].sum()):
            return best, floor
        with clock:
            for added in of_size(free, size):
                good = (sets := np.ascontiguousarray(added | start))[holds(sets)]
                if len(good) and (best is None or (good @ costs).min() < costs[best].sum()):
                    best = good[(good @ costs).argmin()]
        if clock.stopped:
            return best, floor
    return best, math.inf
