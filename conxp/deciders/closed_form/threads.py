"""Run kernels on all cores, while the calling thread minds the clock and Ctrl-C."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numba
import numpy as np

from conxp.engine.plan import Clock

Job = TypeVar("Job")
Answer = TypeVar("Answer")


def compile_off_the_clock(clock: Clock, call: Callable[[np.ndarray], object]) -> None:
    """Numba compiles or loads a kernel at its first call, which this makes with the stop flag raised."""
    started = time.monotonic()
    call(np.ones(1, np.uint8))
    clock.deadline += time.monotonic() - started


def in_threads(work: Callable[[Job, np.ndarray], Answer], jobs: Sequence[Job], clock: Clock) -> list[Answer]:
    """`work(job, stop)` for every job. Once `stop[0]` is set, it must return soon, with what it has."""
    stop = np.array([not clock.remaining], np.uint8)
    answers: dict[int, Answer] = {}
    waiting = iter(range(len(jobs)))

    def worker() -> None:
        for index in waiting:
            answers[index] = work(jobs[index], stop)

    threads = max(1, min(numba.config.NUMBA_NUM_THREADS, len(jobs)))  # type: ignore[attr-defined]
    with ThreadPoolExecutor(threads) as pool:
        futures = []
        with clock:
            futures += [pool.submit(worker) for _ in range(threads)]
            clock.check()
            while wait(futures, min(clock.remaining, 0.1)).not_done:
                clock.check()
        stop[0] = 1
    for future in futures:
        future.result()
    worker()  # whatever Ctrl-C kept from being started
    return [answers[index] for index in range(len(jobs))]
