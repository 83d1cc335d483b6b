"""The closed form as a family of monotone oracles, with its own enumeration and saturation."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numba
import numpy as np

from conxp.deciders.closed_form.candidates import candidates_of, mark_minimal, saturate_image
from conxp.deciders.closed_form.harm import Linear, relative_margins
from conxp.deciders.closed_form.listing import list_block
from conxp.engine import masks as sets
from conxp.engine.oracle import Oracles
from conxp.engine.plan import DEFAULT_LIMIT, Clock, OutOfTime, Plan
from conxp.engine.results import KINDS, PROVED, Explanations, Kind, Result, Stop
from conxp.engine.saturation import Pool
from conxp.engine.threads import interruptibly

FIRST_ROUND = 4096
MOST_PER_IMAGE = 1 << 22
MOST_BYTES = 4 << 30
"""Past this much in one call's results, or that many explanations of one image, the search stops."""
STOPPED = np.ones(1, np.uint8)
"""Numba compiles or loads a kernel at its first call. With this flag, the call does no more than that."""
Answer = TypeVar("Answer")


class ClosedForm(Oracles):
    """Answers "does every erasure outside this mask keep the prediction?" exactly."""

    graded = is_monotone = True

    def __init__(
        self, margins: np.ndarray, amounts: np.ndarray, effects: np.ndarray, predictions: np.ndarray
    ) -> None:
        self.linear = Linear(margins, amounts, effects, predictions)
        self.n = amounts.shape[1]

    def __len__(self) -> int:
        return len(self.linear.margins)

    @property
    def closed_form(self) -> ClosedForm:
        return self

    def drops(self, row: int) -> np.ndarray:
        """w[class, concept]: by how much erasing the concept lowers the margin over that class."""
        effects = self.linear.effects
        return (effects[self.linear.predictions[row]] - effects) * self.linear.amounts[row]

    def _worst(self, rows: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return relative_margins(self.linear, np.array(rows, np.int64), np.array(masks, order="C"))

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return self._worst(rows, masks)[0][:, None]

    def counterexample(self, row: int, kept: np.ndarray) -> np.ndarray | None:
        """A mask that keeps these concepts yet changes the prediction."""
        (left,), (rival,) = self._worst(np.array([row]), kept[None])
        return None if left > 0 else kept | (self.drops(row)[rival] <= 0)

    def explain(self, rows: np.ndarray, plan: Plan, clock: Clock) -> list[Result]:
        """A large limit is approached in rounds, so that a stop finds both kinds listed and sorted."""
        row_bytes = 8 * sets.word_count(self.n)
        most = min(MOST_PER_IMAGE, MOST_BYTES // (8 * row_bytes))
        most = most if plan.limit is None else min(most, plan.limit)
        limit = min(most, FIRST_ROUND, max(DEFAULT_LIMIT, MOST_BYTES // (row_bytes * len(rows) + 1)))
        results = self._round(rows, plan, limit, clock)
        while limit < most and not clock.stopped:
            unfinished = [index for index, result in enumerate(results) if result.stopped == "limit"]
            limit = min(most, 4 * limit)
            if not unfinished or len(unfinished) * limit * row_bytes > MOST_BYTES:
                break
            with clock:
                for index, new in zip(
                    unfinished, self._round(rows[unfinished], plan, limit, clock), strict=True
                ):
                    longer = new if new.stopped in (None, "limit", "depth") else results[index]
                    results[index] = longer.costing(results[index], 0, 0, new.seconds)
        return [
            replace(result, stopped=clock.stopped or "size")
            if result.stopped == "limit" and result.count != plan.limit
            else result
            for result in results
        ]

    def _round(self, rows: np.ndarray, plan: Plan, limit: int, clock: Clock) -> list[Result]:
        n, words = self.n, sets.word_count(self.n)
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

    def saturate(self, rows: np.ndarray, earlier: Sequence[Result], pool: Pool, clock: Clock) -> list[Result]:
        candidates = {kind: candidates_of(kind == "axp", pool[kind], self.n, clock) for kind in KINDS}
        used: list[int] = []

        def grown(index: int, kind: Kind, stop: np.ndarray) -> Explanations:
            own = earlier[index].of(kind)
            bits = saturate_image(self.linear, int(rows[index]), np.array(own.bits), candidates[kind], stop)
            return Explanations(kind, self.n, bits, np.broadcast_to(np.uint8(PROVED), len(bits)))

        def work(index: int, stop: np.ndarray) -> tuple[Result, bool]:
            before, started = earlier[index], time.perf_counter()
            if before.complete:
                return before, False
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

    def judge(self, rows: np.ndarray, kind: Kind, members: np.ndarray) -> np.ndarray:
        clock = Clock()
        candidates = candidates_of(kind == "axp", sets.pack(members), self.n, clock)
        minimal, rows = np.zeros((len(rows), len(members)), np.uint8), rows.astype(np.int64)
        size = max(1, (1 << 20) // (len(members) + 1000))

        def work(start: int, stop: np.ndarray) -> None:
            if not stop[0]:
                mark_minimal(
                    self.linear, rows[start : start + size], candidates, minimal[start : start + size]
                )

        in_threads(work, range(0, len(rows), size), clock)
        if clock.stopped:  # half an answer would be a wrong one
            raise KeyboardInterrupt
        minimal *= PROVED
        return minimal


def in_threads(work: Callable[[Any, np.ndarray], Answer], jobs: Sequence[Any], clock: Clock) -> list[Answer]:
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
