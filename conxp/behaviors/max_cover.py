"""Maximum coverage: choose K rows of a sparse matrix so that the most columns have an entry."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from conxp.engine.plan import Clock


class Cover(NamedTuple):
    chosen: tuple[int, ...]
    covered: int
    bound: int
    """No K rows cover more."""


def greedy_cover(sets: csr_array, most: int) -> list[Cover]:
    """For each K up to `most`, by Appendix F: take the row that adds the most, the first of equals."""
    sets = (sets > 0).astype(np.int32)
    left = np.ones(sets.shape[1], np.int32)
    bounds = np.full(most, np.count_nonzero(sets.sum(0)))
    chosen: list[int] = []
    steps = []
    for _ in range(most):
        gains = np.append(sets @ left, np.zeros(most, np.int32))
        # Gains only shrink, so K rows add no more to any choice than the K largest gains at that choice.
        largest = -np.sort(np.partition(-gains, most - 1)[:most])
        bounds = np.minimum(bounds, np.count_nonzero(left == 0) + largest.cumsum())
        if largest[0]:
            chosen.append(int(gains.argmax()))
            left[_columns(sets, chosen[-1])] = 0
        steps.append((tuple(chosen), int(np.count_nonzero(left == 0))))
    return [Cover(*step, bound) for step, bound in zip(steps, bounds.tolist(), strict=True)]


def exact_cover(sets: csr_array, greedy: Sequence[Cover], seconds: float) -> list[Cover]:
    """The greedy covers, improved and proved by CP-SAT as far as the time allows."""
    clock, rows = Clock(seconds), _undominated(sets)
    sizes = np.diff(sets.indptr)[rows]
    covers: list[Cover] = []
    for k, cover in enumerate(greedy, 1):
        if covers and covers[-1].covered > cover.covered:
            cover = covers[-1]._replace(bound=cover.bound)
        if cover.covered < cover.bound and clock.remaining:
            # A better cover is beyond the best of one row fewer by at most the size of its smallest row.
            useful = rows[sizes > cover.covered - (covers[-1].bound if covers else 0)]
            cover = _solve(sets, useful, k, cover, Clock(clock.remaining / min(3, len(greedy) - k + 1)))
        covers.append(cover)
    return covers


def _columns(sets: csr_array, row: int) -> np.ndarray:
    return sets.indices[sets.indptr[row] : sets.indptr[row + 1]]


def _undominated(sets: csr_array) -> np.ndarray:
    """The rows that lie within no other, and one of each group of equal ones."""
    holders = [0] * sets.shape[1]  # for each column, the kept rows that have it, as bits
    kept: list[int] = []
    for row in np.argsort(-np.diff(sets.indptr), kind="stable").tolist():
        columns, common = _columns(sets, row).tolist(), -1
        for column in columns:
            if not (common := common & holders[column]):
                break
        if not common:
            for column in columns:
                holders[column] |= 1 << len(kept)
            kept.append(row)
    return np.array(kept, int)


def _solve(sets: csr_array, rows: np.ndarray, k: int, known: Cover, clock: Clock) -> Cover:
    from conxp.encodings import cpsat

    (model, x), by_column = cpsat.new_model(len(rows)), sets[rows].T.tocsr()
    reached = [model.new_bool_var("") for _ in range(sets.shape[1])]
    for column, flag in enumerate(reached):
        model.add_bool_or([~flag, *(x[i] for i in _columns(by_column, column).tolist())])
    model.add(cpsat.dot(x, np.ones(len(rows))) <= k)
    taken, bound = cpsat.improve(model, x, sum(reached), known.covered, clock)
    if taken is not None:
        known = Cover(tuple(rows[taken].tolist()), len(np.unique(sets[rows[taken]].indices)), known.bound)
    return known._replace(bound=int(min(known.bound, bound)))
