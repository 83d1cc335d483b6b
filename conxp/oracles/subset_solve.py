"""`M[S, S]⁻¹ v[S]` for a batch of subsets S of one positive definite matrix M.

Subsets are padded to one width with the identity that `padded` holds beside M. LAPACK is slow on tiny
matrices, so on a CPU those go through a Cholesky factorisation that handles one subset in each SIMD lane.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from conxp.engine.compiled.jit import compiled
from conxp.oracles.devices import over_rows

LANES = 32
WIDEST_IN_LANES = 64
CELLS_PER_STEP = 1 << 19


def solve_subsets(padded: Tensor, vectors: Tensor, members: Tensor, width: int) -> Tensor:
    """[B or 1, c, n] and bool[B, n], with at most `width` members in a row, to [B, c, n], zero outside S."""
    if not padded.is_cpu or width > WIDEST_IN_LANES or len(members) < LANES:
        return solve_by_lapack(padded, vectors, members, width)
    solved = vectors.new_zeros(len(members), *vectors.shape[1:])
    matrix, sides, subsets = (tensor.detach().contiguous().numpy() for tensor in (padded, vectors, members))
    step = LANES * -(-CELLS_PER_STEP // (LANES * width * width))
    over_rows(partial(_solve_in_lanes, matrix, sides, subsets, width, solved.numpy()), len(members), step)
    return solved


def solve_by_lapack(padded: Tensor, vectors: Tensor, members: Tensor, width: int) -> Tensor:
    """On any device, without waiting for it."""
    (batch, n), c = members.shape, vectors.shape[1]
    # Members go to the first places of `index`, and all others to a spare one; what is left over is padding.
    index = torch.arange(n, n + width + 1, device=members.device).repeat(batch, 1)
    places = torch.where(members, members.cumsum(1) - 1, width)
    index = index.scatter_(1, places, torch.arange(n, device=members.device).expand(batch, n))[:, :width]

    blocks = padded.take(index[:, :, None] * len(padded) + index[:, None, :])
    columns = index[:, None, :].expand(batch, c, width)
    sides = torch.nn.functional.pad(vectors, (0, width)).expand(batch, c, n + width).gather(2, columns)
    # Not `linalg.solve`: with MKL, its batched LU hangs once anyone has called `torch.set_num_threads`.
    lower = torch.linalg.cholesky_ex(blocks.mT).L
    halfway = torch.linalg.solve_triangular(lower, sides.mT, upper=False)
    solutions = torch.linalg.solve_triangular(lower.mT, halfway, upper=True).mT
    return vectors.new_zeros(batch, c, n + width).scatter_(2, columns, solutions)[..., :n]


@compiled(nogil=True)
def _solve_in_lanes(
    padded: np.ndarray,
    vectors: np.ndarray,
    members: np.ndarray,
    width: int,
    solved: np.ndarray,
    first: int,
    end: int,
) -> None:
    for group in range(first, end, LANES):
        _solve_group(padded, vectors, members, width, solved, group)


@compiled(fastmath=True, error_model="numpy")
def _solve_group(
    padded: np.ndarray, vectors: np.ndarray, members: np.ndarray, width: int, solved: np.ndarray, first: int
) -> None:
    n, c, lanes = members.shape[1], vectors.shape[1], min(LANES, len(members) - first)
    # The vectors are further rows below the matrix, so that factorising it is their forward solve too.
    rows, index = np.zeros((width + c, width, LANES)), np.empty((LANES, width + 1), np.int64)
    for lane in range(LANES):
        size, own = 0, index[lane]
        for j in range(n if lane < lanes else 0):
            own[size] = j
            size += members[first + lane, j]
        for k in range(c):
            for i in range(size):
                rows[width + k, i, lane] = vectors[(first + lane) % len(vectors), k, own[i]]
        for i in range(width):
            if i >= size:
                own[i] = n + i
            for j in range(i + 1):
                rows[i, j, lane] = padded[own[i], own[j]]

    rest, scales = np.empty(LANES), np.empty((width, LANES))
    for j in range(width):
        for i in range(j, width + c):
            for lane in range(LANES):
                rest[lane] = rows[i, j, lane]
            for k in range(j):
                for lane in range(LANES):
                    rest[lane] -= rows[i, k, lane] * rows[j, k, lane]
            if i == j:
                for lane in range(LANES):
                    scales[j, lane] = 1 / np.sqrt(rest[lane])
            for lane in range(LANES):
                rows[i, j, lane] = rest[lane] * scales[j, lane]

    for k in range(c):
        solution = rows[width + k]
        for i in range(width - 1, -1, -1):
            for lane in range(LANES):
                rest[lane] = solution[i, lane] * scales[i, lane]
            for j in range(i):
                for lane in range(LANES):
                    solution[j, lane] -= rest[lane] * rows[i, j, lane]
            for lane in range(lanes):
                if index[lane, i] < n:
                    solved[first + lane, k, index[lane, i]] = rest[lane]
