"""The closed form as a decider: it runs the kernels on all cores."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from conxp.deciders.cheapest import Best, Wanted
from conxp.deciders.closed_form import optimum
from conxp.deciders.closed_form.candidates import candidates_of, mark_minimal, saturate_image
from conxp.deciders.closed_form.harm import harm_of, relative_margins
from conxp.deciders.closed_form.listing import list_block
from conxp.deciders.decider import Decider
from conxp.encodings.inequalities import Condition
from conxp.engine import masks
from conxp.engine.oracle import Linear, Oracles
from conxp.engine.plan import DEFAULT_LIMIT, Clock, OutOfTime, Plan
from conxp.engine.results import KINDS, PROVED, EngineName, Explanations, Kind, Result, Stop
from conxp.engine.saturation import SharedSets
from conxp.engine.threads import interruptibly

FIRST_ROUND = 4096
MOST_PER_IMAGE = 1 << 22
MOST_BYTES = 4 << 30
"""Past this much in one call's results, or that many explanations of one image, the search stops."""
STOPPED = np.ones(1, np.uint8)
"""Numba compiles or loads a kernel at its first call. With this flag, the call does no more than that."""


class ClosedForm(Decider):
    name: EngineName = "closed-form"
    graded = is_monotone = True
    linear: Linear

    def __init__(self, source: Oracles, plan: Plan, clock: Clock) -> None:
        super().__init__(source, plan, clock)
        assert source.linear is not None
        self.linear = source.linear

    def _worst(self, rows: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return relative_margins(self.linear, np.array(rows, np.int64), np.array(masks, order="C"))

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return self._worst(rows, masks)[0][:, None]

    def refute(self, rows: np.ndarray, kept: np.ndarray) -> list[np.ndarray | None]:
        return [
            None if left > 0 else mask | (self.linear.drops(row)[rival] <= 0)
            for row, mask, left, rival in zip(rows, kept, *self._worst(rows, kept), strict=True)
        ]

    def inequalities(self, row: int, kind: Kind) -> Condition:
        """In the very integers that the enumerator uses."""
        with self.clock.paused():
            harm = harm_of(self.linear, row)
        needs = harm.needs if kind == "axp" else harm.margins
        return Condition(np.minimum(harm.weights, needs[:, None]), needs, every=kind == "axp")

    def smallest(self, row: int, kind: Kind, wanted: Wanted) -> Best:
        return optimum.smallest(self.inequalities(row, kind), kind, wanted, self.clock)

    def cxp_with(self, row: int, concept: int) -> tuple[tuple[int, ...] | None, bool]:
        return optimum.cxp_with(self.inequalities(row, "cxp"), concept, self.clock)

    def explain(self, rows: np.ndarray, earlier: Sequence[Result | None]) -> list[Result]:
        """A large limit is approached in rounds, so that a stop finds both kinds listed and sorted."""
        plan, clock = self.plan, self.clock
        row_bytes = 8 * masks.word_count(self.n)
        most = min(MOST_PER_IMAGE, MOST_BYTES // (8 * row_bytes))
        most = most if plan.limit is None else min(most, plan.limit)
        limit = min(most, FIRST_ROUND, max(DEFAULT_LIMIT, MOST_BYTES // (row_bytes * len(rows) + 1)))
        results = self._round(rows, limit)
        while limit < most and not clock.stopped:
            unfinished = [index for index, result in enumerate(results) if result.stopped == "limit"]
            limit = min(most, 4 * limit)
            if not unfinished or len(unfinished) * limit * row_bytes > MOST_BYTES:
                break
            with clock:
                for index, new in zip(unfinished, self._round(rows[unfinished], limit), strict=True):
                    longer = new if new.stopped in (None, "limit", "depth") else results[index]
                    results[index] = longer.costing(results[index], 0, 0, new.seconds)
        for index, result in enumerate(results):
            if result.stopped == "limit" and result.count != plan.limit:
                results[index] = replace(result, stopped=clock.stopped or "size")
        return list(map(self.joined, results, earlier, strict=False))

    def _round(self, rows: np.ndarray, limit: int) -> list[Result]:
        plan, clock = self.plan, self.clock
        n, words = self.n, masks.word_count(self.n)
        depth = min(plan.depth, n) if plan.method == "naive" else n
        rows = rows.astype(np.int64)

        def work(block: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, list[list[int]], float]:
            started, out = time.perf_counter(), np.empty((len(block) * limit, words), np.uint64)
            summary = list_block(
                self.linear, block, int(limit), int(plan.axp_quota(limit)), int(depth), out, stop
            )
            out.resize((summary[:, :2].sum(), words), refcheck=False)
            return out, summary.tolist(), (time.perf_counter() - started) / max(len(block), 1)

        with clock.paused():
            work(rows[:0], STOPPED)
        size = max(1, min(len(rows) // 32, 64, (1 << 20) // (limit * words + 1)))
        started = time.perf_counter()
        blocks = in_threads(work, [rows[start : start + size] for start in range(0, len(rows), size)], clock)
        busy = sum(seconds * len(summary) for _, summary, seconds in blocks)
        wall_per_busy = (time.perf_counter() - started) / max(busy, 1e-12)

        endings: tuple[Stop | None, ...] = (None, "limit", "depth", clock.stopped)
        proved, results = np.full(limit, PROVED, np.uint8), []
        for out, summary, seconds in blocks:
            end = 0
            for axps, cxps, ending, through in summary:
                start, middle, end = end, end + axps, end + axps + cxps
                results.append(
                    Result(
                        Explanations("axp", n, out[start:middle], proved[:axps]),
                        Explanations("cxp", n, out[middle:end], proved[:cxps]),
                        endings[ending],
                        "closed-form",
                        seconds=seconds * wall_per_busy,
                        shortest_through=through,
                    )
                )
        return results

    def saturate(self, rows: np.ndarray, earlier: Sequence[Result], shared: SharedSets) -> list[Result]:
        clock = self.clock
        candidates = {kind: candidates_of(kind == "axp", shared[kind], self.n, clock) for kind in KINDS}
        used: list[int] = []

        def grown(index: int, kind: Kind, stop: np.ndarray) -> Explanations:
            own = earlier[index].of(kind)
            bits = saturate_image(self.linear, int(rows[index]), np.array(own.bits), candidates[kind], stop)
            return Explanations(kind, self.n, bits, np.broadcast_to(np.uint8(PROVED), len(bits)))

        def work(index: int, stop: np.ndarray) -> tuple[Result, bool]:
            before, started = earlier[index], time.perf_counter()
            if stop[0] or sum(used) > MOST_BYTES:
                return replace(before, stopped="size"), bool(stop[0])
            axps, cxps = grown(index, "axp", stop), grown(index, "cxp", stop)
            used.append(axps.bits.nbytes + cxps.bits.nbytes)
            after = replace(
                before, axps=axps, cxps=cxps, stopped=before.stopped or "limit", engine="closed-form"
            )
            return after.costing(before, 0, 0, time.perf_counter() - started), bool(stop[0])

        with clock.paused():
            grown(0, "axp", STOPPED)
        answers = in_threads(work, range(len(rows)), clock)
        return [replace(result, stopped=clock.stopped) if halted else result for result, halted in answers]

    def judge(
        self, rows: np.ndarray, kind: Kind, sets: np.ndarray, where: np.ndarray | bool = True
    ) -> np.ndarray:
        clock = Clock()  # it is too quick to need the limit
        candidates = candidates_of(kind == "axp", masks.pack(sets), self.n, clock)
        minimal, rows = np.zeros((len(rows), len(sets)), np.uint8), rows.astype(np.int64)
        size = max(1, (1 << 20) // (len(sets) + 1000))

        def work(start: int, stop: np.ndarray) -> None:
            if not stop[0]:
                mark_minimal(
                    self.linear, rows[start : start + size], candidates, minimal[start : start + size]
                )

        in_threads(work, range(0, len(rows), size), clock)
        if clock.stopped:  # half an answer would be a wrong one
            raise KeyboardInterrupt
        minimal *= PROVED
        minimal *= where
        return minimal


def in_threads[Answer](
    work: Callable[[Any, np.ndarray], Answer], jobs: Sequence[Any], clock: Clock
) -> list[Answer]:
    """`work(job, stop)` for every job. Once `stop[0]` is set, it must return soon, with what it has."""
    stop = np.array([not clock.remaining], np.uint8)
    answers: dict[int, Answer] = {}
    waiting = enumerate(jobs)

    def worker() -> None:
        for index, job in waiting:
            answers[index] = work(job, stop)

    threads = max(1, min(numba.config.NUMBA_NUM_THREADS, len(jobs)))  # type: ignore[attr-defined]
    with clock:
        if stop[0]:
            raise OutOfTime
        interruptibly([worker] * threads, lambda: stop.fill(1), clock)
    return [answers[index] if index in answers else work(job, STOPPED) for index, job in enumerate(jobs)]
