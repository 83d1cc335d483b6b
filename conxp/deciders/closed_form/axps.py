"""AXps, short first. Finding the shortest is NP-hard, so the exact search gets a budget of work.

If that runs out, the rest come from greedy covers and their neighbours, and if those run out too, the exact
search resumes with no budget. So the list is complete whenever it ends early.
"""

import numpy as np

from conxp.deciders.closed_form.covers import add_greedy_covers, add_neighbours
from conxp.deciders.closed_form.harm import Harm, Ranking
from conxp.engine.compiled.rows import admit, copy_row, halted, kernel, leaf, new_index, toggle

UNBOUNDED = 1 << 62


@leaf
def work_budget(concepts: int) -> int:
    """In weights read, about a nanosecond each. With many concepts, more work rarely helps."""
    if concepts <= 24:
        return UNBOUNDED
    return 20_000_000 if concepts <= 40 else 1_000_000 if concepts <= 80 else 10_000


@kernel
def list_axps(harm: Harm, ranking: Ranking, most: int, out: np.ndarray, stop: np.ndarray) -> tuple[int, int]:
    """Fill `out` with AXps of up to `most` concepts. Returns the count, and up to what size all are in."""
    rivals, n = harm.weights.shape
    harmful = 0
    for concept in range(n):
        weight = 0
        for rival in range(rivals):
            weight |= harm.weights[rival, concept]
        harmful += weight > 0 and not ranking.alone[concept]
    index = new_index(len(out))
    budget = UNBOUNDED if most < n else work_budget(harmful)
    count, through = by_size(harm, ranking, np.int64(0), most, budget, out, np.int64(0), index, stop)
    if through < most and count < len(out) and not halted(stop):
        count = add_greedy_covers(harm, out, count, index)
        count = add_neighbours(harm, ranking, out, count, index, stop)
        count, through = by_size(
            harm, ranking, through + 1, most, np.int64(UNBOUNDED), out, count, index, stop
        )
    return count, through


@kernel
def by_size(
    harm: Harm,
    ranking: Ranking,
    least: int,
    most: int,
    budget: int,
    out: np.ndarray,
    count: int,
    index: np.ndarray,
    stop: np.ndarray,
) -> tuple[int, int]:
    """Branch and bound for each size in turn, on the heaviest open concept of the rival hardest to cover."""
    weights, order, lengths = harm.weights, ranking.order, ranking.lengths
    rivals, n = weights.shape
    chosen, lacking = np.zeros((1, out.shape[1]), np.uint64), harm.needs.copy()
    forced = 0
    for concept in range(n):
        if ranking.alone[concept]:
            _keep(weights, lacking, chosen, concept, 1)
            forced += 1
    decided, members = np.zeros(n, np.bool_), np.empty(n, np.int64)
    trail = np.empty(n, np.int64)  # the decisions: a concept if kept, its complement if left out

    for size in range(max(least, forced), most + 1):
        depth, kept, longer = 0, 0, False
        while True:
            if count == len(out) or budget <= 0 or halted(stop):
                return count, size - 1
            room = size - forced - kept
            branch, hardest, feasible = -1, -1.0, True
            for rival in range(rivals):
                if lacking[rival] <= 0:
                    continue
                best, taken, first, place = 0, 0, -1, 0
                while taken < room and place < lengths[rival]:
                    concept = order[rival, place]
                    place += 1
                    if not decided[concept]:
                        first = concept if taken == 0 else first
                        best += weights[rival, concept]
                        taken += 1
                budget -= place + 4
                if best < lacking[rival]:
                    feasible, longer = False, longer or taken == room
                    break
                if lacking[rival] / best > hardest:
                    branch, hardest = first, lacking[rival] / best

            if feasible and branch >= 0:
                decided[branch], trail[depth], members[kept] = True, branch, branch
                _keep(weights, lacking, chosen, branch, 1)
                depth, kept = depth + 1, kept + 1
                budget -= 2 * rivals + kept
                if _may_all_be_needed(weights, lacking, members, kept):
                    continue
            elif feasible and room == 0:
                copy_row(chosen, 0, out, count)
                count = admit(out, count, index)

            while depth and trail[depth - 1] < 0:
                depth -= 1
                decided[~trail[depth]] = False
            if depth == 0:
                break
            _keep(weights, lacking, chosen, trail[depth - 1], -1)
            trail[depth - 1], kept = ~trail[depth - 1], kept - 1
        if not longer:  # no branch ended for want of room
            break
    return count, most


@leaf
def _keep(weights: np.ndarray, lacking: np.ndarray, chosen: np.ndarray, concept: int, sign: int) -> None:
    toggle(chosen, 0, concept)
    for rival in range(len(lacking)):
        lacking[rival] -= sign * weights[rival, concept]


@leaf
def _may_all_be_needed(weights: np.ndarray, lacking: np.ndarray, members: np.ndarray, size: int) -> bool:
    for position in range(size):
        for rival in range(len(lacking)):
            if weights[rival, members[position]] > max(-lacking[rival], 0):
                break
        else:
            return False
    return True
