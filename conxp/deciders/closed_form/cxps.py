"""CXps in order of size: for each size and rival, a depth-first search over the rival's sorted weights."""

import numpy as np

from conxp.deciders.closed_form.harm import Harm, Ranking
from conxp.engine.compiled.rows import copy_row, halted, kernel, leaf, toggle


@kernel
def list_cxps(harm: Harm, ranking: Ranking, least: int, most: int, out: np.ndarray, stop: np.ndarray) -> int:
    """Fill `out` with the CXps of `least` to `most` concepts. Returns how many."""
    weights, margins, order, lengths = harm.weights, harm.margins, ranking.order, ranking.lengths
    rivals, n = weights.shape
    count = 0
    chosen = np.zeros((1, out.shape[1]), np.uint64)
    for concept in range(n if least <= 1 <= most else 0):
        if ranking.alone[concept] and count < len(out):
            copy_row(chosen, 0, out, count)
            toggle(out, count, concept)
            count += 1

    heaviest = np.zeros((rivals, n + 1), np.int64)  # [r, i]: the sum of r's i heaviest weights
    longest = 0
    for rival in range(rivals):
        longest = max(longest, lengths[rival])
        for place in range(lengths[rival]):
            heaviest[rival, place + 1] = heaviest[rival, place] + weights[rival, order[rival, place]]

    # Rivals join once a set of the current size can reach them. `gaps` is what each still lacks.
    joined, active = np.zeros(rivals, np.bool_), 0
    reachable, gaps = np.empty(rivals, np.int64), np.empty(rivals, np.int64)
    places, members = np.empty(n, np.int64), np.empty(n, np.int64)
    for size in range(max(least, 2), min(most, longest) + 1):
        for rival in range(rivals):
            if not joined[rival] and heaviest[rival, min(size, lengths[rival])] >= margins[rival]:
                joined[rival], reachable[active], gaps[active] = True, rival, margins[rival]
                active += 1
        for turn in range(active):
            rival, depth, place = reachable[turn], 0, 0
            while True:
                if count == len(out) or halted(stop):
                    return count
                end = place + size - depth
                if end <= lengths[rival] and heaviest[rival, end] - heaviest[rival, place] >= gaps[turn]:
                    concept = members[depth] = order[rival, place]
                    if depth + 1 == size:
                        if _is_new_and_minimal(weights, reachable, gaps, active, turn, members, size):
                            copy_row(chosen, 0, out, count)
                            toggle(out, count, concept)
                            count += 1
                    elif not _closes_a_gap(weights, reachable, gaps, active, concept):
                        for other in range(active):
                            gaps[other] -= weights[reachable[other], concept]
                        toggle(chosen, 0, concept)
                        places[depth] = place
                        depth += 1
                    place += 1
                elif depth:
                    depth -= 1
                    concept, place = members[depth], places[depth] + 1
                    for other in range(active):
                        gaps[other] += weights[reachable[other], concept]
                    toggle(chosen, 0, concept)
                else:
                    break
    return count


@leaf
def _closes_a_gap(
    weights: np.ndarray, reachable: np.ndarray, gaps: np.ndarray, active: int, concept: int
) -> bool:
    closes = False
    for turn in range(active):
        closes |= weights[reachable[turn], concept] >= gaps[turn]
    return closes


@leaf
def _is_new_and_minimal(
    weights: np.ndarray,
    reachable: np.ndarray,
    gaps: np.ndarray,
    active: int,
    turn: int,
    members: np.ndarray,
    size: int,
) -> bool:
    """The set is minimal for its own rival, as the lightest member came last. Check the others it reaches."""
    for other in range(active):
        excess = weights[reachable[other], members[size - 1]] - gaps[other]
        if excess < 0 or other == turn:
            continue
        if other < turn:
            return False
        for position in range(size):
            if weights[reachable[other], members[position]] <= excess:
                return False
    return True
