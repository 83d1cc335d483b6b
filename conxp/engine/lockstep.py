"""Advance many images' searches together, so that one forward pass serves them all.

Each algorithm is written for one image, as a generator that yields its questions:

- an int, the concepts to erase, is answered with whether that flips the prediction;
- bool[B, n] masks are answered with their margins.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from conxp.engine import masks as sets
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Clock

T = TypeVar("T")
Task = Generator[int | np.ndarray, Any, T]

BATCH_SECONDS = 0.2
"""A pass cannot be interrupted, so passes are sized to about this long and the clock is read between them."""
ROUND_BYTES = 1 << 28


class Meter:
    """Puts masks to a family of oracles in batches, minding the clock and counting per row."""

    def __init__(self, oracles: Oracles, clock: Clock) -> None:
        self.oracles, self.clock = oracles, clock
        self.calls = np.zeros(len(oracles), np.int64)
        self.batches = np.zeros(len(oracles), np.int64)
        self.size = 2

    def in_batches(self, count: int, ask: Callable[[slice], np.ndarray], axis: int = 0) -> np.ndarray:
        answers, done = [], 0
        while done < count:
            self.clock.check()
            size, started = min(self.size, count - done), time.perf_counter()
            answers.append(ask(slice(done, done + size)))
            done += size
            affordable = int(size * BATCH_SECONDS / max(time.perf_counter() - started, 1e-9))
            if size == self.size or affordable < size:
                self.size = max(1, min(affordable, 64 * size, self.oracles.batch_size))
        return answers[0] if len(answers) == 1 else np.concatenate(answers, axis)

    def ask(self, question: Callable[..., np.ndarray], rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """`question` is the oracles' `kept` or `margins`."""

        def batch(part: slice) -> np.ndarray:
            answers = question(rows[part], masks[part])
            np.add.at(self.calls, rows[part], 1)
            self.batches[rows[part]] += 1
            return answers

        return self.in_batches(len(masks), batch)

    def kept_grid(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        def batch(part: slice) -> np.ndarray:
            answers = self.oracles.kept_grid(rows, masks[part])
            self.calls[rows] += answers.shape[1]
            self.batches[rows] += 1
            return answers

        return self.in_batches(len(masks), batch, axis=1)


def masks_in_memory(oracles: Oracles) -> int:
    """How many masks, with their margins, one round may hold."""
    return max(1, ROUND_BYTES // (oracles.n + 8 * oracles.rivals + 8))


def rounds(meter: Meter, tasks: Iterable[tuple[int, Task[Any]]], width: int) -> Iterator[None]:
    """Run (row, task) pairs to their ends, `width` at a time, pausing before each round of questions."""
    oracles, waiting = meter.oracles, iter(tasks)
    answered: list[tuple[tuple[int, Task[Any]], Any]] = []
    while answered := answered + [(job, None) for job in islice(waiting, width - len(answered))]:
        single_jobs, singles, block_jobs, blocks = [], [], [], []
        for job, answer in answered:
            try:
                question = job[1].send(answer)
            except StopIteration:
                continue
            if isinstance(question, int):
                single_jobs.append(job)
                singles.append(question)
            else:
                block_jobs.append(job)
                blocks.append(question)
        yield
        answered = []
        if singles:
            rows = np.array([row for row, _ in single_jobs])
            masks = sets.unpack(~sets.from_ints(singles, oracles.n), oracles.n)
            answered += zip(single_jobs, (~meter.ask(oracles.kept, rows, masks)).tolist(), strict=True)
        if blocks:
            lengths = [len(block) for block in blocks]
            rows = np.repeat([row for row, _ in block_jobs], lengths)
            margins = meter.ask(oracles.margins, rows, np.concatenate(blocks))
            answered += zip(block_jobs, np.split(margins, np.cumsum(lengths[:-1], dtype=int)), strict=True)


def run(meter: Meter, tasks: Iterable[tuple[int, Task[Any]]], width: int) -> None:
    for _ in rounds(meter, tasks, width):
        pass


def kept(masks: np.ndarray) -> Task[np.ndarray]:
    """Whether each mask keeps the prediction."""
    if not len(masks):
        return np.zeros(0, bool)
    margins = yield masks
    return (margins > 0).all(1)
