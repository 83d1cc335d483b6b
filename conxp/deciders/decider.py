"""What a decider is."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from conxp.deciders.cheapest import Best, Wanted
from conxp.encodings.inequalities import Condition
from conxp.engine import masks
from conxp.engine.ledger import Event
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Clock, OutOfTime, Plan
from conxp.engine.results import KINDS, PROVED, EngineName, Explanation, Explanations, Kind, Result
from conxp.engine.saturation import SharedSets
from conxp.errors import ConxpError


class Decider(Oracles):
    """One way to answer a family's monotone question, under one call's options and time limit.

    As oracles, it is that question: does every erasure outside this mask keep the prediction?
    """

    name: EngineName

    def __init__(self, source: Oracles, plan: Plan, clock: Clock) -> None:
        self.source, self.n, self.plan, self.clock = source, source.n, plan, clock

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def live(self) -> np.ndarray:
        return self.source.live

    @property
    def exact(self) -> bool:
        """Whatever it says is proved."""
        return self.is_monotone and not self.plan.assume_monotone

    @abstractmethod
    def explain(self, rows: np.ndarray, earlier: Sequence[Result | None]) -> list[Result]: ...

    @abstractmethod
    def saturate(self, rows: np.ndarray, earlier: Sequence[Result], shared: SharedSets) -> list[Result]: ...

    @abstractmethod
    def judge(
        self, rows: np.ndarray, kind: Kind, sets: np.ndarray, where: np.ndarray | bool = True
    ) -> np.ndarray:
        """uint8[rows, sets]: the guarantee's code for each minimal explanation that `where` asks about."""

    @abstractmethod
    def refute(self, rows: np.ndarray, kept: np.ndarray) -> list[np.ndarray | None]:
        """For each row and set, a mask that keeps the set yet changes the prediction, if one is found."""

    @abstractmethod
    def smallest(self, row: int, kind: Kind, wanted: Wanted) -> Best: ...

    def confirmed(self, row: int, claims: Explanations) -> Explanations:
        """Those that hold, with the guarantee that they have earned."""
        (codes,) = self.judge(np.array([row]), claims.kind, claims.masks())
        return replace(claims, codes=codes)[codes > 0]

    def prepare(self, rows: np.ndarray) -> None:
        """Do now whatever work these rows can share."""

    def inequalities(self, row: int, kind: Kind) -> Condition | None:
        """The sets that contain an explanation of this kind, where that can be stated for a solver."""
        return None

    def cxp_with(self, row: int, concept: int) -> tuple[tuple[int, ...] | None, bool]:
        """A proved CXp that holds the concept, or else whether there is sure to be none."""
        best = self.smallest(row, "cxp", Wanted.of(self.n, None, [concept], ()))
        return best.concepts if best.guarantee == "proved" else None, best.status == "none"

    def events(self, row: int, earlier: Result | None) -> Iterator[Event]:
        """From ever longer listings. Ends by raising `OutOfTime`, if it comes to that."""
        told = {*earlier.axps, *earlier.cxps} if earlier else set()
        result, limit = None, 16
        while result is None or result.stopped == "limit":
            self.plan, limit = replace(self.plan, limit=limit), 2 * limit
            (result,) = self.explain(np.array([row]), [None])
            if self.clock.stopped == "interrupt":
                raise KeyboardInterrupt
            for explanation in sorted({*result.axps, *result.cxps} - told, key=shortest_first):
                self.clock.check()
                told.add(explanation)
                yield Event(explanation)
        if result.stopped == "size":
            raise ConxpError(f"There are more than {result.count:,} explanations, too many to list.")
        if result.stopped:
            raise OutOfTime

    def joined(self, result: Result, earlier: Result | None) -> Result:
        """The closed form and the table list afresh, which is quicker than continuing. Nothing is lost."""
        if earlier is None:
            return result
        places = {}
        for kind in KINDS:
            both = np.concatenate([earlier.of(kind).bits, result.of(kind).bits])
            places[kind] = both[np.sort(masks.distinct_in_order(both))]
        counts = self.plan.listed(len(places["axp"]), len(places["cxp"]), earlier)
        axps, cxps = (
            Explanations.sorted(kind, result.axps.n, places[kind][:count], PROVED)
            for kind, count in zip(KINDS, counts, strict=True)
        )
        through = result.shortest_through if len(axps) == len(places["axp"]) else 0
        cut = sum(counts) < len(places["axp"]) + len(places["cxp"])
        return replace(
            result,
            axps=axps,
            cxps=cxps,
            stopped="limit" if cut else result.stopped,
            shortest_through=max(through, earlier.shortest_through),
        ).costing(earlier, 0, 0, result.seconds)


def shortest_first(explanation: Explanation) -> tuple[int, Kind, tuple[int, ...]]:
    return len(explanation), explanation.kind, explanation.concepts
