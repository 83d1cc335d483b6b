"""Advance many images' searches together, so that one forward pass serves them all.

Each algorithm is written for one image, as a generator that yields its questions:

- an int, the concepts to erase, is answered with whether that flips the prediction;
- a list of such ints is answered with a list;
- bool[B, n] masks are answered with their margins.
"""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from conxp.engine import masks as sets
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Clock

type Task[T] = Generator[int | list[int] | np.ndarray, Any, T]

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

    def _parts(self, count: int) -> Iterator[slice]:
        """Slices, each sized by how long the caller took over the last."""
        done = 0
        while done < count:
            self.clock.check()
            size, started = min(self.size, count - done), time.perf_counter()
            yield slice(done, done + size)
            done += size
            affordable = size * BATCH_SECONDS / (time.perf_counter() - started + 1e-9)
            if size == self.size or affordable < size:
                self.size = max(1, min(int(affordable), 64 * size, self.oracles.batch_size))

    def ask(self, question: Callable[..., np.ndarray], rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """`question` is the oracles' `kept`, `margins` or `logits`."""
        answers = []
        for part in self._parts(len(masks)):
            asked = rows[part]
            answers.append(question(asked, masks[part]))
            np.add.at(self.calls, asked, 1)
            self.batches[asked] += 1
        return answers[0] if len(answers) == 1 else np.concatenate(answers)

    def ask_row(self, question: Callable[..., np.ndarray], row: int, masks: np.ndarray) -> np.ndarray:
        return self.ask(question, np.full(len(masks), row), masks)

    def kept(self, row: int, masks: np.ndarray) -> np.ndarray:
        return self.ask_row(self.oracles.kept, row, masks)

    def flips(self, row: int, erased: int) -> bool:
        """One mask alone, for which batching would cost more than a quick oracle does."""
        self.clock.check()
        self.calls[row] += 1
        self.batches[row] += 1
        n = self.oracles.n
        return not self.oracles.kept(np.array([row]), sets.to_mask(erased ^ (1 << n) - 1, n)[None])[0]

    def live_batches(self, rows: np.ndarray, masks: np.ndarray) -> Iterator[np.ndarray]:
        """`kept_live`, a few columns at a time."""
        for part in self._parts(len(masks)):
            answers = self.oracles.kept_live(rows, masks[part])
            self.calls[rows] += answers.shape[1]
            self.batches[rows] += 1
            yield answers


def masks_in_memory(oracles: Oracles) -> int:
    """How many masks, with their margins, one round may hold."""
    return max(1, ROUND_BYTES // (oracles.n + 8 * oracles.rivals + 8))


def rounds(meter: Meter, tasks: Iterable[tuple[int, Task[Any]]], width: int) -> Iterator[None]:
    """Run (row, task) pairs to their ends, `width` at a time, pausing before each round of questions."""
    oracles, waiting = meter.oracles, iter(tasks)
    answered: list[tuple[tuple[int, Task[Any]], Any]] = []
    while True:
        if len(answered) < width:
            answered += [(job, None) for job in islice(waiting, width - len(answered))]
            if not answered:
                return
        single_jobs, singles, list_jobs, lists, block_jobs, blocks = [], [], [], [], [], []
        for job, answer in answered:
            try:
                question = job[1].send(answer)
            except StopIteration:
                continue
            if isinstance(question, int):
                single_jobs.append(job)
                singles.append(question)
            elif isinstance(question, list):
                list_jobs.append(job)
                lists.append(question)
            else:
                block_jobs.append(job)
                blocks.append(question)
        yield
        answered = []
        if len(singles) == 1 and not lists:
            answered.append((single_jobs[0], meter.flips(single_jobs[0][0], singles[0])))
        elif singles or lists:
            owners = [row for row, _ in single_jobs]
            for (row, _), erasures in zip(list_jobs, lists, strict=True):
                owners += [row] * len(erasures)
                singles += erasures
            masks = sets.unpack(~sets.from_ints(singles, oracles.n), oracles.n)
            flips = iter((~meter.ask(oracles.kept, np.array(owners), masks)).tolist())
            answered += zip(single_jobs, flips, strict=False)
            answered += [
                (job, list(islice(flips, len(asked)))) for job, asked in zip(list_jobs, lists, strict=True)
            ]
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
