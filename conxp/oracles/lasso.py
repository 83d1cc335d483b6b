"""The non-negative lasso, solved exactly by an active set (after Lawson and Hanson, 1974).

It minimises ‖w C − z‖² + λ‖w‖₁ over w ≥ 0. With `gain = C (z − w C) − λ/2`, w is optimal when the gain
is zero wherever w is positive and at most zero elsewhere. Each round admits the concepts that gain most,
then takes Newton steps on the support, dropping any concept whose weight reaches zero on the way.
Pivoting is sequential, so it runs on the CPU, one image per core; the large products run on the device.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from conxp.engine.compiled.jit import compiled
from conxp.errors import ConxpError
from conxp.oracles.devices import over_rows

TOLERANCE = 1e-12  # on the gain, for concepts of unit length
SPANNED = 1e-13  # a concept with this share of its squared length outside the support's span lies in it
ADMITTED = 12  # concepts per round
MAX_ROUNDS = 10_000
CELLS_PER_STEP = 1 << 21
WHOLE_GRAM = 2048  # up to this many concepts, all images share one Gram matrix
CANDIDATES = 256  # past it, each image works on its support and this many other concepts at a time


def nonnegative_lasso(concepts: Tensor, points: Tensor, penalty: float) -> Tensor:
    """The weights [N, n] of `concepts` [n, d] for each of `points` [N, d]."""
    tolerance = TOLERANCE * max(1.0, float(concepts.square().sum(1).max()))
    if len(concepts) > WHOLE_GRAM:
        return torch.cat([_by_working_sets(concepts, part, penalty, tolerance) for part in points.split(8)])
    gains = points @ concepts.T - penalty / 2
    return _solve((concepts @ concepts.T)[None], gains, torch.zeros_like(gains), tolerance)


def _by_working_sets(concepts: Tensor, points: Tensor, penalty: float, tolerance: float) -> Tensor:
    """Solve on a few concepts, look for others that gain, and repeat until there are none."""
    weights = points.new_zeros(len(points), len(concepts))
    rows = torch.arange(len(points), device=points.device)
    while True:
        gains = (points[rows] - weights[rows] @ concepts) @ concepts.T - penalty / 2
        unsolved = gains.amax(1) > 10 * tolerance
        rows, gains = rows[unsolved], gains[unsolved]
        if not len(rows):
            return weights
        support = weights[rows] > 0
        size = min(len(concepts), int(support.sum(1).max()) + CANDIDATES)
        chosen = gains.masked_fill(support, torch.inf).topk(size).indices
        vectors, cells = concepts[chosen], (rows[:, None], chosen)
        first_gains = (vectors @ points[rows, :, None])[..., 0] - penalty / 2
        weights[cells] = _solve(vectors @ vectors.mT, first_gains, weights[cells], tolerance)


def _solve(grams: Tensor, first_gains: Tensor, start: Tensor, tolerance: float) -> Tensor:
    """`grams` holds one matrix for all images, or one for each; `first_gains` are the gains at w = 0."""
    tensors = grams, first_gains, start
    gram_array, gain_array, weights = (t.detach().cpu().contiguous().numpy() for t in tensors)
    work = partial(_solve_rows, gram_array, gain_array, weights, tolerance)
    if not all(over_rows(work, len(weights), max(1, CELLS_PER_STEP // weights.shape[1] ** 2))):
        raise ConxpError(
            "SpLiCE's lasso did not converge. Raise its penalty, or remove near-duplicate concepts."
        )
    return torch.from_numpy(weights).to(start.device)


@compiled(nogil=True)
def _solve_rows(
    grams: np.ndarray, first_gains: np.ndarray, weights: np.ndarray, tolerance: float, first: int, end: int
) -> bool:
    converged = True
    for i in range(first, end):
        converged &= _solve_one(grams[i % len(grams)], first_gains[i], weights[i], tolerance)
    return converged


@compiled(fastmath=True)
def _solve_one(gram: np.ndarray, first_gain: np.ndarray, w: np.ndarray, tolerance: float) -> bool:
    """Improve `w` in place. `factor[:m, :m]` is the upper Cholesky factor of the support's Gram matrix."""
    n = len(w)
    factor, support, m = np.empty((n, n)), np.empty(n, np.int64), 0
    gain, scratch, best = np.empty(n), np.empty(n), np.empty(ADMITTED + 1, np.int64)
    for j in range(n):
        if w[j] > 0:
            _admit(gram, factor, support, m, j, scratch)
            m += 1

    for _ in range(MAX_ROUNDS):
        _copy(gain, first_gain)
        for i in range(m):
            _subtract(gain, w[support[i]], gram[support[i]])
        count, solved = _best_outside(gain, w, tolerance, best)
        if solved:
            return True
        for rank in range(count):
            if _admit(gram, factor, support, m, best[rank], scratch):
                m += 1
            elif rank == 0:
                m += 1
                break  # the next step swaps it for one of the concepts that span it
        m = _descend(factor, support, m, gain, w, scratch)
    return False


@compiled()
def _best_outside(gain: np.ndarray, w: np.ndarray, tolerance: float, best: np.ndarray) -> tuple[int, bool]:
    """Sort the unused concepts that gain most into `best`. Returns their number, and whether w is optimal."""
    count, solved = 0, True
    for j in range(len(w)):
        solved &= (abs(gain[j]) if w[j] > 0 else gain[j]) <= tolerance
        if w[j] == 0 and gain[j] > tolerance:
            place = count
            while place and gain[best[place - 1]] < gain[j]:
                best[place] = best[place - 1]
                place -= 1
            best[place], count = j, min(count + 1, ADMITTED)
    return count, solved


@compiled(fastmath=True)
def _descend(
    factor: np.ndarray, support: np.ndarray, m: int, gain: np.ndarray, w: np.ndarray, step: np.ndarray
) -> int:
    """Move to the optimum over the support, dropping concepts that block the way. Returns its new size."""
    while m:
        for i in range(m):
            step[i] = gain[support[i]]
        _forward(factor, m, step)
        for i in range(m - 1, -1, -1):
            step[i] = (step[i] - _dot(factor[i, i + 1 : m], step[i + 1 : m])) / factor[i, i]

        length, blocking = 1.0, -1
        for i in range(m):
            if step[i] < 0 and w[support[i]] <= -length * step[i]:
                length, blocking = w[support[i]] / -step[i], i
        for i in range(m):
            w[support[i]] = max(w[support[i]] + length * step[i], 0.0)
            gain[support[i]] *= 1 - length
            if blocking < 0 and w[support[i]] == 0:
                blocking = i
        if blocking < 0:
            break
        w[support[blocking]] = 0
        _drop(factor, support, m, blocking)
        m -= 1
    return m


@compiled(fastmath=True)
def _admit(
    gram: np.ndarray, factor: np.ndarray, support: np.ndarray, m: int, j: int, column: np.ndarray
) -> bool:
    """Write concept j into place m of the factor, and say whether it lies outside the others' span."""
    for i in range(m):
        column[i] = gram[j, support[i]]
    _forward(factor, m, column)
    for i in range(m):
        factor[i, m] = column[i]
    rest, floor = gram[j, j] - _dot(column[:m], column[:m]), SPANNED * gram[j, j]
    factor[m, m], support[m] = np.sqrt(max(rest, floor)), j
    return rest > floor


@compiled(fastmath=True)
def _drop(factor: np.ndarray, support: np.ndarray, m: int, place: int) -> None:
    """Delete a column of the factor, and rotate pairs of rows until it is triangular again."""
    for i in range(m):
        first = max(place, i - 1)
        _copy(factor[i, first : m - 1], factor[i, first + 1 : m])
    for i in range(place, m - 1):
        support[i] = support[i + 1]
        upper, lower = factor[i, i : m - 1], factor[i + 1, i : m - 1]
        radius = np.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cos, sin = upper[0] / radius, lower[0] / radius
        for k in range(len(upper)):
            upper[k], lower[k] = cos * upper[k] + sin * lower[k], cos * lower[k] - sin * upper[k]


@compiled(fastmath=True)
def _forward(factor: np.ndarray, m: int, values: np.ndarray) -> None:
    for i in range(m):
        values[i] /= factor[i, i]
        _subtract(values[i + 1 : m], values[i], factor[i, i + 1 : m])


# Plain loops, which vectorise; Numba's array expressions would allocate.
@compiled(fastmath=True, inline="always")
def _copy(into: np.ndarray, values: np.ndarray) -> None:
    for k in range(len(into)):
        into[k] = values[k]


@compiled(fastmath=True, inline="always")
def _subtract(into: np.ndarray, scale: float, values: np.ndarray) -> None:
    for k in range(len(into)):
        into[k] -= scale * values[k]


@compiled(fastmath=True, inline="always")
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total
