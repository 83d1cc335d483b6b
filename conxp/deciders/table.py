"""Few concepts: ask every mask once, and read the monotone question and all explanations off the answers.

A row's table covers its live concepts alone. It is packed, and bit m says that every superset of mask m keeps
the prediction.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np

from conxp.deciders.cheapest import Best, Wanted
from conxp.deciders.decider import Decider
from conxp.deciders.search import Search
from conxp.engine import masks as sets
from conxp.engine.ledger import Event
from conxp.engine.lockstep import Meter
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import KINDS, PROVED, EngineName, Explanations, Kind, Result, Stop
from conxp.engine.saturation import SharedSets


class Table(Search):
    """What is not read off the tables comes from the general engine, which asks them."""

    name: EngineName = "table"
    is_monotone = True

    def __init__(self, source: Oracles, plan: Plan, clock: Clock) -> None:
        super().__init__(source.source if isinstance(source, Table) else source, plan, clock)
        self.tables: dict[int, np.ndarray] = {} if source.tables is None else source.tables
        self.meter, self.sparse = Meter(self.source, clock), self.source.is_sparse
        self.begun: dict[int, np.ndarray] = {}
        """The first answers of rows whose tables were cut short."""

    @property
    def oracles(self) -> Oracles:
        return self

    def prepare(self, rows: np.ndarray) -> None:
        missing = np.array(sorted({*rows.tolist()}.difference(self.tables)), int)
        for places, width in self.source.alike(missing) if len(missing) else ():
            safe = np.packbits(self._answers(missing[places], width), axis=1, bitorder="little")
            for concept, has in enumerate(_having(width)):
                safe &= _toggled(safe, concept) | has
            self.tables.update(zip(missing[places].tolist(), safe, strict=True))

    def _answers(self, rows: np.ndarray, width: int) -> np.ndarray:
        begun = [self.begun.get(row, np.zeros(0, bool)) for row in rows.tolist()]
        done = min(map(len, begun))
        parts = [np.array([answers[:done] for answers in begun])]
        try:
            for part in self.meter.live_batches(rows, sets.all_masks(width)[done:]):
                parts.append(part)  # one at a time, so that a stop keeps them
        except BaseException:
            self.begun.update(zip(rows.tolist(), np.concatenate(parts, axis=1), strict=True))
            raise
        return np.concatenate(parts, axis=1)

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        distinct, which = np.unique(rows, return_inverse=True)
        self.prepare(distinct)
        if self.sparse:
            index = np.einsum("ij,ij->i", masks, _bit_values(self.live[distinct])[which])
        else:
            index = sets.pack(masks)[:, 0].astype(np.intp)
        tables = [np.zeros(0, np.uint8), *(self.tables[row] for row in distinct.tolist())]
        places = np.cumsum([len(table) for table in tables])[which] + (index >> 3)
        return (np.concatenate(tables)[places] >> (index & 7) & 1)[:, None] - 0.5

    def _minimal(self, rows: np.ndarray, kind: Kind) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Places in `rows`, with bool[places, sets] for their explanations.

        An AXp is a least safe mask, and a CXp is what a greatest unsafe one lacks.
        """
        self.prepare(rows)
        for places, width in self.source.alike(rows):
            safe = np.array([self.tables[row] for row in rows[places].tolist()])
            found = safe.copy() if kind == "axp" else ~safe
            for concept, has in enumerate(_having(width)):
                found &= ~(_toggled(safe, concept) & has) if kind == "axp" else _toggled(safe, concept) | has
            found = np.unpackbits(found, axis=1, count=1 << width, bitorder="little").view(bool)
            yield places, found if kind == "axp" else found[:, ::-1]

    def everything(self, rows: np.ndarray, kind: Kind) -> list[np.ndarray]:
        """Each row's explanations, in order, as rows of bits."""
        return self._as_bits(rows, self._minimal(rows, kind))

    def _as_bits(self, rows: np.ndarray, marked: Iterator[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
        listed: dict[int, np.ndarray] = {}
        for places, found in marked:
            owners, own = np.divmod(np.flatnonzero(found), found.shape[1])
            own = own[np.lexsort((np.bitwise_count(own), owners))]
            bits = own.view(np.uint64)[:, None]
            if self.sparse:
                bits = sets.spread(own, self.source.columns(rows[places])[owners], self.n)
            ends = pairwise(owners.searchsorted(range(len(places) + 1)).tolist())
            listed.update(zip(places.tolist(), (bits[start:end] for start, end in ends), strict=True))
        return [listed[place] for place in range(len(rows))]

    def judge(
        self, rows: np.ndarray, kind: Kind, members: np.ndarray, where: np.ndarray | bool = True
    ) -> np.ndarray:
        codes, weights = np.zeros((len(rows), len(members)), np.uint8), members.T.astype(np.float32)
        asked = np.flatnonzero(np.broadcast_to(where, codes.shape).any(1))
        for places, found in self._minimal(rows[asked], kind):
            live, size = self.live[rows[asked[places]]], found.shape[1]
            # A member that is not live takes the set past the table's end.
            index = (np.where(live, _bit_values(live), size).astype(np.float32) @ weights).astype(np.intp)
            codes[asked[places]] = np.take_along_axis(found, index & size - 1, 1) & (index < size)
        return codes * np.uint8(PROVED) * where

    def refute(self, rows: np.ndarray, kept: np.ndarray) -> list[np.ndarray | None]:
        """The table knows that there is a flip, but not which."""
        return Search(self.source, self.plan, self.clock).refute(rows, kept)

    def smallest(self, row: int, kind: Kind, wanted: Wanted) -> Best:
        with self.clock:
            (bits,) = self.everything(np.array([row]), kind)
            return Best.of(kind, wanted.cheapest(sets.unpack(bits, self.n)), wanted.costs, math.inf)
        return Best.of(kind, None, wanted.costs, 0)

    def saturate(self, rows: np.ndarray, earlier: Sequence[Result], shared: SharedSets) -> list[Result]:
        if self.plan.solver:
            self.prepare(rows)
            return super().saturate(rows, earlier, shared)
        results: list[Result] = []
        with self.clock:
            for part in self.source.parts(rows):
                self.prepare(own := rows[part])
                gains = (self._as_bits(own, self._shrunk(own, kind, shared[kind])) for kind in KINDS)
                for before, *bits in zip(earlier[part], *gains, strict=True):
                    axps, cxps = (
                        Explanations.sorted(kind, self.n, np.vstack([before.of(kind).bits, new]), PROVED)
                        for kind, new in zip(KINDS, bits, strict=True)
                    )
                    stopped = before.stopped or "limit"
                    results.append(replace(before, axps=axps, cxps=cxps, stopped=stopped, engine=self.name))
        return results

    def _shrunk(
        self, rows: np.ndarray, kind: Kind, bits: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Like `_minimal`, for what these sets shrink to when later concepts go first."""
        for places, width in self.source.alike(rows):
            safe = np.array([self.tables[row] for row in rows[places].tolist()])
            safe = np.unpackbits(safe, axis=1, count=1 << width, bitorder="little").view(bool)
            weak, found = safe if kind == "axp" else ~safe[:, ::-1], np.zeros_like(safe)
            values = _bit_values(self.live[rows[places]]).astype(np.float32)
            for block in np.array_split(bits, len(bits) * (len(places) + self.n) // (1 << 22) + 1):
                self.clock.check()
                index = values @ sets.unpack(block, self.n).T.astype(np.float32)
                np.put_along_axis(found, index.astype(np.intp), True, 1)
            found &= weak
            for concept in reversed(range(width)):
                halves, spare = found.reshape(-1, 2, 1 << concept), weak.reshape(-1, 2, 1 << concept)[:, 0]
                halves[:, 0] |= halves[:, 1] & spare
                halves[:, 1] &= ~spare
            yield places, found

    def events(self, row: int, earlier: Result | None) -> Iterator[Event]:
        return (Search if self.plan.solver else Decider).events(self, row, earlier)

    def explain(self, rows: np.ndarray, earlier: Sequence[Result | None]) -> list[Result]:
        clock, meter, started = self.clock, self.meter, time.perf_counter()
        jobs = list(zip(rows.tolist(), earlier, strict=True))
        self.begun |= {row: before.answers for row, before in jobs if before and before.answers is not None}
        results: list[Result] = []
        with clock:
            for part in self.source.parts(rows):
                self.prepare(rows[part])
                if self.plan.solver:
                    results += super().explain(rows[part], earlier[part])
                    continue
                clock.check()
                listed = map(
                    self._listed,
                    self.everything(rows[part], "axp"),
                    self.everything(rows[part], "cxp"),
                    strict=False,
                )
                results += map(self.joined, listed, earlier[part], strict=False)
        nothing = Result.empty(self.n, clock.stopped, self.name)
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
            self.name,
            shortest_through=through,
        )


def _bit_values(live: np.ndarray) -> np.ndarray:
    """What each live concept adds to the number of a mask in its row's table."""
    return live << live.cumsum(1, np.int32) >> 1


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
