"""Enumeration and saturation on a cluster, a share of the images to each job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conxp import cluster
from conxp.deciders.dispatch import EngineChoice, check_fit, decider_of, explain_rows, saturate_groups
from conxp.engine import saturation
from conxp.engine.oracle import Groups, Oracle, Oracles, by_family
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import Result

JOBS_PER_THREAD = 4
"""Enough that uneven images even out, and that a worker's death loses little."""
MOST_IMAGES = 1024


@dataclass(frozen=True)
class _Stage:
    plan: Plan
    engine: EngineChoice
    table: bool
    pool: saturation.Pool | None = None
    """With it, the stage is saturation."""


def explain_remotely(
    client: Any,
    groups: Groups,
    resume: Sequence[Result] | None,
    plan: Plan,
    clock: Clock,
    engine: EngineChoice,
    table: bool,
) -> list[Result]:
    for family, _, _ in groups:
        check_fit(decider_of(family, plan, table), plan, engine)
    earlier = [None] * sum(len(rows) for _, rows, _ in groups) if resume is None else resume
    with cluster.using(client) as connected:
        results = _run(connected, _Stage(plan, engine, table), groups, earlier, clock)
        if plan.method == "xpsatenum" and results and not clock.stopped:
            stage = _Stage(plan, engine, table, saturation.pool_of(results))
            results = _run(connected, stage, groups, results, clock)
    return results


def _run(
    client: Any, stage: _Stage, groups: Groups, earlier: Sequence[Result | None], clock: Clock
) -> list[Result]:
    # Under a time limit, all jobs start at once: a late one would find the time gone.
    count = cluster.threads(client) * (JOBS_PER_THREAD if clock.remaining == np.inf else 1)
    size = min(-(-len(earlier) // count), MOST_IMAGES) or 1

    def jobs() -> Iterator[tuple[tuple[Oracles, list[int], list[int]], Any]]:
        for family, all_rows, all_positions in groups:
            for start in range(0, len(all_rows), size):
                rows, positions = all_rows[start : start + size], all_positions[start : start + size].tolist()
                # Time is sent as what remains, since machines' clocks differ.
                job = family.take(rows), [earlier[position] for position in positions], clock.remaining
                yield (family, rows.tolist(), positions), job

    results: dict[int, Result] = {}
    with clock:
        for (family, rows, positions), (found, tables) in cluster.spread(client, _work, stage, jobs()):
            results.update(zip(positions, found, strict=True))
            if family.tables is not None:  # so that later questions need not ask every mask again
                family.tables.update({rows[index]: table for index, table in tables.items()})
    for family, _, unfinished in groups:
        for position in set(unfinished.tolist()) - set(results):
            before = earlier[position] or Result.empty(family.n, clock.stopped, "solver")
            results[position] = before.cut_short(clock.stopped)
    return [results[position] for position in range(len(earlier))]


def _work(
    stage: _Stage, job: tuple[Sequence[Oracle], list[Any], float]
) -> tuple[list[Result], dict[int, np.ndarray]]:
    oracles, earlier, seconds = job
    groups, clock, plan = by_family(oracles), Clock(seconds), stage.plan
    ((family, rows, _),) = groups
    if stage.pool is None:
        found = explain_rows(decider_of(family, plan, stage.table), rows, earlier, plan, clock, stage.engine)
    else:
        found = saturate_groups(groups, earlier, plan, clock, stage.engine, stage.table, stage.pool)
    known = family.tables or {}
    return found, {index: known[row] for index, row in enumerate(rows.tolist()) if row in known}
