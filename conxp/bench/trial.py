"""One contender on one workload, in a process of its own.

That is the only way to stop a solver that never returns, and to tell one contender's memory from another's.
The process logs each explanation as it comes, so that killing it loses nothing.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import IO, Any, NamedTuple

import numpy as np

from conxp.bench.blackbox import BlackBox, Budget
from conxp.bench.contenders import Contender
from conxp.engine import masks
from conxp.engine.oracle import Oracles
from conxp.engine.plan import OutOfTime
from conxp.engine.results import ASSUMED, KINDS, Explanations, Kind, Result
from conxp.errors import ConxpError

GRACE = 1.0
"""Seconds past the limit, for a contender to hand in what it has."""
WARM_UP = Budget(limit=2, seconds=0.2)


class Entry(NamedTuple):
    """A line of the log: the costs so far, and what has just happened."""

    seconds: float
    calls: int
    batches: int
    memory: int
    event: str
    detail: Any


@dataclass(frozen=True, eq=False)
class Trial:
    results: list[Result]
    """What the contender claims, without repeats."""
    seconds: float
    firsts: list[float]
    """For each image with an explanation, the wait for its first."""
    calls: int
    batches: int
    memory: int
    """By how many bytes the process's peak grew."""
    ending: str
    """`done`, `time`, `killed`, or the error."""


def run_trial(contender: Contender, oracles: Oracles, budget: Budget) -> Trial:
    """`oracles` is what the contender sees. `budget.seconds` is for all of them."""
    if "fork" not in multiprocessing.get_all_start_methods():
        raise ConxpError("The harness forks a process for each contender, so it needs Linux or macOS.")
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryFile(buffering=0) as log:
        warm = context.Event()
        process = context.Process(target=_compete, args=(contender, oracles, budget, log, warm))
        process.start()
        try:
            waited = time.perf_counter() + budget.seconds + GRACE
            while not warm.wait(0.05) and process.is_alive() and time.perf_counter() < waited:
                pass
            if warm.is_set():
                process.join(budget.seconds + GRACE)
            killed = process.is_alive()
        finally:
            process.kill()
            process.join()
        log.seek(0)
        trial = _read(_entries(log), len(oracles), oracles.n)
    if trial.ending:
        return trial
    if killed:
        return replace(trial, seconds=budget.seconds + GRACE, ending="killed")
    return replace(trial, ending=f"its process died with status {process.exitcode}")


def _peak_memory() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _compete(contender: Contender, oracles: Oracles, budget: Budget, log: IO[bytes], warm: Any) -> None:
    os.dup2(2, 1)  # a contender's printing must not spoil the JSON
    sys.stdout = sys.stderr
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    if numba := sys.modules.get("numba"):
        numba.config.NUMBA_NUM_THREADS = 1
    box = BlackBox(oracles, graded=contender.sees == "margins")
    seen = oracles if contender.sees in ("weights", "all masks") else box
    started, memory = time.perf_counter(), _peak_memory()

    def record(event: str, detail: Any = None) -> None:
        costs = time.perf_counter() - started, box.calls, box.batches, _peak_memory() - memory
        log.write(pickle.dumps((*costs, event, detail)))

    try:
        # Imports and kernels load on the first few explanations, off the clock.
        with suppress(OutOfTime):
            box.deadline = started + WARM_UP.seconds
            list(islice(contender.function(seen if contender.together else seen[0], WARM_UP), 2))
        warm.set()
        box.calls = box.batches = 0
        started, memory = time.perf_counter(), _peak_memory()
        for event in (_together if contender.together else _in_turn)(contender, seen, box, budget):
            record(*event)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, ConxpError) else f" ({frame.filename}, line {frame.lineno})"
        record("end", f"{type(error).__name__}: {error}{place}")


def _in_turn(contender: Contender, seen: Oracles, box: BlackBox, budget: Budget) -> Iterator[tuple[str, Any]]:
    """Each image gets an even share of the time that is left."""
    end, ending = time.perf_counter() + budget.seconds, "done"
    for row, oracle in enumerate(seen):
        seconds = max(end - time.perf_counter(), 0) / (len(seen) - row)
        box.deadline = time.perf_counter() + seconds
        yield "start", None
        with suppress(OutOfTime):
            for found in islice(contender.function(oracle, Budget(budget.limit, seconds)), budget.limit):
                yield "found", (row, *_checked(found, seen.n))
                if time.perf_counter() > box.deadline:
                    break
        if time.perf_counter() > box.deadline:
            ending = "time"
        if time.perf_counter() > end:
            break
    yield "end", ending


def _together(
    contender: Contender, seen: Oracles, box: BlackBox, budget: Budget
) -> Iterator[tuple[str, Any]]:
    box.deadline, stopped = time.perf_counter() + budget.seconds, False
    with suppress(OutOfTime):
        answer = contender.function(seen, budget)
        if isinstance(answer, list):
            stopped = any(result.stopped == "time" for result in answer)
            yield "results", answer
        else:
            yield from (("found", (row, *_checked(found, seen.n))) for row, found in answer)
    yield "end", "time" if stopped or time.perf_counter() > box.deadline else "done"


def _checked(found: Any, n: int) -> tuple[Kind, int]:
    """The kind, and the concepts as an int."""
    with suppress(TypeError, ValueError):
        kind, concepts = (found.kind, found.concepts) if hasattr(found, "kind") else found
        if isinstance(concepts, np.ndarray):
            is_mask = concepts.dtype == bool and concepts.shape == (n,)
            concepts = (np.flatnonzero(concepts) if is_mask else concepts).tolist()
        members = set(concepts)
        whole = all(issubclass(of, Integral) and of is not bool for of in set(map(type, members)))
        if kind in KINDS and whole and (not members or 0 <= min(members) <= max(members) < n):
            return kind, sum(1 << concept for concept in map(int, members))
    raise ConxpError(f"It yielded {found!r:.80}, not ('axp' or 'cxp', concepts numbered from 0 to {n - 1}).")


def _entries(log: IO[bytes]) -> Iterator[Entry]:
    with open(log.fileno(), "rb", closefd=False) as buffered, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield Entry(*pickle.load(buffered))


def _read(entries: Iterable[Entry], images: int, n: int) -> Trial:
    found: list[dict[Kind, list[int]]] = [{kind: [] for kind in KINDS} for _ in range(images)]
    firsts: dict[int, float] = {}
    last, start, handed_in = Entry(0.0, 0, 0, 0, "", None), 0.0, None
    for last in entries:
        if last.event == "start":
            start = last.seconds
        elif last.event == "found":
            row, kind, members = last.detail
            found[row][kind].append(members)
            firsts.setdefault(row, last.seconds - start)
        elif last.event == "results":
            handed_in = last
            firsts = {row: last.seconds for row, each in enumerate(last.detail) if each.axps or each.cxps}
    ending = last.detail if last.event == "end" else ""
    if handed_in:  # the time to log them is not the contender's
        last, results = handed_in, handed_in.detail
    else:
        results = [Result(*(_claimed(kind, own[kind], n) for kind in KINDS), None, "solver") for own in found]  # type: ignore[call-arg,arg-type]
    return Trial(results, last.seconds, list(firsts.values()), last.calls, last.batches, last.memory, ending)


def _claimed(kind: Kind, sets: list[int], n: int) -> Explanations:
    return Explanations.sorted(kind, n, masks.from_ints(sets, n), ASSUMED)
