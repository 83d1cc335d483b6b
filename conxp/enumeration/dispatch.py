"""Choose among the closed form, the table and the general engine, and run the one chosen."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from conxp.engine import saturation
from conxp.engine.general import Engine, Searched
from conxp.engine.lockstep import Meter
from conxp.engine.naive import refuse_if_hopeless
from conxp.engine.oracle import Oracles, to_numpy
from conxp.engine.plan import MAX_TABLE, Clock, Plan, Strategy
from conxp.engine.results import ASSUMED, KINDS, PROVED, Explanations, Result
from conxp.engine.table import Table
from conxp.errors import ConxpError, require_choice

if TYPE_CHECKING:
    from conxp.oracles.closed_form.family import ClosedForm

EngineChoice = Literal["auto", "solver", "closed-form"]
MOST_NAIVE_SETS = {"solver": 1e8, "closed-form": 1e10}


def plan_of(strategy: Strategy | None, weights: Any, **options: Any) -> Plan:
    if weights is not None:
        weights, strategy = to_numpy(weights).astype(float), strategy or "minimum"
    return Plan(strategy=strategy or "maximal", weights=weights, **options)


def engine_choice(engine: EngineChoice, strategy: Strategy | None, plan: Plan) -> EngineChoice:
    require_choice("engine", engine, ("auto", "solver", "closed-form"))
    if strategy is None and plan.weights is None and not plan.assume_monotone:
        return engine
    if engine == "closed-form":
        raise ConxpError(
            "The closed form takes no strategy, weights or assume_monotone: use engine='solver'."
        )
    return "solver"


def closed_form_of(family: Oracles) -> ClosedForm | None:
    """Found by attribute, so that a plain predicate loads neither torch nor Numba."""
    return getattr(family, "closed_form", None)


def decider_of(family: Oracles, plan: Plan, table: bool = True) -> Oracles:
    """What to put the questions to: an exact monotone family if there is one, else the oracles themselves."""
    if isinstance(family, Searched):
        return family if plan.assume_monotone else family.source
    if plan.assume_monotone or family.is_monotone:
        return family
    if (closed_form := closed_form_of(family)) is not None:
        return closed_form
    return Table(family) if table and family.n <= MAX_TABLE else family


def general_engine(oracles: Oracles, plan: Plan, clock: Clock) -> Engine:
    if plan.assume_monotone or not getattr(oracles, "affine_in_mask", False):  # a predicate loads no torch
        return Engine(oracles, plan, clock)
    from conxp.encodings.prover import prover_of

    return Engine(oracles, plan, clock, prover_of(oracles))


def any_assumed(results: Sequence[Result]) -> bool:
    return any(ASSUMED in result.of(kind).codes for result in results for kind in KINDS)


def check_results(groups: list[tuple[Oracles, np.ndarray, np.ndarray]], results: Sequence[Result]) -> None:
    count = sum(len(rows) for _, rows, _ in groups)
    if len(results) != count:
        raise ConxpError(f"There are {count} oracles but {len(results)} results: give one result per oracle.")
    for family, _, positions in groups:
        if any(results[position].axps.n != family.n for position in positions):
            raise ConxpError(
                f"The oracles have {family.n} concepts, but the results are over another number."
            )


def check_fit(decider: Oracles, plan: Plan, engine: EngineChoice) -> None:
    closed = closed_form_of(decider) is not None and engine != "solver"
    if engine == "closed-form" and not closed:
        raise ConxpError(
            "There is no closed form here: it needs a torch.nn.Linear head, with Ortho or SpLiCE."
        )
    if plan.weights is not None and len(plan.weights) != decider.n:
        raise ConxpError(f"There are {decider.n} concepts but {len(plan.weights)} weights.")
    if plan.method == "naive":
        refuse_if_hopeless(decider.n, plan.depth, MOST_NAIVE_SETS["closed-form" if closed else "solver"])


def explain_rows(
    decider: Oracles,
    rows: np.ndarray,
    earlier: Sequence[Result | None],
    plan: Plan,
    clock: Clock,
    engine: EngineChoice,
) -> list[Result]:
    check_fit(decider, plan, engine)
    if isinstance(decider, Table):
        return _explain_by_table(decider, rows, earlier, plan, clock, engine)
    if engine != "solver" and (closed_form := closed_form_of(decider)) is not None:
        return list(map(_joined, closed_form.explain(rows, plan, clock), earlier))
    return general_engine(decider, plan, clock).explain(rows, earlier)


def _explain_by_table(
    table: Table,
    rows: np.ndarray,
    earlier: Sequence[Result | None],
    plan: Plan,
    clock: Clock,
    engine: EngineChoice,
) -> list[Result]:
    meter, started = Meter(table.source, clock), time.perf_counter()
    results: list[Result] = []
    with clock:
        for start in range(0, len(rows), table.source.shared_rows):
            part = slice(start, start + table.source.shared_rows)
            table.fill(rows[part], meter)
            if engine == "solver":
                results += general_engine(table, plan, clock).explain(rows[part], earlier[part])
                continue
            for row, before in zip(rows[part].tolist(), earlier[part], strict=True):
                clock.check()
                results.append(_joined(table.result(row, plan), before))
    nothing = Result.empty(table.n, clock.stopped, "table")
    results += [replace(before or nothing, stopped=clock.stopped) for before in earlier[len(results) :]]
    seconds = (time.perf_counter() - started) / max(len(rows), 1)
    return [
        result.costing(before, int(meter.calls[row]), int(meter.batches[row]), seconds)
        for result, before, row in zip(results, earlier, rows, strict=True)
    ]


def _joined(result: Result, earlier: Result | None) -> Result:
    """Listing afresh is quicker than continuing, and it finds the same first. Keep anything else proved."""
    if earlier is None:
        return result
    both = {}
    for kind in KINDS:
        new, old = result.of(kind), earlier.of(kind)
        bits = np.concatenate([new.bits, old.bits[old.codes == PROVED]])
        both[kind] = Explanations.sorted(kind, new.n, bits, PROVED)
    return replace(result, axps=both["axp"], cxps=both["cxp"]).costing(earlier, 0, 0, result.seconds)


def saturate_groups(
    groups: list[tuple[Oracles, np.ndarray, np.ndarray]],
    results: Sequence[Result],
    plan: Plan,
    clock: Clock,
    engine: EngineChoice,
    table: bool,
    pool: saturation.Pool | None = None,
) -> list[Result]:
    if len({family.n for family, _, _ in groups}) > 1:
        raise ConxpError("Saturation needs the same concepts for every oracle, but their numbers differ.")
    pool, saturated = pool or saturation.pool_of(results), list(results)
    for family, rows, positions in groups:
        decider, earlier = decider_of(family, plan, table), [results[position] for position in positions]
        check_fit(decider, plan, engine)
        if engine != "solver" and (closed_form := closed_form_of(decider)) is not None:
            grown = closed_form.saturate(rows, earlier, pool, clock)
        else:
            if isinstance(decider, Table):
                with clock:
                    decider.fill(
                        rows[[not result.complete for result in earlier]], Meter(decider.source, clock)
                    )
            grown = general_engine(decider, plan, clock).saturate(rows, earlier, pool)
        for position, result in zip(positions, grown, strict=True):
            saturated[position] = result
    return saturated
