"""Turn one image's seeds into explanations, when a single call answers the monotone question."""

from functools import lru_cache, partial

import numpy as np

from conxp.engine import masks
from conxp.engine.counterexamples.slopes import Slopes
from conxp.engine.ledger import Ledger
from conxp.engine.lockstep import Task
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Plan
from conxp.engine.results import ASSUMED, KINDS, OTHER, PROVED, Kind
from conxp.engine.shrink import shrink

MOST_CACHED = 1 << 13
MOST_STEERED = 2048
"""Past this many concepts, erasing each alone costs more than steering saves."""


@lru_cache(4)
def _single_bits(n: int) -> np.ndarray:
    return np.array([1 << concept for concept in range(n)], object)


class Checks:
    """For oracles that are monotone by construction, or assumed to be."""

    def __init__(self, oracles: Oracles, plan: Plan, found: Ledger) -> None:
        self.n, self.plan, self.found = oracles.n, plan, found
        self.everything = (1 << self.n) - 1
        self.code = ASSUMED if plan.assume_monotone else PROVED
        self.steered = oracles.graded and plan.seeds != "paper" and self.n <= MOST_STEERED
        self.slopes: Slopes | None = None
        self.answers: dict[int, bool] = {}
        self.bits = _single_bits(self.n)
        self.lately = {kind: np.zeros(self.n) for kind in KINDS}
        self.last_size = dict.fromkeys(KINDS, 0)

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

    def refute(self, erasable: int) -> Task[int | None]:
        """The best attempt at a flip within these, which here takes no more than the quick look."""
        return self.flip_within(erasable)

    def suffices(self, kept: int) -> Task[bool]:
        return not (yield from self.flips(self.everything ^ kept))

    def ranked(self, kind: Kind, concepts: int) -> tuple[list[int], int]:
        """These concepts as single bits, most important first, and how many to try dropping at once."""
        chosen = masks.to_mask(concepts, self.n).nonzero()[0]
        if self.plan.seeds == "paper":
            return self.bits[chosen[::-1]].tolist(), 0
        if self.slopes is None:  # what the last explanations needed, the next will probably need too
            scores = self.lately[kind][chosen]
        else:
            drops = self.slopes.drops[:, chosen]
            scores = drops[drops.sum(1).argmax()] if kind == "cxp" else drops.max(0)
        # The next explanation is likely about as long as the last.
        expected = self.last_size[kind] + 2 if self.last_size[kind] else len(chosen) // 2
        return self.bits[chosen[(-scores).argsort(kind="stable")]].tolist(), max(len(chosen) - expected, 1)

    def record(self, kind: Kind, members: int, code: int) -> None:
        self.found.add(kind, members, code)
        self.last_size[kind] = members.bit_count()
        if self.slopes is None:
            self.lately[kind] = self.lately[kind] * 0.75 + masks.to_mask(members, self.n)

    def indispensable(self, kind: Kind, whole: int, members: list[int]) -> Task[int]:
        """Those without which the whole is no weak explanation. The other kind answers for some unasked."""
        needed = 0
        for other in self.found.of(OTHER[kind]):
            if (shared := other & whole).bit_count() == 1:
                needed |= shared
        # An AXp's member is needed if erasing it too flips, and a CXp's if sparing it does not.
        erased = self.everything ^ whole if kind == "axp" else whole
        members = [member for member in members if not member & needed]
        unknown = [erased ^ member for member in members if erased ^ member not in self.answers]
        if unknown:
            self.answers.update(zip(unknown, (yield unknown), strict=True))
        return needed | sum(member for member in members if self.answers[erased ^ member] == (kind == "axp"))

    def _add(self, kind: Kind, members: int, minimal: bool) -> Task[int]:
        if not minimal:
            yield from self.steer()
            ranked, step = self.ranked(kind, members)
            holds = self.suffices if kind == "axp" else self.flips
            members = yield from shrink(
                ranked, holds, step, partial(self.indispensable, kind) if step else None
            )
        self.record(kind, members, self.code)
        return members

    def add_cxp(self, flip: int, minimal: bool = False) -> Task[int]:
        return self._add("cxp", flip, minimal)

    def add_axp(self, seed: int, minimal: bool = False) -> Task[object]:
        """From a seed in whose complement `flip_within` found nothing."""
        return self._add("axp", seed, minimal)

    def settle(self) -> Task[None]:
        """Turn the flips that caused retractions into CXps."""
        while self.found.unsettled:
            flip = self.found.unsettled.pop()
            if self.found.within("cxp", flip) is None:
                yield from self.add_cxp(flip)
