"""The general engine: run the per-image algorithms over a family of oracles, and collect their results."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conxp.engine import lockstep, masks, saturation
from conxp.engine.checks import Checks
from conxp.engine.findings import Event, Findings
from conxp.engine.lockstep import Meter, Task
from conxp.engine.naive import naive
from conxp.engine.oracle import Oracles
from conxp.engine.plan import MAX_TABLE, Clock, OutOfTime, Plan
from conxp.engine.results import TESTED, Kind, Result, Stop
from conxp.engine.tested import MOST_TRIED, SearchingChecks, Verdict
from conxp.engine.xpenum import xpenum

WIDTH = 192
"""Images in lock-step: enough to fill a batch, while their solvers and caches stay small."""
BLOCK_WIDTH = 4
"""The same for algorithms that ask in blocks of their own."""


@dataclass(frozen=True)
class Engine:
    oracles: Oracles
    plan: Plan
    clock: Clock
    prover: Callable[[int, np.ndarray, float], Verdict] | None = None
    """Decides a row's erasable set, given as bool[n], within so many seconds."""

    @property
    def width(self) -> int:
        return max(1, min(WIDTH, lockstep.masks_in_memory(self.oracles) // (4 * self.oracles.n + 1024)))

    @property
    def block(self) -> int:
        return max(1, min(1 << 14, lockstep.masks_in_memory(self.oracles) // BLOCK_WIDTH))

    def checks(self, row: int, found: Findings, most_tried: int = MOST_TRIED) -> Checks:
        if self.oracles.is_monotone or self.plan.assume_monotone:
            return Checks(self.oracles, self.plan, found)
        prove = self.prover
        prover = None if prove is None else lambda erasable: prove(row, erasable, self.clock.remaining)
        return SearchingChecks(self.oracles, self.plan, found, prover, most_tried)

    def enumerator(self, checks: Checks) -> Task[Stop | None]:
        if self.plan.method == "naive":
            return naive(checks, self.clock, self.block)
        return xpenum(checks, self.clock)

    def explain(self, rows: np.ndarray, earlier: Sequence[Result | None]) -> list[Result]:
        width = BLOCK_WIDTH if self.plan.method == "naive" else self.width
        return self._collect(rows, earlier, lambda checks, _: self.enumerator(checks), width)

    def saturate(self, rows: np.ndarray, earlier: Sequence[Result], pool: saturation.Pool) -> list[Result]:
        def task(checks: Checks, index: int) -> Task[Stop | None]:
            before = earlier[index]
            if not before.complete:
                yield from saturation.saturate(checks, pool, self.clock, self.block)
            retracted = any(retraction for *_, retraction in checks.found.log)
            return before.stopped or ("limit" if retracted else None)

        unlimited = replace(self, plan=replace(self.plan, limit=None))
        return [
            replace(after, shortest_through=before.shortest_through)
            for before, after in zip(
                earlier, unlimited._collect(rows, earlier, task, BLOCK_WIDTH), strict=True
            )
        ]

    def _collect(
        self,
        rows: np.ndarray,
        earlier: Sequence[Result | None],
        algorithm: Callable[[Checks, int], Task[Stop | None]],
        width: int,
    ) -> list[Result]:
        meter, started = Meter(self.oracles, self.clock), time.perf_counter()
        running: dict[int, Findings] = {}
        results: dict[int, Result] = {}

        def close(index: int, found: Findings, stopped: Stop | None) -> None:
            axps, cxps = self.plan.listed(len(found.axps), len(found.cxps), earlier[index])
            if axps + cxps < len(found.axps) + len(found.cxps) and stopped in (None, "depth"):
                stopped = "limit"
            listed = found.first("axp", axps), found.first("cxp", cxps)
            # A `tested` AXp may be false, and so hide the true ones that contain it.
            reach = {None: found.n, "depth": min(self.plan.depth, found.n)}.get(stopped, 0)
            through = 0 if TESTED in found.axps.values() else reach
            results[index] = Result(
                *listed, stopped, "solver", shortest_through=through, flips=found.evidence(stopped is None)
            )

        def task(index: int) -> Task[None]:
            found = running[index] = Findings(self.oracles.n, earlier[index])
            close(index, found, (yield from algorithm(self.checks(int(rows[index]), found), index)))
            del running[index]

        with self.clock:
            lockstep.run(meter, ((row, task(index)) for index, row in enumerate(rows.tolist())), width)
        for index, found in running.items():
            if index not in results:
                close(index, found, self.clock.stopped)

        nothing = Result.empty(self.oracles.n, self.clock.stopped, "solver")
        calls, batches = meter.calls[rows].tolist(), meter.batches[rows].tolist()
        per_call = (time.perf_counter() - started) / max(sum(calls), 1)
        return [
            (results.get(index) or (before or nothing).cut_short(self.clock.stopped)).costing(
                before, calls[index], batches[index], per_call * calls[index]
            )
            for index, before in enumerate(earlier)
        ]

    def events(self, row: int, earlier: Result | None) -> Iterator[Event]:
        """Ends by raising `OutOfTime`, if it comes to that."""
        found = Findings(self.oracles.n, earlier)
        told = len(found.log)
        task = self.enumerator(self.checks(row, found))
        try:
            for _ in lockstep.rounds(Meter(self.oracles, self.clock), [(row, task)], 1):
                news, told = found.events(told), len(found.log)
                yield from news
        except (OutOfTime, KeyboardInterrupt):
            yield from found.events(told)  # a last retraction must not be lost
            raise

    def judge(
        self, rows: np.ndarray, kind: Kind, sets: np.ndarray, where: np.ndarray | None = None
    ) -> np.ndarray:
        """uint8[rows, sets]: guarantees' codes. Pairs outside `where`, of the same shape, are left at 0."""
        codes = np.zeros((len(rows), len(sets)), np.uint8)
        asked = np.ones(codes.shape, bool) if where is None else where

        def task(index: int, row: int) -> Task[None]:
            own, checks = codes[index, asked[index]], self.checks(row, Findings(self.oracles.n))
            yield from saturation.judge(checks, kind, sets[asked[index]], own, self.block)
            codes[index, asked[index]] = own

        tasks = ((row, task(index, row)) for index, row in enumerate(rows.tolist()) if asked[index].any())
        # A few sets make small questions, which need many images to fill a batch.
        width = min(self.width, BLOCK_WIDTH * max(1, self.block // max(1, sets.size)))
        lockstep.run(Meter(self.oracles, self.clock), tasks, width)
        return codes

    def flips_within(self, rows: np.ndarray, erasable: np.ndarray) -> list[int | None]:
        """For each row and set, an erasure within the set that flips, if the search finds one."""
        flips: list[int | None] = [None] * len(rows)
        shared: dict[int, Checks] = {}

        def task(index: int, row: int) -> Task[None]:
            if row not in shared:
                checks = self.checks(row, Findings(self.oracles.n), MAX_TABLE)
                yield from checks.prepare()
                shared.setdefault(row, checks)
            flips[index] = yield from shared[row].refute(masks.to_int(erasable[index]))

        width = max(1, min(self.width, lockstep.masks_in_memory(self.oracles) >> MAX_TABLE))
        tasks = ((row, task(index, row)) for index, row in enumerate(rows.tolist()))
        # Without logits, each search builds on what the last has learnt.
        lockstep.run(Meter(self.oracles, self.clock), tasks, width if self.oracles.graded else 1)
        return flips


class Searched(Oracles):
    """The monotone question as well as a search can answer it: False is certain, True is only tested."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.source, self.n = engine, engine.oracles, engine.oracles.n

    def __len__(self) -> int:
        return len(self.source)

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        flips = self.engine.flips_within(rows, ~masks)
        return np.array([1.0 if flip is None else -1.0 for flip in flips]).reshape(-1, 1)
