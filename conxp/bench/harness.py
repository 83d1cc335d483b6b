"""Run every contender on every workload."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from conxp import progress as reporting
from conxp.bench.contenders import Contender, contenders_of
from conxp.bench.figures import Comparison, figures_of
from conxp.bench.trial import run_trial
from conxp.bench.workloads import Workload, load_workload
from conxp.deciders import explain_all, monotone
from conxp.deciders.enumerators import Budget, Enumerator
from conxp.engine.oracle import Oracles
from conxp.engine.plan import DEFAULT_LIMIT
from conxp.errors import ConxpError, require_count
from conxp.files import write_output
from conxp.machine import machine

MOST_IMAGES = 50_000
LEAST_JUDGING_SECONDS = 5.0


@dataclass(frozen=True)
class Benchmark:
    limit: int
    time_limit: float
    machine: Mapping[str, Any]
    comparisons: Sequence[Comparison]

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """bench.json, and a plot of each workload."""
        from conxp.bench.plots import comparison_plot

        write_output(Path(folder, "bench.json"), json.dumps(self.summary(), indent=1).encode())
        for number, comparison in enumerate(self.comparisons, 1):
            write_output(Path(folder, f"bench-{number}.png"), comparison_plot(comparison))


def benchmark(
    *workloads: Any,
    contenders: Iterable[str] | None = None,
    own: Mapping[str, Enumerator] | Iterable[Enumerator | str] = (),
    images: int = 20,
    limit: int = DEFAULT_LIMIT,
    time_limit: float = 5.0,
    eraser: str | None = None,
    shortcut: bool = False,
    progress: bool = False,
) -> Benchmark:
    """All that `conxp bench` does. Each contender runs alone, on one thread.

    workloads: as `load_workload` takes them. By default, a synthetic head.
    contenders: names of built-in ones. By default, all that suit the workload.
    own: functions that take (oracle, budget) and yield ("axp" or "cxp", concepts).
    time_limit: seconds for each contender on each workload. Judging gets as long again, or 5 if more.
    shortcut: hand out the model's own answer as though it were monotone, as the paper does.
    """
    require_count("limit", limit)
    require_count("images", images, 1, MOST_IMAGES)
    if not 0 < time_limit < 1e6:
        raise ConxpError(f"time_limit must be between 0 and a million seconds, not {time_limit!r}.")
    field = contenders_of(contenders, own)
    if shortcut:
        field = [replace(each, sees="shortcut") if each.sees == "oracle" else each for each in field]
    with reporting.showing(progress):
        loaded = [load_workload(source, images, eraser) for source in workloads or ["synthetic"]]
        budget = Budget(limit, time_limit)
        comparisons = [_compare(workload, field, budget, contenders is not None) for workload in loaded]
    return Benchmark(limit, time_limit, machine(), comparisons)


def _compare(workload: Workload, field: Sequence[Contender], budget: Budget, named: bool) -> Comparison:
    oracles = workload.oracles
    fit = [contender for contender in field if contender.needs(oracles)]
    if named and (unfit := [contender.name for contender in field if contender not in fit]):
        reporting.note(f"Left out, as they cannot run on {workload.name} here: {', '.join(unfit)}.")
    question = _ready(oracles)
    trials = []
    with reporting.bar(f"Contenders on {workload.name}", len(fit)) as advance:
        for contender in fit:
            trials.append(
                run_trial(contender, question if contender.sees in ("oracle", "margins") else oracles, budget)
            )
            advance(1)
    # Judging comes last, since it would warm the oracle for whoever ran next.
    seconds = max(budget.seconds, LEAST_JUDGING_SECONDS)
    rows = [figures_of(who, workload, trial, seconds) for who, trial in zip(fit, trials, strict=True)]
    return Comparison(workload.name, len(oracles), oracles.n, question.is_monotone, rows)


def _ready(oracles: Oracles) -> Oracles:
    """The monotone oracles, with kernels compiled and tables filled, so that no contender pays for that."""
    question, rows = monotone(oracles), np.arange(len(oracles))
    if oracles.linear is not None:
        explain_all(oracles[:2], "xpsatenum", limit=2)
    if oracles.graded:
        for family in oracles, question:
            family.kept(rows, np.ones((len(rows), oracles.n), bool))
    return question
