"""Short AXps without a search: greedy covers, and what swapping one member of a known AXp gives."""

import numpy as np

from conxp.deciders.closed_form.harm import Harm, Ranking, prune_cover
from conxp.engine.compiled.rows import admit, copy_row, halted, has, kernel, leaf, toggle


@leaf
def _shift(weights: np.ndarray, slack: np.ndarray, concept: int, sign: int) -> int:
    """Add or remove a member. Returns the rival with the least slack."""
    tightest = 0
    for rival in range(len(slack)):
        slack[rival] += sign * weights[rival, concept]
        tightest = rival if slack[rival] < slack[tightest] else tightest
    return tightest


@kernel
def add_greedy_covers(harm: Harm, out: np.ndarray, count: int, index: np.ndarray) -> int:
    """Keep the concept that covers most of what is lacking: in logits, and then as a share of each lack."""
    weights = harm.weights
    rivals, n = weights.shape
    members, witness, slack = np.empty(n, np.int64), np.zeros(n, np.int32), np.empty(rivals, np.int64)
    open_weights, scores = np.empty((rivals, n), np.float32), np.empty(n, np.float32)
    # Non-negative floats order as their bits do, and an integer maximum vectorises.
    score_bits = scores.view(np.int32)
    covers, sizes = np.zeros((2, out.shape[1]), np.uint64), np.zeros(2, np.int64)
    for relative in range(2):
        for rival in range(rivals):
            slack[rival] = -harm.needs[rival]
            for concept in range(n):
                open_weights[rival, concept] = weights[rival, concept]
        size, tightest = 0, 0
        while slack[tightest] < 0:
            for concept in range(n):
                scores[concept] = 0
            for rival in range(rivals):
                if slack[rival] < 0:
                    lack = np.float32(-slack[rival])
                    unit = np.float32(1) / lack if relative else np.float32(harm.units[rival])
                    for concept in range(n):
                        scores[concept] += min(open_weights[rival, concept], lack) * unit
            top, best = np.int32(0), 0
            for concept in range(n):
                top = max(top, score_bits[concept])
            while score_bits[best] != top:
                best += 1
            for rival in range(rivals):
                open_weights[rival, best] = 0
            toggle(covers, relative, best)
            members[size], size, tightest = best, size + 1, _shift(weights, slack, best, 1)
        sizes[relative] = size - prune_cover(weights, slack, witness, members, size, covers, relative)
    for turn in range(2):
        if count < len(out):
            copy_row(covers, turn ^ (sizes[1] < sizes[0]), out, count)
            count = admit(out, count, index)
    return count


@kernel
def add_neighbours(
    harm: Harm, ranking: Ranking, out: np.ndarray, count: int, index: np.ndarray, stop: np.ndarray
) -> int:
    """Drop one member of a listed AXp, cover the gap with outsiders, and prune.

    One-for-one swaps come first, since they never lengthen a set.
    """
    weights = harm.weights
    rivals, n = weights.shape
    members, witness = np.empty(n + 1, np.int64), np.zeros(n, np.int32)
    whole, slack, trial = np.empty(rivals, np.int64), np.empty(rivals, np.int64), np.empty(rivals, np.int64)
    base = np.empty((1, out.shape[1]), np.uint64)
    outsiders, outside = np.empty((rivals, n + 1), np.int32), np.empty(rivals, np.int64)
    swapped, widened = 0, 0
    while widened < count < len(out) and not halted(stop):
        widen = swapped == count
        source = widened if widen else swapped
        swapped, widened = swapped + (not widen), widened + widen
        size = 0
        for concept in range(n):
            members[size] = concept
            size += has(out, source, concept)
        for rival in range(rivals):
            total = -harm.needs[rival]
            for position in range(size):
                total += weights[rival, members[position]]
            whole[rival], outside[rival] = total, -1

        for position in range(size - 1, -1, -1):
            dropped = members[position]
            if ranking.alone[dropped]:
                continue
            for rival in range(rivals):
                slack[rival] = whole[rival]
            tightest, length = _shift(weights, slack, dropped, -1), size - 1
            members[position] = members[length]
            copy_row(out, source, base, 0)
            toggle(base, 0, dropped)
            while True:
                if outside[tightest] < 0:
                    outside[tightest] = 0
                    for place in range(ranking.lengths[tightest]):
                        concept = outsiders[tightest, outside[tightest]] = ranking.order[tightest, place]
                        outside[tightest] += not has(out, source, concept)
                helper = -1  # the heaviest outsider that does not cover the gap alone
                for place in range(outside[tightest]):
                    concept = outsiders[tightest, place]
                    if has(base, 0, concept):
                        continue
                    covers = True
                    for rival in range(rivals):
                        trial[rival] = slack[rival] + weights[rival, concept]
                        covers &= trial[rival] >= 0
                    if covers:
                        members[length] = concept
                        copy_row(base, 0, out, count)
                        toggle(out, count, concept)
                        prune_cover(weights, trial, witness, members, length + 1, out, count)
                        count = admit(out, count, index)
                        if count == len(out):
                            return count
                        helper = n
                    elif helper < 0:
                        helper = concept
                    if trial[tightest] < 0:
                        break
                if not widen or helper < 0 or helper == n:
                    break
                toggle(base, 0, helper)
                members[length], length, tightest = helper, length + 1, _shift(weights, slack, helper, 1)
            members[size - 1] = members[position]
            members[position] = dropped
    return count
