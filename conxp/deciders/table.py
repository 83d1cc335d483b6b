"""Few concepts: ask every mask once, and read the monotone question and all explanations off the answers.

A table is a row of packed bits. Bit m says that every superset of mask m keeps the prediction.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from conxp.deciders.cheapest import Best, Wanted
from conxp.deciders.decider import Decider
from conxp.deciders.search import Search
from conxp.engine import masks as sets
from conxp.engine.ledger import Event
from conxp.engine.lockstep import Meter
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import PROVED, EngineName, Explanations, Kind, Result, Stop
from conxp.engine.saturation import SharedSets


class Table(Search):
    """What is not read off the tables comes from the general engine, which asks them."""

    name: EngineName = "table"
    is_monotone = True

    def __init__(self, source: Oracles, plan: Plan, clock: Clock) -> None:
        super().__init__(source.source if isinstance(source, Table) else source, plan, clock)
        self.tables: dict[int, np.ndarray] = {} if source.tables is None else source.tables
        self.meter = Meter(self.source, clock)
        self.begun: dict[int, np.ndarray] = {}
        """The first answers of rows whose tables were cut short."""

    @property
    def oracles(self) -> Oracles:
        return self

    def _parts(self, rows: np.ndarray) -> list[slice]:
        step = self.source.shared_rows
        return [slice(start, start + step) for start in range(0, len(rows), step)]

    def prepare(self, rows: np.ndarray) -> None:
        missing = np.array([row for row in np.unique(rows).tolist() if row not in self.tables], int)
        for part in self._parts(missing):
            safe = np.packbits(self._answers(missing[part]), axis=1, bitorder="little")
            for concept, has in enumerate(_having(self.n)):
                safe &= _toggled(safe, concept) | has
            self.tables.update(zip(missing[part].tolist(), safe, strict=True))

    def _answers(self, rows: np.ndarray) -> np.ndarray:
        begun = [self.begun.get(row, np.zeros(0, bool)) for row in rows.tolist()]
        done = min(map(len, begun))
        parts = [np.array([answers[:done] for answers in begun])]
        try:
            for part in self.meter.grid_batches(self.source.kept_grid, rows, sets.all_masks(self.n)[done:]):
                parts.append(part)  # one at a time, so that a stop keeps them
        except BaseException:
            self.begun.update(zip(rows.tolist(), np.concatenate(parts, axis=1), strict=True))
            raise
        return np.concatenate(parts, axis=1)

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        self.prepare(rows)
        distinct, which = np.unique(rows, return_inverse=True)
        index = sets.pack(masks)[:, 0].astype(np.intp)
        tables = np.array([self.tables[row] for row in distinct.tolist()], np.uint8, ndmin=2)
        return (tables[which, index >> 3] >> (index & 7) & 1)[:, None] - 0.5

    def _minimal(self, rows: np.ndarray, kind: Kind) -> np.ndarray:
        """bool[rows, sets]: an AXp is a least safe mask, and a CXp what a greatest unsafe one lacks."""
        self.prepare(rows)
        safe = np.array([self.tables[row] for row in rows.tolist()])
        found = safe.copy() if kind == "axp" else ~safe
        for concept, has in enumerate(_having(self.n)):
            found &= ~(_toggled(safe, concept) & has) if kind == "axp" else _toggled(safe, concept) | has
        found = np.unpackbits(found, axis=1, count=1 << self.n, bitorder="little").view(bool)
        return found if kind == "axp" else found[:, ::-1]

    def everything(self, rows: np.ndarray, kind: Kind) -> list[np.ndarray]:
        """Each row's explanations, in order, as rows of bits."""
        found = map(np.flatnonzero, self._minimal(rows, kind))
        return [own[np.bitwise_count(own).argsort(kind="stable")].astype(np.uint64)[:, None] for own in found]

    def judge(
        self, rows: np.ndarray, kind: Kind, members: np.ndarray, where: np.ndarray | bool = True
    ) -> np.ndarray:
        codes = np.zeros((len(rows), len(members)), np.uint8)
        places = np.flatnonzero(np.broadcast_to(where, codes.shape).any(1))
        for part in (places[part] for part in self._parts(places)):
            codes[part] = PROVED * self._minimal(rows[part], kind)[:, sets.pack(members)[:, 0]]
        return codes * where

    def refute(self, rows: np.ndarray, kept: np.ndarray) -> list[np.ndarray | None]:
        """The table knows that there is a flip, but not which."""
        return Search(self.source, self.plan, self.clock).refute(rows, kept)

    def smallest(self, row: int, kind: Kind, wanted: Wanted) -> Best:
        with self.clock:
            (bits,) = self.everything(np.array([row]), kind)
            return Best.of(kind, wanted.cheapest(sets.unpack(bits, self.n)), wanted.costs, math.inf)
        return Best.of(kind, None, wanted.costs, 0)

    def saturate(self, rows: np.ndarray, earlier: Sequence[Result], shared: SharedSets) -> list[Result]:
        self.prepare(rows[[not result.complete for result in earlier]])
        return super().saturate(rows, earlier, shared)

    def events(self, row: int, earlier: Result | None) -> Iterator[Event]:
        return (Search if self.plan.solver else Decider).events(self, row, earlier)

    def explain(self, rows: np.ndarray, earlier: Sequence[Result | None]) -> list[Result]:
        clock, meter, started = self.clock, self.meter, time.perf_counter()
        jobs = list(zip(rows.tolist(), earlier, strict=True))
        self.begun |= {row: before.answers for row, before in jobs if before and before.answers is not None}
        results: list[Result] = []
        with clock:
            for part in self._parts(rows):
                self.prepare(rows[part])
                if self.plan.solver:
                    results += super().explain(rows[part], earlier[part])
                    continue
                clock.check()
                listed = map(
                    self._listed, self.everything(rows[part], "axp"), self.everything(rows[part], "cxp")
                )
                results += map(self.joined, listed, earlier[part])
        nothing = Result.empty(self.n, clock.stopped, "table")
        results += [
            replace(before or nothing, stopped=clock.stopped, answers=self.begun.get(row))
            for row, before in jobs[len(results) :]
        ]
        seconds = (time.perf_counter() - started) / max(len(rows), 1)
        return [
            result.costing(before, int(meter.calls[row]), int(meter.batches[row]), seconds)
            for result, (row, before) in zip(results, jobs, strict=True)
        ]

    def _listed(self, axps: np.ndarray, cxps: np.ndarray) -> Result:
        plan, total, through = self.plan, len(axps) + len(cxps), self.n
        stopped: Stop | None = None
        if plan.method == "naive":
            axps, cxps = (found[sets.sizes(found) <= plan.depth] for found in (axps, cxps))
            stopped, through = "depth" if len(axps) + len(cxps) < total else None, min(plan.depth, self.n)
        counts = plan.listed(len(axps), len(cxps))
        if sum(counts) < len(axps) + len(cxps):
            stopped = "limit"
        if counts[0] < len(axps):
            through = max(int(sets.sizes(axps)[counts[0]]) - 1, 0)
        return Result(
            Explanations("axp", self.n, axps[: counts[0]].copy(), np.full(counts[0], PROVED, np.uint8)),
            Explanations("cxp", self.n, cxps[: counts[1]].copy(), np.full(counts[1], PROVED, np.uint8)),
            stopped,
            "table",
            shortest_through=through,
        )


@cache
def _having(width: int) -> np.ndarray:
    """For each concept, the table of the masks that have it."""
    return np.packbits(sets.all_masks(width).T, axis=1, bitorder="little")


def _toggled(tables: np.ndarray, concept: int) -> np.ndarray:
    """Each mask's entry becomes that of the mask that differs from it in this concept."""
    if concept < 3:
        has = _having(3)[concept]
        return (tables & has) >> (1 << concept) | (tables & ~has) << (1 << concept)
    return tables.reshape(len(tables), -1, 2, 1 << concept - 3)[:, :, ::-1].reshape(tables.shape)
