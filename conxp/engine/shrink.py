"""Shrink a set to a minimal one for which a test still holds."""

from collections.abc import Callable
from itertools import accumulate
from operator import or_

import numpy as np

from conxp.engine import lockstep
from conxp.engine.lockstep import Task
from conxp.engine.results import Kind

STREAK = 3
WORTH_A_BATCH = 8


def shrink(
    members: list[int],
    holds: Callable[[int], Task[bool]],
    step: int = 1,
    indispensable: Callable[[int, list[int]], Task[int]] | None = None,
) -> Task[int]:
    """Progression (Marques-Silva, Janota and Belov, 2013) over single-bit ints, most important first.

    It drops a tail of `step` members, and doubles the step while that works. When it fails, a binary search
    finds the last member of the tail that is needed. A step of 0 is plain deletion, one member at a time.
    Only sets that passed the test are ever adopted, so the result passes it even if it is not monotone.

    Once several members in a row prove needed, most of the rest will too. For a monotone test,
    `indispensable(whole, members)` then says in one batch which the set cannot lose.
    """
    prefixes = list(accumulate(members, or_, initial=0))
    needed, end, streak, fails = 0, len(members), 0, -1
    deleting = not step
    while end:
        if indispensable and fails < 0 and streak >= STREAK and end >= WORTH_A_BATCH:
            needed |= yield from indispensable(needed | prefixes[end], members[:end])
            members = [member for member in members[:end] if not member & needed]
            prefixes, end, streak = list(accumulate(members, or_, initial=0)), len(members), 0
            continue
        step = 1 if deleting else step
        held = yield from holds(needed | prefixes[cut(fails, end, step)])
        streak = 0 if held and step else streak
        fails, end, step = narrowed(fails, end, step, held)
        if end and end - fails == 1:
            needed |= members[fails]
            fails, end, step, streak = -1, fails, 1, streak + 1
    return needed


def cut(fails: int, holds: int, step: int) -> int:
    """The next length of prefix to try, between one that fails and one that holds.

    A positive step comes down from the latter, a negative one goes up from the former, and 0 bisects.
    """
    if step == 0:
        return (fails + holds) // 2
    return max(holds - step, fails + 1) if step > 0 else min(fails - step, holds - 1)


def narrowed(fails: int, holds: int, step: int, held: bool) -> tuple[int, int, int]:
    """The same three after that try. The step doubles until it overshoots."""
    tried = cut(fails, holds, step)
    return (fails, tried, 2 * max(step, 0)) if held else (tried, holds, 2 * min(step, 0))


def shrink_block(kind: Kind, members: np.ndarray) -> Task[np.ndarray]:
    """The rows of bool[B, n] that are weak explanations by a single check, each shrunk by deletion.

    Later concepts go first, whatever the image, so that images end up with the same sets.
    """

    def hold(sets: np.ndarray) -> Task[np.ndarray]:
        if kind == "axp":
            return (yield from lockstep.kept(sets))
        return ~(yield from lockstep.kept(~sets))

    members = members[(yield from hold(members))]
    for concept in np.flatnonzero(members.any(0))[::-1]:
        rows = np.flatnonzero(members[:, concept])
        members[rows, concept] = False
        members[rows, concept] = ~(yield from hold(members[rows]))
    return members
