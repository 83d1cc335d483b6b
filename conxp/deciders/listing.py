"""List explanations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from conxp.deciders.dispatch import (
    EngineChoice,
    adopted,
    check_fit,
    decider_of,
    engine_choice,
    explain_rows,
    general_engine,
    plan_of,
    require_same_concepts,
    saturate_groups,
)
from conxp.deciders.earlier import (
    any_assumed,
    believed,
    check_results,
    check_resumable,
    lacks_witnesses,
    stamped,
)
from conxp.deciders.remote import explain_remotely
from conxp.engine import saturation
from conxp.engine.findings import Event
from conxp.engine.lockstep import Meter
from conxp.engine.oracle import Oracle, by_family
from conxp.engine.plan import DEFAULT_LIMIT, Aim, Clock, Method, OutOfTime, Plan, Strategy
from conxp.engine.results import Explanation, Result
from conxp.engine.table import Table
from conxp.errors import ConxpError


def explain(oracle: Oracle, *args: Any, resume: Result | None = None, **options: Any) -> Result:
    """One oracle's explanations. The options are those of `explain_all`."""
    return explain_all([oracle], *args, resume=None if resume is None else [resume], **options)[0]


def explain_all(
    oracles: Sequence[Oracle],
    method: Method = "xpenum",
    limit: int | Literal["auto"] | None = "auto",
    time_limit: float | None = None,
    assume_monotone: bool = False,
    seed: int = 0,
    *,
    engine: EngineChoice = "auto",
    depth: int = 2,
    strategy: Strategy | None = None,
    aim: Aim = "both",
    weights: Any = None,
    effort: int = 1,
    table: bool = True,
    resume: Sequence[Result] | None = None,
    client: Any = None,
) -> list[Result]:
    """Each oracle's AXps and CXps, batched across oracles. Ctrl-C returns what has been found.

    method: "xpenum"; "naive", for every explanation of up to `depth` concepts; or "xpsatenum", which is
        "xpenum" followed by `saturate`.
    limit: counts both kinds, shared evenly while both last. None is all; "auto" is 250, but all for "naive".
    time_limit: seconds, for the whole call.
    assume_monotone: trust a single check of each set, as the paper does. Explanations are then `assumed`.
    engine: "solver" is the general engine, even where a closed form or a table could list the answers.
    strategy: the general engine's seeds: "maximal" (its default), "minimal", "minimum" (by `weights`, one
        per concept), or "paper".
    aim: "axp" or "cxp" gives that kind first call on the limit.
    effort: multiplies the length of the counterexample search behind `tested` AXps.
    table: False does not ask for all masks, as is otherwise done up to 16 concepts, unless `resume` did.
    resume: earlier results to continue from. They count towards the limit.
    client: a Dask `Client`, or a scheduler's address, whose workers then share the oracles.
    """
    clock = Clock(time_limit)
    if limit == "auto":
        limit = None if method == "naive" else DEFAULT_LIMIT
    plan = plan_of(
        strategy, weights, method=method, limit=limit, depth=depth, aim=aim, assume_monotone=assume_monotone,
        effort=effort, seed=seed,
    )  # fmt: skip
    engine = engine_choice(engine, strategy, plan)
    groups = by_family(oracles)
    if method == "xpsatenum":
        require_same_concepts(groups)
    if resume is not None:
        check_resumable(groups, resume, plan)
        resume = adopted(groups, resume, plan, table)
        table = table or lacks_witnesses(resume)
    if client is not None and groups:
        return stamped(groups, explain_remotely(client, groups, resume, plan, clock, engine, table))
    results: dict[int, Result] = {}
    for family, rows, positions in groups:
        earlier = [None if resume is None else resume[position] for position in positions]
        found = explain_rows(decider_of(family, plan, table), rows, earlier, plan, clock, engine)
        results.update(zip(positions.tolist(), found, strict=True))
    ordered = [results[position] for position in range(len(results))]
    if method == "xpsatenum" and ordered and not clock.stopped:
        ordered = saturate_groups(groups, ordered, plan, clock, engine, table)
    return stamped(groups, ordered)


def iter_explanations(
    oracle: Oracle,
    *,
    time_limit: float | None = None,
    assume_monotone: bool = False,
    seed: int = 0,
    engine: EngineChoice = "auto",
    strategy: Strategy | None = None,
    aim: Aim = "both",
    weights: Any = None,
    effort: int = 1,
    table: bool = True,
    resume: Result | None = None,
) -> Iterator[Event]:
    """XpEnum as a generator of events: each explanation as it is found, and each retraction.

    It has no limit: stop when you have enough. It ends only when nothing is left, and raises
    `TimeoutError` if the time limit comes first.
    """
    clock = Clock(time_limit)
    plan = plan_of(
        strategy, weights, limit=None, aim=aim, assume_monotone=assume_monotone, effort=effort, seed=seed
    )
    engine, groups = engine_choice(engine, strategy, plan), by_family([oracle])
    ((family, rows, _),) = groups
    if resume is not None:
        check_resumable(groups, [resume], plan)
        given, (resume,) = {*resume.axps, *resume.cxps}, adopted(groups, [resume], plan, table)
        table = table or lacks_witnesses([resume])
    decider = decider_of(family, plan, table)
    check_fit(decider, plan, engine)
    if resume is not None:
        resume = believed(resume, decider, plan)
        yield from (Event(old, retracted=True) for old in _in_order(given - {*resume.axps, *resume.cxps}))
        yield from map(Event, _in_order({*resume.axps, *resume.cxps} - given))
    try:
        if engine == "solver" or not decider.is_monotone:
            if isinstance(decider, Table):
                decider.fill(rows, Meter(decider.source, clock))
            yield from general_engine(decider, plan, clock).events(oracle.row, resume)
            return
        told = {*resume.axps, *resume.cxps} if resume else set()
        result, limit = None, 16
        while result is None or result.stopped == "limit":
            (result,) = explain_rows(decider, rows, [None], replace(plan, limit=limit), clock, engine)
            if clock.stopped == "interrupt":
                raise KeyboardInterrupt
            for explanation in _in_order({*result.axps, *result.cxps} - told):
                clock.check()
                told.add(explanation)
                yield Event(explanation)
            limit *= 2
        if result.stopped == "size":
            raise ConxpError(f"There are more than {result.count:,} explanations, too many to list.")
        if result.stopped:
            raise OutOfTime
    except OutOfTime:
        raise TimeoutError(f"The time limit of {time_limit} s ended the enumeration.") from None


def _in_order(explanations: set[Explanation]) -> list[Explanation]:
    return sorted(
        explanations, key=lambda explanation: (len(explanation), explanation.kind, explanation.concepts)
    )


def saturate(
    oracles: Sequence[Oracle],
    results: Sequence[Result],
    time_limit: float | None = None,
    *,
    assume_monotone: bool | None = None,
    engine: EngineChoice = "auto",
    effort: int = 1,
    seed: int = 0,
    table: bool = True,
) -> list[Result]:
    """Try every explanation found for any oracle on all the others, and add what it shrinks to.

    By default, monotonicity is assumed if any of the results holds an `assumed` explanation.
    """
    clock, groups = Clock(time_limit), by_family(oracles)
    check_results(groups, results)
    require_same_concepts(groups)
    if assume_monotone is False and any_assumed(results):
        # They become mere candidates, to be checked like any other image's.
        pool = saturation.pool_of(results)
        results = [Result.empty(result.axps.n, "limit", result.engine) for result in results]
    else:
        pool = None
    assumed = any_assumed(results) if assume_monotone is None else assume_monotone
    plan = Plan(assume_monotone=assumed, effort=effort, seed=seed)
    engine, results = engine_choice(engine, None, plan), adopted(groups, results, plan, table)
    table = table or lacks_witnesses(results)
    return results and stamped(groups, saturate_groups(groups, results, plan, clock, engine, table, pool))
