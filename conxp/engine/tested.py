"""Turn one image's seeds into explanations, when the oracle may not be monotone.

Only flips that the oracle really showed are believed. So a CXp certainly flips, and each member of an AXp
has a witness. What stays open is proved by trying all subsets or by a solver, or else marked `tested`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conxp.engine import masks
from conxp.engine.checks import Checks
from conxp.engine.counterexamples import descent
from conxp.engine.counterexamples.boundary import Boundary
from conxp.engine.ledger import Ledger
from conxp.engine.lockstep import Task
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Plan
from conxp.engine.results import PROVED, TESTED
from conxp.engine.shrink import shrink

MOST_TRIED = 10
"""Up to this many erasable concepts, all their subsets are tried."""


@dataclass(frozen=True)
class Verdict:
    """A solver's word on a set of erasable concepts. With neither field set, it gave up."""

    flip: np.ndarray | None = None
    """bool[n]: an erasure within the set that flips the prediction."""
    safe: bool = False
    """Proved: no erasure within the set flips it."""


Prover = Callable[[np.ndarray], Verdict]


class SearchingChecks(Checks):
    def __init__(
        self,
        oracles: Oracles,
        plan: Plan,
        found: Ledger,
        live: int,
        prover: Prover | None = None,
        most_tried: int = MOST_TRIED,
    ) -> None:
        super().__init__(oracles, plan, found)
        self.live, self.prover, self.most_tried = live, prover, most_tried
        self.rng = np.random.default_rng(plan.seed)
        self.boundary = Boundary(self.n, plan.effort, self.rng)
        self.cleared: dict[int, int] = {}
        """Erasable sets in which no flip was found, with the guarantee's code."""

    def prepare(self) -> Task[bool]:
        changeable = yield from super().prepare()
        if changeable:
            yield from self.steer()
        return changeable

    def flips(self, erased: int) -> Task[bool]:
        answer = yield from super().flips(erased)
        if answer:
            self.found.observe(erased)
        return answer

    def shortest(self, flips: list[int], within: int = -1) -> int | None:
        for flip in flips:
            self.found.observe(flip)
        return min((flip for flip in flips if not flip & ~within), key=int.bit_count, default=None)

    def flip_within(self, erasable: int) -> Task[int | None]:
        """A quick look: the known CXps, then a few good guesses."""
        if (cxp := self.found.within("cxp", erasable)) is not None:
            return cxp
        for guess in [*(self.slopes or self.boundary).guesses(erasable, 2), erasable]:
            if (yield from self.flips(guess)):
                return guess
        return None

    def suffices(self, kept: int) -> Task[bool]:
        return (yield from self.flip_within(self.everything ^ kept)) is None

    def prove(self, erasable: int) -> Task[int | None]:
        """Ask the solver. It returns a flip only if the oracle agrees."""
        verdict = self.prover(masks.to_mask(erasable, self.n)) if self.prover else Verdict()
        if verdict.safe:
            self.cleared[erasable] = PROVED
        elif verdict.flip is not None and (yield from self.flips(flip := masks.to_int(verdict.flip))):
            return flip
        return None

    def refute(self, erasable: int) -> Task[int | None]:
        """The best attempt at a flip within these. If there is none, `cleared` says how sure that is."""
        flip = yield from self.flip_within(erasable)
        if flip is None:
            outside = ~erasable
            flip = next((seen for seen in self.found.flips if not seen & outside), None)
        if flip is not None or erasable in self.cleared:
            return flip
        mask = masks.to_mask(erasable & self.live, self.n)
        if mask.sum() <= self.most_tried:
            if (flip := self.shortest((yield from descent.try_subsets(mask)))) is None:
                self.cleared[erasable] = PROVED
            return flip
        known = list(self.found.cxps or self.found.flips)
        if self.slopes is None:
            seen_now = yield from self.boundary.search(mask, known, list(self.found.axps))
        else:
            seen_now = yield from descent.search(mask, self.slopes, known, self.plan.effort, self.rng)
        flip = self.shortest(seen_now, erasable)
        if flip is None and (flip := (yield from self.prove(erasable))) is None:
            self.cleared.setdefault(erasable, TESTED)
        return flip

    def survives(self, kept: int) -> Task[bool]:
        return (yield from self.refute(self.everything ^ kept)) is None

    def smaller_flip(self, flip: int) -> Task[tuple[int | None, int]]:
        """A flip strictly inside this one, or None and the code with which that makes it a CXp."""
        if flip.bit_count() <= self.most_tried:
            best = self.shortest((yield from descent.try_subsets(masks.to_mask(flip, self.n))))
            return (None if best == flip else best), PROVED
        outside = ~flip
        seen = next((other for other in self.found.flips if not other & outside and other != flip), None)
        if seen is not None:
            return seen, TESTED
        one_less = [flip ^ 1 << concept for concept in masks.indices(flip)]
        guesses = [guess for guess in self.slopes.guesses(flip, 8) if guess != flip] if self.slopes else []
        trials = masks.unpack(masks.from_ints(one_less + guesses, self.n), self.n)
        if (smaller := self.shortest((yield from descent.flipping(trials)))) is not None:
            return smaller, TESTED
        for subset in one_less:
            if (smaller := (yield from self.prove(subset))) is not None or self.cleared.get(subset) != PROVED:
                return smaller, TESTED
        return None, PROVED

    def add_cxp(self, flip: int, minimal: bool = False) -> Task[int]:
        smaller: int | None = flip
        while smaller is not None:
            if (known := self.found.within("cxp", smaller)) is not None:
                return known
            members, step = self.ranked("cxp", smaller)
            flip = yield from shrink(members, self.flips, step)
            smaller, code = yield from self.smaller_flip(flip)
        self.found.observe(flip)
        self.record("cxp", flip, code)
        return flip

    def add_axp(self, seed: int, minimal: bool = False) -> Task[None]:
        """Shrink by quick looks, then mend what the real search refutes. That may show the seed unsafe."""
        candidate = seed
        if not minimal:
            members, step = self.ranked("axp", seed)
            candidate = yield from shrink(members, self.suffices, step)
        witnessed = True
        while (flip := (yield from self.refute(self.everything ^ candidate))) is not None or not witnessed:
            if flip is None:
                candidate = yield from shrink(self.ranked("axp", candidate)[0], self.survives)
            elif remedies := seed & (yield from self.add_cxp(flip)):
                candidate |= self.ranked("axp", remedies)[0][0]
            else:
                return
            witnessed = flip is None
        self.record("axp", candidate, self.cleared[self.everything ^ candidate])
