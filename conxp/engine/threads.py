"""Work that cannot hear Ctrl-C or the clock, run in other threads so that this one can."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from conxp.engine.plan import Clock


@contextmanager
def background(threads: int = 1) -> Iterator[Executor]:
    """For short jobs that release the GIL. Ctrl-C waits only for those that have begun."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def interruptibly[Answer](
    calls: Sequence[Callable[[], Answer]], stop: Callable[[], object], clock: Clock | None = None
) -> list[Answer]:
    """Each call in a thread. `stop` makes them return. Calls that keep their own time need no `clock`."""
    futures: list[Future[Answer]] = []
    clock = clock or Clock()
    with background(len(calls)) as pool:
        try:
            futures += (pool.submit(call) for call in calls)
            while wait(futures, min(clock.remaining, 0.05)).not_done:  # an endless wait misses the signal
                clock.check()
        except BaseException:
            stop()
            while wait(futures, 0.01).not_done:  # a solver that had not begun would miss the first
                stop()
            raise
    return [future.result() for future in futures]


def solve(model: Any, clock: Clock) -> tuple[Any, Any]:
    """CP-SAT's solver and status for a model. One worker, for repeatable answers."""
    from ortools.sat.python import cp_model

    solver = cp_model.CpSolver()
    solver.parameters.num_workers, solver.parameters.linearization_level = 1, 2
    solver.parameters.max_time_in_seconds, solver.parameters.catch_sigint_signal = clock.remaining, False
    (status,) = interruptibly([lambda: solver.solve(model)], solver.stop_search)
    if status == cp_model.MODEL_INVALID:
        raise RuntimeError(f"CP-SAT refused the model: {model.validate()}")
    return solver, status
