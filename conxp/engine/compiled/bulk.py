"""Run the compiled steps against an oracle, and read results off their arrays."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from conxp.engine import masks
from conxp.engine.compiled.lanes import (
    COMPLETE,
    HARD,
    IMAGE,
    LANE,
    LANES,
    MOST_ASKED,
    RUNNING,
    Memory,
    State,
    step,
)
from conxp.engine.ledger import Event
from conxp.engine.lockstep import Meter, masks_in_memory
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Plan
from conxp.engine.results import ASSUMED, KINDS, PROVED, TESTED, Explanations, Result, Stop
from conxp.engine.xpenum import goal_of

MOST_IMAGES = 1024
REMEMBERED, MOST_REMEMBERED = 1 << 13, 1 << 16
"""Answers kept for each image, and for all. When there are so many, all are forgotten."""
DEEPEST = 256
"""The largest hitting set that the compiled search builds."""
ROOMY = 256
"""With room for more explanations than this, images that have ended give theirs up."""


def images_at_once(oracles: Oracles) -> int:
    return max(1, min(MOST_IMAGES, masks_in_memory(oracles) // (LANES * MOST_ASKED)))


class Bulk:
    """XpEnum with maximal seeds for these rows, whose oracles are monotone or assumed to be."""

    def __init__(self, meter: Meter, plan: Plan, rows: np.ndarray, earlier: Sequence[Result | None]) -> None:
        self.meter, self.plan, self.rows, self.earlier = meter, plan, rows, earlier
        self.n, self.code = meter.oracles.n, ASSUMED if plan.assume_monotone else PROVED
        self.places = np.arange(len(rows))
        """Where in `rows` each image of the state is."""
        self.read: dict[int, Result] = {}
        self.hard: set[int] = set()
        """Among the results, the places for which only a SAT solver can say what is left."""
        count, n, words = len(rows), self.n, masks.word_count(self.n)
        self.state = State(
            np.zeros(count, IMAGE),
            np.zeros((count, 2, 0, words), np.uint64),
            np.zeros((count, 2, n, 0), np.uint64),
            np.zeros((count, 2), np.int64),
            np.tile(np.arange(n, dtype=np.int16), (count, 2, 1)),
            np.zeros((count, LANES), LANE),
            np.empty((count, LANES, n), np.int16),
            np.zeros(n, bool),
            np.empty(n + 1, np.int16),
            np.empty((n + 2, 0), np.uint64),
            np.empty((2, DEEPEST, words), np.uint64),
        )
        self.state.images["row"] = rows
        self._make_room(max((before.count for before in earlier if before), default=0))
        for image, before in enumerate(earlier):
            for side, known in enumerate((before.axps, before.cxps) if before else ()):
                holders = masks.pack(known.masks().T)
                self.state.sets[image, side, : len(known)] = known.bits
                self.state.holders[image, side, :, : holders.shape[1]] = holders
                self.state.totals[image, side] = len(known)

    def _make_room(self, most: int) -> None:
        """For a round's finds beyond so many of one kind."""
        state, (_, _, room, words) = self.state, self.state.sets.shape
        if most + LANES <= room:
            return
        places, wider = self.places, 2 * (most + LANES) // 64
        if room > ROOMY and not (running := state.images["ending"] == RUNNING).all():
            self._read(np.flatnonzero(~running))
            places, state = places[running], State._make([*(own[running] for own in state[:7]), *state[7:]])
        sets = np.empty((len(places), 2, 64 * wider, words), np.uint64)
        holders = np.zeros((len(places), 2, self.n, wider), np.uint64)
        sets[:, :, :room], holders[..., : room // 64] = state.sets, state.holders
        later = np.empty((self.n + 2, wider), np.uint64)
        self.places, self.state = places, state._replace(sets=sets, holders=holders, later=later)

    def rounds(self) -> Iterator[None]:
        """Pauses after each step."""
        goal, meter, room = goal_of(self.plan), self.meter, len(self.rows) * LANES * MOST_ASKED
        remembered = min(REMEMBERED << (len(self.rows) - 1).bit_length(), MOST_REMEMBERED)
        asked = np.empty((remembered + room + 1, masks.word_count(self.n) + 1), np.uint64)
        memory = Memory(asked, np.zeros(2 * remembered, np.int32), np.empty(room, np.int64))
        owners, kept = asked.view(np.int64)[:, -1], np.empty(len(asked), bool)
        answers, first = kept[:0], 0
        if not step.signatures:
            with meter.clock.paused():  # to compile or load it
                step(self.state._replace(images=self.state.images[:0]), goal, answers, memory, first)
        while True:
            meter.clock.check()
            count, total = step(self.state, goal, answers, memory, first)
            yield
            if not count:
                return
            if total > first:
                new = masks.unpack(asked[first:total], self.n)
                kept[first:total] = meter.ask(meter.oracles.kept, owners[first:total].copy(), new)
            answers, first = kept.take(memory.sources[:count]), total
            if first >= remembered:
                memory.slots[:] = first = 0
            self._make_room(int(self.state.totals.max()))

    def events(self) -> Iterator[Event]:
        """The one image's explanations, as they are found."""
        told = self.state.totals[0].tolist()
        for _ in self.rounds():
            for side, total in enumerate(self.state.totals[0].tolist()):
                if total > told[side]:
                    bits, told[side] = self.state.sets[0, side, told[side] : total].copy(), total
                    codes = np.full(len(bits), self.code, np.uint8)
                    yield from map(Event, Explanations(KINDS[side], self.n, bits, codes))

    def results(self) -> list[Result]:
        """The first found of each kind, within the plan's limit."""
        self._read(np.arange(len(self.places)))
        return [self.read[place] for place in range(len(self.rows))]

    def _read(self, images: np.ndarray) -> None:
        places, totals = self.places[images].tolist(), self.state.totals[images].tolist()
        earlier = [self.earlier[place] for place in places]
        counts = [self.plan.listed(a, c, before) for (a, c), before in zip(totals, earlier, strict=True)]
        axps, cxps = (self._listed(images, side, np.array(counts)[:, side], earlier) for side in range(2))
        for index, ending in enumerate(self.state.images["ending"][images].tolist()):
            stopped: Stop | None = self.meter.clock.stopped if ending == RUNNING else "limit"
            if ending == COMPLETE and sum(counts[index]) == sum(totals[index]):
                stopped = None
            elif ending == HARD:
                self.hard.add(places[index])
            # An earlier AXp that is only `tested` may be false, and so hide the true ones that contain it.
            before, through, flips = earlier[index], 0 if stopped else self.n, tuple[int, ...]()
            if before and (stopped or TESTED in before.axps.codes):
                through, flips = 0, before.flips
            self.read[places[index]] = Result(
                axps[index], cxps[index], stopped, "solver", shortest_through=through, flips=flips
            )

    def _listed(
        self, images: np.ndarray, side: int, counts: np.ndarray, earlier: Sequence[Result | None]
    ) -> list[Explanations]:
        owners, indices = (np.arange(counts.max()) < counts[:, None]).nonzero()
        bits = self.state.sets[images[owners], side, indices]
        codes, starts = np.full(len(owners), self.code, np.uint8), [0, *counts.cumsum().tolist()]
        for start, before in zip(starts, earlier, strict=False):
            if before:
                old = before.of(KINDS[side]).codes
                codes[start : start + len(old)] = old
        order = np.lexsort((*bits.T, owners << 16 | masks.sizes(bits)))
        bits, codes = bits[order], codes[order]
        return [Explanations(KINDS[side], self.n, bits[a:b], codes[a:b]) for a, b in pairwise(starts)]
