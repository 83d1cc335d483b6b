"""List explanations."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from conxp import cluster
from conxp.deciders.decider import shortest_first
from conxp.deciders.dispatch import advance, believed, decider_of
from conxp.deciders.enumerators import Enumerator
from conxp.deciders.remote import advance_remotely
from conxp.deciders.resuming import adopted, any_assumed, check_results, stamped
from conxp.engine import saturation
from conxp.engine.ledger import Event
from conxp.engine.oracle import Groups, Oracle, by_family, require_one_each
from conxp.engine.plan import DEFAULT_LIMIT, Clock, EngineChoice, Method, OutOfTime, Plan, Priority, Strategy
from conxp.engine.results import Result
from conxp.errors import ConxpError


def explain(
    oracle: Oracle,
    method: Method | Enumerator = "xpenum",
    limit: int | Literal["auto"] | None = "auto",
    time_limit: float | None = None,
    assume_monotone: bool = False,
    seed: int = 0,
    *,
    engine: EngineChoice = "auto",
    depth: int = 2,
    strategy: Strategy | None = None,
    aim: Priority = "both",
    weights: Any = None,
    effort: int = 1,
    table: bool = True,
    resume: Result | None = None,
    client: Any = None,
) -> Result:
    """One oracle's explanations. The options are those of `explain_all`."""
    return explain_all(
        [oracle], method, limit, time_limit, assume_monotone, seed, engine=engine, depth=depth,
        strategy=strategy, aim=aim, weights=weights, effort=effort, table=table, client=client,
        resume=None if resume is None else [resume],
    )[0]  # fmt: skip


def explain_all(
    oracles: Sequence[Oracle],
    method: Method | Enumerator = "xpenum",
    limit: int | Literal["auto"] | None = "auto",
    time_limit: float | None = None,
    assume_monotone: bool = False,
    seed: int = 0,
    *,
    engine: EngineChoice = "auto",
    depth: int = 2,
    strategy: Strategy | None = None,
    aim: Priority = "both",
    weights: Any = None,
    effort: int = 1,
    table: bool = True,
    resume: Sequence[Result] | None = None,
    client: Any = None,
) -> list[Result]:
    """Each oracle's AXps and CXps, batched across oracles. Ctrl-C returns what has been found.

    method: "xpenum"; "naive", for every explanation of up to `depth` concepts; or "xpsatenum", which is
        "xpenum" followed by `saturate`. Or a function of (oracle, budget) that yields ("axp" or "cxp",
        concepts), of which only those that hold are listed.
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
    plan = Plan(method, limit, assume_monotone, seed, engine, depth, strategy, aim, weights, effort, table)
    groups = by_family(oracles)
    if method == "xpsatenum":
        _require_same_concepts(groups)
    earlier: Sequence[Result | None] = [None] * sum(len(rows) for _, rows, _ in groups)
    if resume is not None:
        earlier, plan = adopted(groups, resume, plan)
    with cluster.using(client if groups else None) as connected:
        step = advance if connected is None else advance_remotely
        results = step(groups, earlier, plan, clock)
        if method == "xpsatenum" and not clock.stopped:
            results = _saturated(step, groups, results, results, plan, clock)
    return stamped(groups, results)


def iter_explanations(
    oracle: Oracle,
    *,
    time_limit: float | None = None,
    assume_monotone: bool = False,
    seed: int = 0,
    engine: EngineChoice = "auto",
    strategy: Strategy | None = None,
    aim: Priority = "both",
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
    plan = Plan("xpenum", None, assume_monotone, seed, engine, 0, strategy, aim, weights, effort, table)
    groups, given = by_family([oracle]), resume
    if resume is not None:
        (resume,), plan = adopted(groups, [resume], plan)
    decider = decider_of(oracle.family, plan, clock)
    if given is not None and resume is not None:
        resume = believed(resume, decider)
        old, new = {*given.axps, *given.cxps}, {*resume.axps, *resume.cxps}
        yield from (Event(each, retracted=True) for each in sorted(old - new, key=shortest_first))
        yield from map(Event, sorted(new - old, key=shortest_first))
    try:
        yield from decider.events(oracle.row, resume)
    except OutOfTime:
        raise TimeoutError(f"The time limit of {time_limit} s ended the enumeration.") from None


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
    require_one_each(groups, results)
    _require_same_concepts(groups)
    assumed, own = any_assumed(results), results
    if assumed and assume_monotone is False:  # they become mere candidates, like any other image's
        check_results(groups, results)
        assumed, own = False, [Result.empty(result.axps.n, "limit", result.engine) for result in results]
    plan = Plan(
        assume_monotone=assume_monotone or assumed, seed=seed, engine=engine, effort=effort, table=table
    )
    kept, plan = adopted(groups, own, plan)
    return stamped(
        groups, _saturated(advance, groups, kept, kept if own is results else results, plan, clock)
    )


def _saturated(
    step: Callable[..., list[Result]],
    groups: Groups,
    results: Sequence[Result],
    lenders: Sequence[Result],
    plan: Plan,
    clock: Clock,
) -> list[Result]:
    with clock:
        return step(groups, results, plan, clock, saturation.shared_sets(lenders, clock)) if results else []
    return [result.cut_short(clock.stopped) for result in results]


def _require_same_concepts(groups: Groups) -> None:
    if len({family.n for family, _, _ in groups}) > 1:
        raise ConxpError("Saturation needs the same concepts for every oracle, but their numbers differ.")
