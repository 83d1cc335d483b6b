"""Enumeration and saturation on a cluster, a share of the images to each job."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conxp import cluster
from conxp.deciders.dispatch import advance, decider_of
from conxp.deciders.table import Table
from conxp.engine.oracle import Groups, Oracle, Oracles, by_family
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import Result
from conxp.engine.saturation import SharedSets

JOBS_PER_THREAD = 4
"""Enough that uneven images even out, and that a worker's death loses little."""
MOST_IMAGES = 1024


def advance_remotely(
    groups: Groups,
    earlier: Sequence[Result | None],
    plan: Plan,
    clock: Clock,
    shared: SharedSets | None = None,
) -> list[Result]:
    """`advance` on the current cluster."""
    client = cluster.current()
    # Under a time limit, all jobs start at once: a late one would find the time gone.
    count = cluster.threads(client) * (JOBS_PER_THREAD if clock.remaining == np.inf else 1)
    size = min(-(-len(earlier) // count), MOST_IMAGES) or 1

    def jobs() -> Iterator[tuple[tuple[Oracles, list[int], list[int]], Any]]:
        for family, all_rows, all_positions in groups:
            # Some of a family's rows might be small enough for a table, where the whole is not.
            own = replace(plan, table=isinstance(decider_of(family, plan), Table))
            for start in range(0, len(all_rows), size):
                rows, positions = all_rows[start : start + size], all_positions[start : start + size].tolist()
                # Time is sent as what remains, since machines' clocks differ.
                job = family.take(rows), [earlier[position] for position in positions], own, clock.remaining
                yield (family, rows.tolist(), positions), job

    results: dict[int, Result] = {}
    with clock:
        for (family, rows, positions), (found, tables) in cluster.spread(client, _work, shared, jobs()):
            results.update(zip(positions, found, strict=True))
            if family.tables is not None:  # so that later questions need not ask every mask again
                family.tables.update({rows[index]: table for index, table in tables.items()})
    for family, _, unfinished in groups:
        for position in set(unfinished.tolist()) - set(results):
            before = earlier[position] or Result.empty(family.n, clock.stopped, "solver")
            results[position] = before.cut_short(clock.stopped)
    return [results[position] for position in range(len(earlier))]


def _work(
    shared: SharedSets | None, job: tuple[Sequence[Oracle], list[Any], Plan, float]
) -> tuple[list[Result], dict[int, np.ndarray]]:
    oracles, earlier, plan, seconds = job
    ((family, rows, _),) = groups = by_family(oracles)
    found = advance(groups, earlier, plan, Clock(seconds), shared)
    known = family.tables or {}
    return found, {index: known[row] for index, row in enumerate(rows.tolist()) if row in known}
