"""The general engine as a decider: it runs the per-image algorithms in lock-step, over any oracles."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from conxp.deciders.cheapest import Best, Wanted
from conxp.deciders.decider import Decider
from conxp.deciders.hitting_sets import by_hitting_sets
from conxp.engine import lockstep, masks, saturation
from conxp.engine.checks import Checks
from conxp.engine.ledger import Event, Ledger
from conxp.engine.lockstep import Meter, Task
from conxp.engine.naive import naive
from conxp.engine.oracle import MAX_TABLE, Oracles
from conxp.engine.plan import Clock, OutOfTime, Plan
from conxp.engine.results import EngineName, Kind, Result, Stop
from conxp.engine.small_sets import cheapest_by_size
from conxp.engine.tested import MOST_TRIED, SearchingChecks, Verdict
from conxp.engine.xpenum import xpenum

if TYPE_CHECKING:
    from conxp.engine.compiled.bulk import Bulk

WIDTH = 192
"""Images in lock-step: enough to fill a batch, while their solvers and caches stay small."""
BLOCK_WIDTH = 4
"""The same for algorithms that ask in blocks of their own."""
MOST_THOROUGH = 24
"""Up to this many concepts, `smallest` tries all subsets of 16 erasable ones: that proves most answers."""


class Search(Decider):
    """Exact over monotone oracles. Over others, a flip is certain, but its absence may be only tested."""

    name: EngineName = "solver"

    def __init__(self, source: Oracles, plan: Plan, clock: Clock) -> None:
        super().__init__(source, plan, clock)
        self.is_monotone = self.oracles.is_monotone

    @property
    def oracles(self) -> Oracles:
        """What the algorithms ask."""
        return self.source

    @cached_property
    def prover(self) -> Callable[[int, np.ndarray, float], Verdict] | None:
        """Decides a row's erasable set, given as bool[n], within so many seconds."""
        if not getattr(self.oracles, "affine_in_mask", False):  # a predicate loads no torch
            return None
        from conxp.encodings.prover import prover_of

        return prover_of(self.oracles)

    @property
    def width(self) -> int:
        return max(1, min(WIDTH, lockstep.masks_in_memory(self.oracles) // (4 * self.n + 1024)))

    @property
    def block(self) -> int:
        return max(1, min(1 << 14, lockstep.masks_in_memory(self.oracles) // BLOCK_WIDTH))

    def checks(self, row: int, found: Ledger, most_tried: int = MOST_TRIED) -> Checks:
        if self.is_monotone or self.plan.assume_monotone:
            return Checks(self.oracles, self.plan, found)
        prove = self.prover
        prover = None if prove is None else lambda erasable: prove(row, erasable, self.clock.remaining)
        return SearchingChecks(
            self.oracles, self.plan, found, masks.to_int(self.live[row]), prover, most_tried
        )

    def enumerator(self, checks: Checks) -> Task[Stop | None]:
        if self.plan.method == "naive":
            return naive(checks, self.clock, self.block)
        return xpenum(checks, self.clock)

    @property
    def in_bulk(self) -> bool:
        """XpEnum's steps can be compiled where one call answers the question, and seeds come in any order."""
        plan = self.plan
        return (
            plan.method != "naive" and plan.seeds == "maximal" and (self.is_monotone or plan.assume_monotone)
        )

    def _bulks(self, meter: Meter, rows: np.ndarray, earlier: Sequence[Result | None]) -> Iterator[Bulk]:
        with self.clock.paused():  # imported here, so that other searches do not load Numba
            from conxp.engine.compiled.bulk import Bulk, images_at_once
        size = images_at_once(self.oracles)
        for start in range(0, len(rows), size):
            yield Bulk(meter, self.plan, rows[start : start + size], earlier[start : start + size])

    def _explain_in_bulk(self, rows: np.ndarray, earlier: Sequence[Result | None]) -> list[Result]:
        meter, started = Meter(self.oracles, self.clock), time.perf_counter()
        results: list[Result] = []
        hard: list[int] = []
        for bulk in self._bulks(meter, rows, earlier):
            with self.clock:
                for _ in bulk.rounds():
                    pass
            done, results = len(results), results + bulk.results()
            hard += [done + place for place in sorted(bulk.hard)]
            if self.clock.stopped:
                break
        results = self._costed(dict(enumerate(results)), rows, earlier, meter, started)
        if hard:
            ended = self._explain_in_lockstep(rows[hard], [results[index] for index in hard])
            for index, result in zip(hard, ended, strict=True):
                results[index] = result
        return results

    def explain(self, rows: np.ndarray, earlier: Sequence[Result | None]) -> list[Result]:
        return (self._explain_in_bulk if self.in_bulk else self._explain_in_lockstep)(rows, earlier)

    def _explain_in_lockstep(self, rows: np.ndarray, earlier: Sequence[Result | None]) -> list[Result]:
        width = BLOCK_WIDTH if self.plan.method == "naive" else self.width
        return self._collect(rows, earlier, lambda checks, _: self.enumerator(checks), width, self.plan)

    def saturate(
        self, rows: np.ndarray, earlier: Sequence[Result], shared: saturation.SharedSets
    ) -> list[Result]:
        def task(checks: Checks, index: int) -> Task[Stop | None]:
            yield from saturation.saturate(checks, shared, self.clock, self.block)
            retracted = any(retraction for *_, retraction in checks.found.log)
            return earlier[index].stopped or ("limit" if retracted else None)

        return [
            replace(after, shortest_through=before.shortest_through)
            for before, after in zip(
                earlier, self._collect(rows, earlier, task, BLOCK_WIDTH, Plan(limit=None)), strict=True
            )
        ]

    def _collect(
        self,
        rows: np.ndarray,
        earlier: Sequence[Result | None],
        algorithm: Callable[[Checks, int], Task[Stop | None]],
        width: int,
        plan: Plan,
    ) -> list[Result]:
        meter, started = Meter(self.oracles, self.clock), time.perf_counter()
        running: dict[int, Ledger] = {}
        results: dict[int, Result] = {}

        def task(index: int) -> Task[None]:
            found = running[index] = Ledger(self.n, earlier[index])
            stopped = yield from algorithm(self.checks(int(rows[index]), found), index)
            results[index] = found.result(plan, stopped, earlier[index], "solver")
            del running[index]

        with self.clock:
            lockstep.run(meter, ((row, task(index)) for index, row in enumerate(rows.tolist())), width)
        for index, found in running.items():
            results.setdefault(index, found.result(plan, self.clock.stopped, earlier[index], "solver"))
        return self._costed(results, rows, earlier, meter, started)

    def _costed(
        self,
        results: dict[int, Result],
        rows: np.ndarray,
        earlier: Sequence[Result | None],
        meter: Meter,
        started: float,
    ) -> list[Result]:
        """Those that are missing never had their turn."""
        nothing = Result.empty(self.n, self.clock.stopped, "solver")
        calls, batches = meter.calls[rows].tolist(), meter.batches[rows].tolist()
        per_call = (time.perf_counter() - started) / max(sum(calls), 1)
        return [
            (results.get(index) or (before or nothing).cut_short(self.clock.stopped)).costing(
                before, calls[index], batches[index], per_call * calls[index]
            )
            for index, before in enumerate(earlier)
        ]

    def events(self, row: int, earlier: Result | None) -> Iterator[Event]:
        if self.in_bulk:
            (bulk,) = self._bulks(Meter(self.oracles, self.clock), np.array([row]), [earlier])
            yield from bulk.events()
            (earlier,) = bulk.results()
            if not bulk.hard:
                return
        found = Ledger(self.n, earlier)
        told = len(found.log)
        task = self.enumerator(self.checks(row, found))
        try:
            for _ in lockstep.rounds(Meter(self.oracles, self.clock), [(row, task)], 1):
                news, told = found.events(told), len(found.log)
                yield from news
        except OutOfTime, KeyboardInterrupt:
            yield from found.events(told)  # a last retraction must not be lost
            raise

    def judge(
        self, rows: np.ndarray, kind: Kind, sets: np.ndarray, where: np.ndarray | bool = True
    ) -> np.ndarray:
        codes = np.zeros((len(rows), len(sets)), np.uint8)
        asked = np.broadcast_to(where, codes.shape)

        def task(index: int, row: int) -> Task[None]:
            own, checks = codes[index, asked[index]], self.checks(row, Ledger(self.n))
            yield from saturation.judge(checks, kind, sets[asked[index]], own, self.block)
            codes[index, asked[index]] = own

        tasks = ((row, task(index, row)) for index, row in enumerate(rows.tolist()) if asked[index].any())
        # A few sets make small questions, which need many images to fill a batch.
        width = min(self.width, BLOCK_WIDTH * max(1, self.block // max(1, sets.size)))
        lockstep.run(Meter(self.oracles, self.clock), tasks, width)
        return codes

    def refute(self, rows: np.ndarray, kept: np.ndarray) -> list[np.ndarray | None]:
        flips: list[int | None] = [None] * len(rows)
        shared: dict[int, Checks] = {}

        def task(index: int, row: int) -> Task[None]:
            if row not in shared:
                checks = self.checks(row, Ledger(self.n), MAX_TABLE)
                yield from checks.prepare()
                shared.setdefault(row, checks)
            flips[index] = yield from shared[row].refute(masks.to_int(~kept[index]))

        width = max(1, min(self.width, lockstep.masks_in_memory(self.oracles) >> MAX_TABLE))
        tasks = ((row, task(index, row)) for index, row in enumerate(rows.tolist()))
        # Without logits, each search builds on what the last has learnt.
        lockstep.run(Meter(self.oracles, self.clock), tasks, width if self.oracles.graded else 1)
        return [None if flip is None else ~masks.to_mask(flip, self.n) for flip in flips]

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return np.array([1.0 if flip is None else -1.0 for flip in self.refute(rows, masks)]).reshape(-1, 1)

    def smallest(self, row: int, kind: Kind, wanted: Wanted) -> Best:
        checks = self.checks(row, Ledger(self.n), MAX_TABLE if self.n <= MOST_THOROUGH else MOST_TRIED)
        meter = Meter(self.oracles, self.clock)
        if kind == "axp" or not isinstance(checks, SearchingChecks) or wanted.include.any():
            return by_hitting_sets(checks, meter, row, kind, wanted)
        # Where AXps can only be tested, trying all cheaper sets is the one way to prove a CXp the cheapest.
        first = Meter(self.oracles, Clock(self.clock.remaining / 2))
        found, floor = cheapest_by_size(
            lambda sets: ~first.kept(row, ~sets),
            wanted.include,
            self.live[row] & ~wanted.exclude,
            wanted.costs,
            None,
            first.clock,
        )
        short = Best.of("cxp", found, wanted.costs, floor)  # minimal, as all its subsets came before it
        if short.status in ("optimal", "none") or first.clock.stopped == "interrupt":
            return short
        searched = by_hitting_sets(checks, meter, row, kind, wanted, short.bound)
        best = min(short, searched, key=lambda answer: answer.cost)
        return replace(best, bound=min(best.cost, searched.bound))
