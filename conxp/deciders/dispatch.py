"""Choose among the closed form, the table and the general engine, and run the one chosen."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from conxp.deciders.earlier import believed, is_finished, joined, lacks_witnesses
from conxp.engine import masks, saturation
from conxp.engine.general import Engine, Searched
from conxp.engine.lockstep import Meter
from conxp.engine.naive import refuse_if_hopeless
from conxp.engine.oracle import Groups, Oracle, Oracles, to_numpy
from conxp.engine.plan import MAX_TABLE, Clock, Plan, Strategy
from conxp.engine.results import KINDS, Explanations, Result
from conxp.engine.table import Table
from conxp.errors import ConxpError, require_choice

if TYPE_CHECKING:
    from conxp.deciders.closed_form.family import ClosedForm

EngineChoice = Literal["auto", "solver", "closed-form"]
ENGINES: tuple[EngineChoice, ...] = get_args(EngineChoice)
MOST_NAIVE_SETS = {"solver": 1e8, "closed-form": 1e10}


def plan_of(strategy: Strategy | None, weights: Any, **options: Any) -> Plan:
    if weights is not None:
        weights, strategy = to_numpy(weights).astype(float), strategy or "minimum"
    return Plan(strategy=strategy or "maximal", weights=weights, **options)


def engine_choice(engine: EngineChoice, strategy: Strategy | None, plan: Plan) -> EngineChoice:
    require_choice("engine", engine, ENGINES)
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
    before = [result and believed(result, decider, plan) for result in earlier]
    # Least advanced first, so that repeated calls under a time limit get through all the images.
    open_places = sorted(
        (place for place, result in enumerate(before) if result is None or not is_finished(result, plan)),
        key=lambda place: getattr(before[place], "count", 0),
    )
    todo, known = rows[open_places], [before[place] for place in open_places]
    found: list[Result] = []
    with clock:
        if isinstance(decider, Table):
            found = _explain_by_table(decider, todo, known, plan, clock, engine)
        elif engine != "solver" and (closed_form := closed_form_of(decider)) is not None:
            found = [
                joined(*pair, plan)
                for pair in zip(closed_form.explain(todo, plan, clock), known, strict=True)
            ]
        else:
            found = general_engine(decider, plan, clock).explain(todo, known)
    nothing = Result.empty(decider.n, None, "solver")
    found += [replace(result or nothing, stopped=clock.stopped) for result in known[len(found) :]]
    results = dict(zip(open_places, found, strict=True))
    return [results.get(place) or result or nothing for place, result in enumerate(before)]


def adopted(groups: Groups, results: Sequence[Result], plan: Plan, table: bool) -> list[Result]:
    """Of a result that these very oracles did not give, only what holds when it is decided again."""
    own = list(results)
    for family, rows, positions in groups:
        for row, position in zip(rows.tolist(), positions.tolist(), strict=True):
            if own[position].origin != family.identities[row]:
                decider = decider_of(family, plan, table or lacks_witnesses([own[position]]))
                own[position] = _decided_again(family[row], decider, own[position], plan)
    return own


def _decided_again(oracle: Oracle, decider: Oracles, result: Result, plan: Plan) -> Result:
    rows, n, clock = np.array([oracle.row]), decider.n, Clock()
    judge = (not plan.assume_monotone and closed_form_of(decider)) or general_engine(decider, plan, clock)
    found = {}
    for kind in KINDS:
        codes = judge.judge(rows, kind, result.of(kind).masks())[0]
        found[kind] = Explanations(kind, n, result.of(kind).bits[codes > 0], codes[codes > 0])
    bits = masks.from_ints(result.flips, n)
    flips = masks.to_ints(bits[~oracle(~masks.unpack(bits, n))]) if len(bits) else []
    true = Result(found["axp"], found["cxp"], result.stopped or "limit", result.engine, flips=tuple(flips))
    true = true.costing(result, 0, 0, 0)
    if result.stopped is None:  # that nothing is left is a claim too
        plan = replace(plan, method="xpenum", limit=true.count + 1)
        (true,) = explain_rows(decider, rows, [true], plan, clock, "auto")
    if clock.stopped:
        raise KeyboardInterrupt
    return true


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
    for row, before in zip(rows.tolist(), earlier, strict=True):
        if before is not None and before.answers is not None:
            table.begun[row] = before.answers
    with clock:
        for start in range(0, len(rows), table.source.shared_rows):
            part = slice(start, start + table.source.shared_rows)
            table.fill(rows[part], meter)
            if engine == "solver":
                results += general_engine(table, plan, clock).explain(rows[part], earlier[part])
                continue
            for row, before in zip(rows[part].tolist(), earlier[part], strict=True):
                clock.check()
                results.append(joined(table.result(row, plan), before, plan))
    nothing = Result.empty(table.n, clock.stopped, "table")
    results += [
        replace(before or nothing, stopped=clock.stopped, answers=table.begun.get(row))
        for row, before in list(zip(rows.tolist(), earlier, strict=True))[len(results) :]
    ]
    seconds = (time.perf_counter() - started) / max(len(rows), 1)
    return [
        result.costing(before, int(meter.calls[row]), int(meter.batches[row]), seconds)
        for result, before, row in zip(results, earlier, rows, strict=True)
    ]


def require_same_concepts(groups: Groups) -> None:
    if len({family.n for family, _, _ in groups}) > 1:
        raise ConxpError("Saturation needs the same concepts for every oracle, but their numbers differ.")


def saturate_groups(
    groups: Groups,
    results: Sequence[Result],
    plan: Plan,
    clock: Clock,
    engine: EngineChoice,
    table: bool,
    pool: saturation.Pool | None = None,
) -> list[Result]:
    saturated: dict[int, Result] = {}
    with clock:
        pool = pool or saturation.pool_of(results, clock)
        for family, rows, positions in groups:
            decider = decider_of(family, plan, table)
            check_fit(decider, plan, engine)
            earlier = [believed(results[position], decider, plan) for position in positions]
            if engine != "solver" and (closed_form := closed_form_of(decider)) is not None:
                grown = closed_form.saturate(rows, earlier, pool, clock)
            else:
                if isinstance(decider, Table):
                    decider.fill(
                        rows[[not result.complete for result in earlier]], Meter(decider.source, clock)
                    )
                grown = general_engine(decider, plan, clock).saturate(rows, earlier, pool)
            saturated.update(zip(positions.tolist(), grown, strict=True))
    return [
        saturated.get(position) or result.cut_short(clock.stopped) for position, result in enumerate(results)
    ]
