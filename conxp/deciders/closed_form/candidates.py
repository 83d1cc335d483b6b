"""Check given sets against one image, for saturation and coverage."""

from typing import NamedTuple

import numpy as np

from conxp.deciders.closed_form.harm import Harm, harm_of, prune_cover
from conxp.engine import masks
from conxp.engine.compiled.rows import (
    admit,
    copy_row,
    halted,
    kernel,
    leaf,
    new_index,
    toggle,
    write_sorted,
)
from conxp.engine.oracle import Linear
from conxp.engine.plan import Clock


class Candidates(NamedTuple):
    """Sets of one kind, both as bits and as the sparse rows `members[starts[i] : starts[i + 1]]`."""

    are_axps: bool
    bits: np.ndarray
    starts: np.ndarray
    members: np.ndarray


def candidates_of(are_axps: bool, bits: np.ndarray, n: int, clock: Clock) -> Candidates:
    starts = np.concatenate([[0], masks.sizes(bits).cumsum()])
    members = []
    for block in np.array_split(bits, len(bits) * n // (1 << 24) + 1):
        clock.check()
        members.append((np.flatnonzero(masks.unpack(block, n)) % max(n, 1)).astype(np.uint16))
    return Candidates(are_axps, np.array(bits), starts, np.concatenate(members))


@leaf
def _shrink(
    harm: Harm,
    candidates: Candidates,
    index: int,
    slack: np.ndarray,
    reached: np.ndarray,
    witness: np.ndarray,
    rows: np.ndarray,
    row: int,
) -> int:
    """Write a candidate, shrunk, to `rows[row]`. Returns how many members went, or -1 if it does not hold."""
    weights, members = (
        harm.weights,
        candidates.members[candidates.starts[index] : candidates.starts[index + 1]],
    )
    rivals, count = len(slack), 0
    for turn in range(rivals):
        # An AXp candidate usually fails on the rival that the last one failed on.
        rival = (turn + reached[rivals]) % rivals if candidates.are_axps else turn
        total = 0
        for position in range(len(members)):
            total += weights[rival, members[position]]
        if candidates.are_axps:
            slack[rival] = total - harm.needs[rival]
            if slack[rival] < 0:
                reached[rivals] = rival
                return -1
        else:
            slack[count], reached[count] = total - harm.margins[rival], rival
            count += total >= harm.margins[rival]
    copy_row(candidates.bits, index, rows, row)
    if candidates.are_axps:
        if rivals:
            return prune_cover(weights, slack, witness, members, len(members), rows, row)
        for position in range(len(members)):
            toggle(rows, row, members[position])
        return len(members)
    if count == 0:
        return -1
    dropped = 0
    for position in range(len(members) - 1, -1, -1):
        concept, spare = members[position], False
        for turn in range(count):
            spare |= weights[reached[turn], concept] <= slack[turn]
        if spare:
            toggle(rows, row, concept)
            dropped += 1
            for turn in range(count):
                slack[turn] -= weights[reached[turn], concept]
    return dropped


@kernel
def _workspace(harm: Harm) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rivals, n = harm.weights.shape
    return np.empty(rivals, np.int64), np.zeros(rivals + 1, np.int64), np.zeros(n, np.int32)


@kernel
def saturate_image(
    linear: Linear, row: int, known: np.ndarray, candidates: Candidates, stop: np.ndarray
) -> np.ndarray:
    """The known explanations and those that the candidates shrink to, in order."""
    harm = harm_of(linear, row)
    slack, reached, witness = _workspace(harm)
    found = np.empty((len(known) + len(candidates.bits), known.shape[1]), np.uint64)
    index, count = new_index(len(found)), 0
    for old in range(len(known)):
        copy_row(known, old, found, count)
        count = admit(found, count, index)
    for candidate in range(len(candidates.bits)):
        if halted(stop):
            break
        if _shrink(harm, candidates, candidate, slack, reached, witness, found, count) >= 0:
            count = admit(found, count, index)
    out = np.empty((count, known.shape[1]), np.uint64)
    write_sorted(found, count, out, np.int64(0), np.zeros(1, np.uint8))
    return out


@kernel
def mark_minimal(linear: Linear, rows: np.ndarray, candidates: Candidates, out: np.ndarray) -> None:
    """Set `out[i, c]` where candidate c is a minimal explanation of image `rows[i]`."""
    scratch = np.empty((1, candidates.bits.shape[1]), np.uint64)
    for image in range(len(rows)):
        harm = harm_of(linear, rows[image])
        slack, reached, witness = _workspace(harm)
        for index in range(len(candidates.bits)):
            out[image, index] = (
                _shrink(harm, candidates, index, slack, reached, witness, scratch, np.int64(0)) == 0
            )
