"""One image's explanations so far, kept consistent with every flip seen."""

from dataclasses import dataclass
from itertools import islice

from conxp.engine import masks
from conxp.engine.plan import Plan
from conxp.engine.results import (
    GUARANTEES,
    KINDS,
    TESTED,
    EngineName,
    Explanation,
    Explanations,
    Kind,
    Result,
    Stop,
)


@dataclass(frozen=True, slots=True)
class Event:
    """An explanation found, or taken back because a later flip showed it false or not minimal."""

    explanation: Explanation
    retracted: bool = False


class Ledger:
    """Sets are ints, mapped to their guarantees' codes in the order found."""

    def __init__(self, n: int, earlier: Result | None = None) -> None:
        self.n = n
        self.axps: dict[int, int] = {}
        self.cxps: dict[int, int] = {}
        self.flips: dict[int, None] = {}
        """Erasures seen to flip, where monotonicity is not assumed. An AXp must meet these and the CXps."""
        self.unsettled: list[int] = []
        """Flips that caused a retraction, and so contain a CXp that may be new."""
        self.log: list[tuple[Kind, int, int, bool]] = []
        """Each change: kind, set, code, and whether it is a retraction."""
        if earlier is not None:
            for found in (earlier.axps, earlier.cxps):
                for members, code in zip(masks.to_ints(found.bits), found.codes.tolist(), strict=True):
                    self.add(found.kind, members, code)
            self.flips = dict.fromkeys(earlier.flips)

    def of(self, kind: Kind) -> dict[int, int]:
        return self.axps if kind == "axp" else self.cxps

    def add(self, kind: Kind, members: int, code: int) -> None:
        if members not in self.of(kind):
            self.of(kind)[members] = code
            self.log.append((kind, members, code, False))

    def within(self, kind: Kind, concepts: int) -> int | None:
        """A known explanation that is a subset of these concepts."""
        outside = ~concepts
        return next((members for members in self.of(kind) if not members & outside), None)

    def observe(self, flip: int) -> None:
        """Retract the AXps that this flip misses, and the CXps that strictly contain it."""
        if flip in self.flips or self.within("cxp", flip) is not None:  # then it says nothing new
            return
        refuted: list[tuple[Kind, int]] = [("axp", axp) for axp in self.axps if not axp & flip]
        refuted += [("cxp", cxp) for cxp in self.cxps if cxp & flip == flip != cxp]
        for kind, members in refuted:
            self.log.append((kind, members, self.of(kind).pop(members), True))
        if refuted:
            self.unsettled.append(flip)
        self.flips[flip] = None

    def events(self, start: int) -> list[Event]:
        return [
            Event(Explanation(kind, tuple(masks.indices(members)), GUARANTEES[code]), retracted)
            for kind, members, code, retracted in self.log[start:]
        ]

    def result(self, plan: Plan, stopped: Stop | None, earlier: Result | None, engine: EngineName) -> Result:
        """The first found of each kind, within the plan's limit."""
        counts = plan.listed(len(self.axps), len(self.cxps), earlier)
        if sum(counts) < len(self.axps) + len(self.cxps) and stopped in (None, "depth"):
            stopped = "limit"
        axps, cxps = (
            Explanations.from_ints(kind, self.n, dict(islice(self.of(kind).items(), count)))
            for kind, count in zip(KINDS, counts, strict=True)
        )
        # A `tested` AXp may be false, and so hide the true ones that contain it.
        doubt = TESTED in self.axps.values()
        through = 0 if doubt else {None: self.n, "depth": min(plan.depth, self.n)}.get(stopped, 0)
        # Without the flips, a continued search could accept part of a known AXp.
        flips = tuple(self.flips) if doubt or stopped else ()
        return Result(axps, cxps, stopped, engine, shortest_through=through, flips=flips)
