"""One image's margins and harms, as integers.

Each rival's row is scaled by a power of two and rounded at about float64's last digit. From there on, sums
are exact in any order, so every kernel decides the same monotone question and duality holds to the letter.
"""

import math
from typing import NamedTuple

import numpy as np

from conxp.engine.compiled.rows import kernel, leaf, toggle
from conxp.engine.oracle import Linear


class Harm(NamedTuple):
    """Only the rivals that some erasure lets tie or win."""

    weights: np.ndarray
    """int64[rivals, n], each at most its margin: more would change nothing."""
    margins: np.ndarray
    needs: np.ndarray
    """The least total weight that a sufficient set keeps."""
    classes: np.ndarray
    units: np.ndarray
    """What a weight of 1 is worth in logits, relative to the other rivals."""


class Ranking(NamedTuple):
    alone: np.ndarray
    """bool[n]: the concept is a CXp by itself, and so is in every AXp."""
    order: np.ndarray
    """[rivals, n]: the other harmful concepts, heaviest first."""
    lengths: np.ndarray


@kernel
def harm_of(linear: Linear, row: int) -> Harm:
    """An image that is already changed gets one rival, with a margin of zero."""
    effects, amounts, own = linear.effects, linear.amounts[row], linear.predictions[row]
    n, live, present = len(amounts), 0, np.flatnonzero(amounts)
    sparse = 4 * len(present) < n
    classes = np.empty(len(effects), np.int64)
    weights = np.empty((len(effects), n), np.int64)
    margins, needs = np.empty(len(effects), np.int64), np.empty(len(effects), np.int64)
    units, largest = np.ones(len(effects)), 1e-300
    digits = 62 - math.frexp(n + 1.0)[1]  # so that no sum overflows
    for rival in range(len(effects)):
        margin = linear.margins[row, rival]
        if margin <= 0:
            weights[0], margins[0], needs[0], classes[0], live = 0, 0, 1, rival, 1
            break
        scale = math.ldexp(1.0, min(digits - math.frexp(margin)[1], 1000))
        total = 0
        if sparse:  # most rivals are out of reach, which a few concepts show without a whole row
            reach = 0.0
            for j in present:
                reach += max((effects[own, j] - effects[rival, j]) * amounts[j], 0.0)
            if reach < 0.999 * margin:
                continue
        for concept in range(n):
            drop = (effects[own, concept] - effects[rival, concept]) * amounts[concept]
            weights[live, concept] = np.int64(np.rint(min(max(drop, 0.0), margin) * scale))
            total += weights[live, concept]
        margins[live] = np.int64(np.rint(margin * scale))
        if total >= margins[live]:
            classes[live], needs[live] = rival, total - margins[live] + 1
            units[live], largest = 1 / scale, max(largest, 1 / scale)
            live += 1
    for rival in range(live):
        units[rival] = max(units[rival] / largest, 1e-20)
    return Harm(weights[:live], margins[:live], needs[:live], classes[:live], units[:live])


@kernel
def rank(harm: Harm) -> Ranking:
    weights = harm.weights
    rivals, n = weights.shape
    alone = np.zeros(n, np.bool_)
    for rival in range(rivals):
        for concept in range(n):
            alone[concept] |= weights[rival, concept] >= harm.margins[rival]
    order, lengths = np.empty((rivals, n + 1), np.int32), np.empty(rivals, np.int64)
    harmful, keys = np.empty(n + 1, np.int32), np.empty(n + 1, np.int64)
    for rival in range(rivals):
        length = 0
        for concept in range(n):
            harmful[length], keys[length] = concept, weights[rival, concept]
            length += weights[rival, concept] > 0 and not alone[concept]
        # Counting each key's place is quadratic, but it has no branches and runs in vector registers.
        for item in range(length):
            place, key = 0, keys[item]
            for other in range(length):
                place += keys[other] + (other < item) > key
            order[rival, place] = harmful[item]
        lengths[rival] = length
    return Ranking(alone, order, lengths)


@leaf
def is_needed(weights: np.ndarray, slack: np.ndarray, witness: np.ndarray, concept: int) -> bool:
    """Whether dropping this member leaves some rival short. `witness` recalls the rival that last said so."""
    if weights[witness[concept], concept] > slack[witness[concept]]:
        return True
    for rival in range(len(slack)):
        if weights[rival, concept] > slack[rival]:
            witness[concept] = rival
            return True
    return False


@leaf
def prune_cover(
    weights: np.ndarray,
    slack: np.ndarray,
    witness: np.ndarray,
    members: np.ndarray,
    size: int,
    rows: np.ndarray,
    row: int,
) -> int:
    """Shrink the sufficient set in `rows[row]` to an AXp, last member first. Returns how many it dropped."""
    dropped = 0
    for position in range(size - 1, -1, -1):
        concept = members[position]
        if not is_needed(weights, slack, witness, concept):
            toggle(rows, row, concept)
            dropped += 1
            for rival in range(len(slack)):
                slack[rival] -= weights[rival, concept]
    return dropped


@kernel
def relative_margins(linear: Linear, rows: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least share of a margin left by the worst erasure outside each mask, and over which class."""
    left, classes = np.ones(len(rows)), np.full(len(rows), -1)
    start = 0
    while start < len(rows):
        harm, end = harm_of(linear, rows[start]), start
        while end < len(rows) and rows[end] == rows[start]:
            for rival in range(len(harm.margins)):
                margin = harm.margins[rival]
                for concept in range(masks.shape[1]):
                    margin -= harm.weights[rival, concept] * (not masks[end, concept])
                share = margin / max(harm.margins[rival], 1)
                if share < left[end]:
                    left[end], classes[end] = share, harm.classes[rival]
            end += 1
        start = end
    return left, classes
