"""XpEnum's loop as one compiled step over many images, each with several seeds in flight.

A seed is a known explanation less one member, followed by every concept that can join it. A short prefix of
it usually holds, and nearly all of that is needed, so an explanation costs few more calls than it has
members. Each image's course depends on its own answers alone.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from conxp.engine.compiled.jit import compiled
from conxp.engine.compiled.known import (
    EXHAUSTED,
    FOUND,
    UNDECIDED,
    Known,
    longest_failing,
    mark_helpful,
    mark_maximal,
    mark_needed,
    search,
)
from conxp.engine.compiled.rows import (
    MIXER,
    NONE,
    OPTIONS,
    copy_row,
    first_bits,
    first_copy,
    has,
    leaf,
    size_of,
    toggle,
)
from conxp.engine.shrink import STREAK, cut, narrowed
from conxp.engine.xpenum import PATIENCE, has_enough, wants_axp

AXP, CXP = 0, 1
RUNNING, COMPLETE, LIMIT, HARD = range(4)
"""`HARD`: the compiled search can neither find a seed nor rule one out."""
MOST_MISSES = PATIENCE["maximal"]
LANES = 32
MOST_ASKED = 32
"""By one lane in one round."""
SEARCH_BUDGET = 4_000_000
"""In words read, about a nanosecond each."""

IMAGE = np.dtype([(name, np.int64) for name in ("row", "ending", "misses", "window", "busy", "draws")])
LANE = np.dtype(
    [
        (name, np.int32)
        for name in (
            "kind",
            "asked",
            "size",
            "needed",
            "fails",
            "holds",
            "step",
            "streak",
            "axps",
            "cxps",
            "code",
        )
    ]
)
"""One seed being shrunk. Its row of members is undecided up to `holds`, and ends with so many `needed`.
Prefixes of up to `fails` members fail. The seed had `size` members, when so many of each kind were known.
"""

for _rule in cut, narrowed, wants_axp, has_enough:
    register_jitable(_rule)


class State(NamedTuple):
    images: np.ndarray
    sets: np.ndarray
    holders: np.ndarray
    totals: np.ndarray
    """These three are each image's `Known` of each kind."""
    orders: np.ndarray
    """int16[images, 2, n]: for each kind, the concepts that it used last come first."""
    lanes: np.ndarray
    members: np.ndarray
    """int16[images, lanes, n]."""
    marks: np.ndarray
    spare: np.ndarray
    later: np.ndarray
    stack: np.ndarray
    """These four are scratch space."""


class Memory(NamedTuple):
    """Questions, of which the oracle gets only the new ones."""

    masks: np.ndarray
    """uint64[room, words + 1]: a mask, and the oracle's row. The last is scratch space."""
    slots: np.ndarray
    """A hash table of the first masks, up to half its length."""
    sources: np.ndarray
    """For each question of this round, its place in `masks`."""


@compiled(**OPTIONS, no_cfunc_wrapper=True, _nrt=False)
def step(
    state: State, goal: tuple[int, int, int], answers: np.ndarray, memory: Memory, total: int
) -> tuple[int, int]:
    """Take in the answers to the last round's questions, and put the next.

    Returns how many those are, and the memory's new `total` of masks.
    """
    read, written = 0, 0
    for image in range(len(state.images)):
        own = state.images[image]
        if own.ending != RUNNING:
            continue
        busy = before = own.busy
        for place in range(LANES):
            if not busy:
                break
            asked = state.lanes[image, place].asked
            if asked:
                busy, read = busy - 1, read + asked
                _take_in(state, image, place, answers[read - asked : read])
        sowing, busy = own.busy < max(before, 1), 0
        for place in range(LANES):
            sowing &= own.busy <= own.window // 2
            if sowing and not state.lanes[image, place].asked:
                sowing = _sow(state, goal, image, place)
            lane = state.lanes[image, place]
            if lane.asked:
                total = _ask(lane, state.members[image, place], own.row, memory, written, total)
                busy, written = busy + 1, written + lane.asked
            if busy == own.busy and not sowing:
                break
    return written, total


@leaf
def _known(state: State, image: int, kind: int) -> Known:
    return Known(state.sets[image, kind], state.holders[image, kind], state.totals[image, kind])


@leaf
def _sow(state: State, goal: tuple[int, int, int], image: int, place: int) -> bool:
    """Start a lane on a new seed, if more are wanted. With none in flight or to start, the image ends."""
    (aim, limit, quota), own, lane = goal, state.images[image], state.lanes[image, place]
    axps, cxps = lane.axps, lane.cxps = state.totals[image, AXP], state.totals[image, CXP]
    for other in state.lanes[image, : LANES if own.busy else 0]:
        axps, cxps = axps + (other.asked > 0) * (1 - other.kind), cxps + (other.asked > 0) * other.kind
    enough = has_enough(limit, quota, MOST_MISSES, axps, cxps, own.misses)
    if enough and own.busy:
        return False
    # The first seed keeps everything, which shows whether the prediction stands at all.
    lane.kind = AXP if wants_axp(aim, axps, cxps) or axps + cxps == 0 else CXP
    outcome = (
        FOUND if enough and axps + cxps > limit else _seed(state, image, lane, state.members[image, place])
    )
    if outcome != FOUND or enough:
        if not own.busy:
            own.ending = LIMIT if outcome == FOUND else COMPLETE if outcome == EXHAUSTED else HARD
        return False
    # After a miss, the whole seed will probably fail again, so it is asked first.
    lane.holds, lane.step = lane.size + 1, 1 if own.misses or axps + cxps == 0 else -1
    lane.needed, lane.asked, own.busy = 0, 1, own.busy + 1
    return True


@leaf
def _seed(state: State, image: int, lane: Any, members: np.ndarray) -> int:
    """A maximal seed to the front of `members`: from a few known explanations, or else by a search."""
    own, other = _known(state, image, lane.kind), _known(state, image, 1 - lane.kind)
    n, marks, chosen = len(members), state.marks, state.stack[0]
    tries = min(1 + own.total // 4, 4 + 512 // (n + 1))
    for attempt in range(tries + 1):
        for place in range(n):
            members[place], marks[place] = state.orders[image, lane.kind, place], False
        base = 0
        if attempt == tries:
            outcome = search(
                own, other, chosen, state.stack[1], 0 if state.images[image].busy else SEARCH_BUDGET
            )
            if outcome != FOUND:
                return outcome
            for place in range(n):
                marks[place] = not has(chosen, 0, members[place])
            _marked_first(members, marks, state.spare)
        elif attempt + 2 * (state.images[image].misses > 0) > 2:
            for place in range(n - 1, 0, -1):
                swap = _draw(state, image, place + 1)
                members[place], members[swap] = members[swap], members[place]
        else:
            if own.total:
                base = _near(state, image, own, members)
            mark_helpful(other, members[:base], members[base:], marks)
            _marked_first(members[base:], marks, state.spare)
        if mark_maximal(own, members, marks, state.later):
            lane.size = _marked_first(members, marks, state.spare)
            lane.fails = longest_failing(other, members[: lane.size], members[:0])
            if lane.fails < lane.size and not _is_in_flight(state, image, lane, members):
                lane.fails = max(lane.fails, min(base if base else -1, lane.size - 1))
                lane.streak = STREAK if base else 0
                return FOUND
    return UNDECIDED


@leaf
def _is_in_flight(state: State, image: int, lane: Any, members: np.ndarray) -> bool:
    """Whether another lane seems to have this seed, and would find the same if it failed."""
    code = 0
    for concept in members[lane.size :]:
        code += (concept + 1) ** 4 * 40503 >> 3
    twin = False
    for other in state.lanes[image, : LANES if state.images[image].misses else 0]:
        twin |= other.asked > 0 and other.code == np.int32(code)
    lane.code = code
    return twin


@leaf
def _near(state: State, image: int, own: Known, members: np.ndarray) -> int:
    """Bring a short known explanation to the front, but for one member. Returns how many that leaves."""
    parent = _draw(state, image, own.total)
    for _ in range(2):
        rival = _draw(state, image, own.total)
        parent = rival if size_of(own.sets, rival) < size_of(own.sets, parent) else parent
    for place in range(len(members)):
        state.marks[place] = has(own.sets, parent, members[place])
    size = _marked_first(members, state.marks, state.spare)
    if size:
        dropped = _draw(state, image, size)
        concept = members[dropped]
        for place in range(dropped, len(members) - 1):
            members[place] = members[place + 1]
        members[-1] = concept
    return max(size - 1, 0)


@leaf
def _draw(state: State, image: int, below: int) -> Any:
    state.images[image].draws += 1
    code = np.uint64(state.images[image].draws) * MIXER
    return np.int64((code ^ code >> np.uint64(32)) * MIXER >> np.uint64(32)) * below >> 32


@leaf
def _marked_first(members: np.ndarray, marks: np.ndarray, spare: np.ndarray) -> int:
    """Otherwise keeping their order. Clears the marks, and returns how many there were."""
    front, back = 0, 0
    for place in range(len(members)):
        concept, marked = members[place], marks[place]
        members[front], spare[back], marks[place] = concept, concept, False
        front, back = front + marked, back + (not marked)
    for place in range(back):
        members[front + place] = spare[place]
    return front


@leaf
def _in_a_batch(lane: Any) -> bool:
    """Whether to try the set without each member at once, as most of them will prove needed."""
    return lane.needed > 0 and lane.streak >= STREAK


@leaf
def _ask(lane: Any, members: np.ndarray, row: int, memory: Memory, written: int, total: int) -> int:
    """The lane's next questions. Returns how many masks the memory then holds."""
    n, batch, (masks, slots, sources) = len(members), _in_a_batch(lane), memory
    base, words = len(masks) - 1, masks.shape[1] - 1
    lane.asked = min(lane.holds, MOST_ASKED) if batch else 1
    for word in range(words):
        masks[base, word] = NONE if lane.kind == AXP else first_bits(n, word)
    masks[base, words] = row
    for place in range(lane.holds if batch else cut(lane.fails, lane.holds, lane.step)):
        toggle(masks, base, members[place])
    for place in range(n - lane.needed, n):
        toggle(masks, base, members[place])
    for each in range(lane.asked):
        copy_row(masks, base, masks, total)
        if batch:
            toggle(masks, total, members[lane.holds - 1 - each])
        sources[written + each] = first_copy(masks, total, slots) if 2 * total < len(slots) else total
        total += sources[written + each] == total
    return total


@leaf
def _take_in(state: State, image: int, place: int, answers: np.ndarray) -> None:
    lane, members, marks = state.lanes[image, place], state.members[image, place], state.marks
    other, n = _known(state, image, 1 - lane.kind), len(members)
    if _in_a_batch(lane):
        end, spare = lane.holds, -1
        for index in range(len(answers)):
            held = answers[index] == (lane.kind == AXP)
            marks[end - 1 - index], spare = not held, end - 1 - index if held and spare < 0 else spare
        if spare >= 0:  # only one can go without asking again
            for index in range(spare, end - 1):
                members[index], marks[index] = members[index + 1], marks[index + 1]
            marks[end - 1], lane.holds, lane.streak = False, end - 1, 0
        _set_aside(state, lane, members)
        lane.fails, lane.step = -1, 1
    else:
        whole = lane.holds > lane.size and lane.step > 0
        held = answers[0] == (lane.kind == AXP)
        lane.streak = 0 if held and lane.needed else lane.streak
        lane.fails, lane.holds, lane.step = narrowed(lane.fails, lane.holds, lane.step, held)
        lane.step = -1 if whole else lane.step
        if lane.fails == lane.size:  # so what the seed lacks is a minimal explanation of the other kind
            _finish(state, image, lane, 1 - lane.kind, members[lane.size :])
            return
    while lane.holds and lane.holds - lane.fails == 1:
        marks[lane.holds - 1] = True
        mark_needed(other, members[: lane.holds], members[n - lane.needed :], marks)
        _set_aside(state, lane, members)
        lane.fails = min(
            longest_failing(other, members[: lane.holds], members[n - lane.needed :]), lane.holds - 1
        )
        lane.step, lane.streak = 1, lane.streak + 1
    if not lane.holds:
        _finish(state, image, lane, lane.kind, members[n - lane.needed :])


@leaf
def _set_aside(state: State, lane: Any, members: np.ndarray) -> None:
    """Move the marked members to the needed ones."""
    end, count = lane.holds, 0
    for place in range(end):
        concept, marked = members[place], state.marks[place]
        members[place - count], state.spare[count], state.marks[place] = concept, concept, False
        count += marked
    lane.holds, lane.needed = end - count, lane.needed + count
    for place in range(count):
        members[len(members) - lane.needed + place] = state.spare[place]


@leaf
def _finish(state: State, image: int, lane: Any, kind: int, members: np.ndarray) -> None:
    """Record an explanation, unless another lane has been quicker. Then fewer run at once."""
    own, (sets, holders, total) = state.images[image], _known(state, image, kind)
    for word in range(sets.shape[1]):
        sets[total, word] = 0
    for concept in members:
        toggle(sets, total, concept)
    new = True
    for index in range(lane.axps if kind == AXP else lane.cxps, total):
        outside = np.uint64(0)
        for word in range(sets.shape[1]):
            outside |= sets[index, word] & ~sets[total, word]
        new &= outside != 0
    lane.asked, own.busy = 0, own.busy - 1
    own.window = min(own.window + 1, 2 * LANES) if new else max(own.window - 8, 0)
    if new:
        own.misses = 0 if kind == lane.kind else own.misses + 1
        state.totals[image, kind] += 1
        for concept in members:
            toggle(holders, concept, total)
        order = state.orders[image, kind]
        for place in range(len(order)):
            state.marks[place] = has(sets, total, order[place])
        _marked_first(order, state.marks, state.spare)
