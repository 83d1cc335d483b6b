"""A solver's call that cannot hear Ctrl-C or the clock, run in a thread so that this one can."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from conxp.engine.plan import Clock

Answer = TypeVar("Answer")


def interruptibly(
    solve: Callable[[], Answer], stop: Callable[[], object], clock: Clock | None = None
) -> Answer:
    """`stop` makes `solve` return. A solver that keeps its own time needs no `clock`."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(solve)
        try:
            while not wait([future], 0.05).done:  # an endless wait would sleep through the signal
                if clock is not None:
                    clock.check()
        finally:
            while not future.done():
                stop()
                wait([future], 0.01)
    return future.result()


def solve(model: Any, clock: Clock) -> tuple[Any, Any]:
    """CP-SAT's solver and status for a model. One worker, for repeatable answers."""
    from ortools.sat.python import cp_model

    solver = cp_model.CpSolver()
    solver.parameters.num_workers, solver.parameters.linearization_level = 1, 2
    solver.parameters.max_time_in_seconds, solver.parameters.catch_sigint_signal = clock.remaining, False
    status = interruptibly(lambda: solver.solve(model), solver.stop_search)
    if status == cp_model.MODEL_INVALID:
        raise RuntimeError(f"CP-SAT refused the model: {model.validate()}")
    return solver, status
