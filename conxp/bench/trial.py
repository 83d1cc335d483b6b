"""One contender on one workload, in a process of its own.

That is the only way to stop a solver that never returns, and to tell one contender's memory from another's.
"""

import math
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from conxp.bench.contenders import Contender
from conxp.bench.log import Entry, Log, entries
from conxp.deciders.enumerators import BlackBox, Budget, yielded
from conxp.engine import masks
from conxp.engine.oracle import Oracles
from conxp.engine.plan import OutOfTime
from conxp.engine.results import ASSUMED, KINDS, Explanations, Kind, Result
from conxp.errors import ConxpError

GRACE = 1.0
"""Seconds past the limit, for a contender to hand in what it has."""
WARM_UP = Budget(limit=2, seconds=0.2)
LOADING = 15.0
"""Seconds that a warm-up may take for imports and compiling, however short the limit."""
PACKAGE = Path(__file__).parents[1]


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
            waited = time.perf_counter() + _patience(budget)
            while not warm.wait(0.05) and process.is_alive() and time.perf_counter() < waited:
                pass
            if warm.is_set():
                process.join(budget.seconds + GRACE)
            killed = process.is_alive()
        finally:
            assert process.pid is not None
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # a solver that it started would slow the next one
            process.kill()
            process.join()
        trial = _read(entries(log), len(oracles), oracles.n)
    if trial.ending:
        return trial
    if killed:
        return replace(trial, seconds=budget.seconds + GRACE, ending="killed")
    return replace(trial, ending=f"its process died with status {process.exitcode}")


def _patience(budget: Budget) -> float:
    return max(budget.seconds + GRACE, LOADING)


def _compete(contender: Contender, oracles: Oracles, budget: Budget, file: IO[bytes], warm: Any) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # it ends by itself if the harness is killed
    signal.alarm(math.ceil(2 * _patience(budget)) + 1)
    os.dup2(2, 1)  # a contender's printing must not spoil the JSON
    sys.stdout = sys.stderr
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    if numba := sys.modules.get("numba"):
        numba.config.NUMBA_NUM_THREADS = 1
    box = BlackBox(oracles, graded=contender.sees == "margins")
    seen = oracles if contender.sees in ("weights", "all masks") else box
    log = Log(file, box)
    try:
        # Imports and kernels load on the first few explanations, off the clock.
        if contender.together:
            _together(contender, seen, log, WARM_UP)
        else:
            _one_image(contender, seen, 0, log, WARM_UP)
        log.restart()
        warm.set()
        late = (_together if contender.together else _in_turn)(contender, seen, log, budget)
        log.write("end", "time" if late else "done")
    except (Exception, SystemExit) as error:
        log.write("end", _described(error))


def _described(error: BaseException) -> str:
    """With the last line that ran of the contender's own file."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not Path(frame.filename).is_relative_to(PACKAGE)]
    own = [frame for frame in outside if frame.filename == outside[0].filename]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def _in_turn(contender: Contender, seen: Oracles, log: Log, budget: Budget) -> bool:
    """Each image gets an even share of the time that is left. Returns whether any ran out of it."""
    end, late = time.perf_counter() + budget.seconds, False
    for row in range(len(seen)):
        if (left := end - time.perf_counter()) <= 0:
            return True
        late |= _one_image(contender, seen, row, log, Budget(budget.limit, left / (len(seen) - row)))
    return late


def _one_image(contender: Contender, seen: Oracles, row: int, log: Log, budget: Budget) -> bool:
    log.box.deadline = deadline = time.perf_counter() + budget.seconds
    log.write("start")
    for found in yielded(contender.function, seen[row], budget, deadline):
        log.write("found", (row, found))
    return time.perf_counter() > deadline


def _together(contender: Contender, seen: Oracles, log: Log, budget: Budget) -> bool:
    log.box.deadline = deadline = time.perf_counter() + budget.seconds
    with suppress(OutOfTime):
        answer = contender.function(seen, budget)
        if isinstance(answer, list):
            log.write("results", answer)
            return any(result.stopped == "time" for result in answer)
        for pair in answer:
            log.write("found", pair)
    return time.perf_counter() > deadline


def _read(log: Iterable[Entry], images: int, n: int) -> Trial:
    found: list[dict[Kind, list[int]]] = [{kind: [] for kind in KINDS} for _ in range(images)]
    firsts: dict[int, float] = {}
    last, start, handed_in = Entry(0.0, 0, 0, 0, "", None), 0.0, None
    for last in log:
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
    if handed_in:  # the memory to log them is not the contender's
        last, results = handed_in, handed_in.detail
    else:
        results = [
            Result(_claimed("axp", own["axp"], n), _claimed("cxp", own["cxp"], n), None, "solver")
            for own in found
        ]
    return Trial(results, last.seconds, list(firsts.values()), last.calls, last.batches, last.memory, ending)


def _claimed(kind: Kind, sets: list[int], n: int) -> Explanations:
    return Explanations.sorted(kind, n, masks.from_ints(sets, n), ASSUMED)
