"""Turn one image's seeds into explanations, when a single call answers the monotone question."""

from __future__ import annotations

import numpy as np

from conxp.engine import masks
from conxp.engine.findings import Findings
from conxp.engine.lockstep import Task
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Plan
from conxp.engine.results import ASSUMED, PROVED, Kind
from conxp.engine.shrink import shrink
from conxp.engine.slopes import Slopes

MOST_CACHED = 1 << 13
MOST_STEERED = 2048
"""Past this many concepts, erasing each alone costs more than steering saves."""


class Checks:
    """For oracles that are monotone by construction, or assumed to be."""

    def __init__(self, oracles: Oracles, plan: Plan, found: Findings) -> None:
        self.n, self.plan, self.found = oracles.n, plan, found
        self.everything = (1 << self.n) - 1
        self.code = ASSUMED if plan.assume_monotone else PROVED
        self.steered = oracles.graded and plan.strategy != "paper" and self.n <= MOST_STEERED
        self.slopes: Slopes | None = None
        self.answers: dict[int, bool] = {}

    def prepare(self) -> Task[bool]:
        """False if there is nothing to look for, as the prediction is lost with nothing erased."""
        if (yield from self.flips(0)):
            self.found.add("cxp", 0, self.code)
            return False
        return True

    def steer(self) -> Task[None]:
        if self.steered and self.slopes is None:
            self.slopes = yield from Slopes.measure(self.n)

    def flips(self, erased: int) -> Task[bool]:
        """The oracle's own answer for erasing exactly these."""
        answer = self.answers.get(erased)
        if answer is None:
            if len(self.answers) >= MOST_CACHED:
                self.answers.clear()
            answer = self.answers[erased] = yield erased
        return answer

    def flip_within(self, erasable: int) -> Task[int | None]:
        """A subset that is certain, or assumed, to contain a CXp."""
        return erasable if (yield from self.flips(erasable)) else None

    def suffices(self, kept: int) -> Task[bool]:
        return not (yield from self.flips(self.everything ^ kept))

    def ranked(self, kind: Kind, concepts: int) -> tuple[list[int], int]:
        """These concepts as single bits, most important first, and how many to try dropping at once."""
        chosen = np.flatnonzero(masks.to_mask(concepts, self.n))
        if self.plan.strategy == "paper":
            return [1 << j for j in chosen[::-1].tolist()], 0
        step = len(chosen) // 2
        if self.slopes is not None and len(chosen):
            drops = self.slopes.drops[:, chosen]
            scores = drops[drops.sum(1).argmax()] if kind == "cxp" else drops.max(0)
            chosen = chosen[np.argsort(-scores, kind="stable")]
        return [1 << j for j in chosen.tolist()], max(step, 1)

    def add_cxp(self, flip: int, minimal: bool = False) -> Task[int]:
        if not minimal:
            yield from self.steer()
            members, step = self.ranked("cxp", flip)
            flip = yield from shrink(members, self.flips, step)
        self.found.add("cxp", flip, self.code)
        return flip

    def add_axp(self, seed: int, minimal: bool = False) -> Task[None]:
        """From a seed in whose complement `flip_within` found nothing."""
        if not minimal:
            yield from self.steer()
            members, step = self.ranked("axp", seed)
            seed = yield from shrink(members, self.suffices, step)
        self.found.add("axp", seed, self.code)

    def settle(self) -> Task[None]:
        """Turn the flips that caused retractions into CXps."""
        while self.found.unsettled:
            flip = self.found.unsettled.pop()
            if self.found.within("cxp", flip) is None:
                yield from self.add_cxp(flip)
