"""Choose a family's decider, and run each family of a sequence of oracles by its own."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from conxp.deciders.closed_form.narrow import NarrowForm, compiled_form
from conxp.deciders.decider import Decider
from conxp.deciders.enumerators import explain_by
from conxp.deciders.search import Search
from conxp.deciders.table import Table
from conxp.engine.naive import refuse_if_hopeless
from conxp.engine.oracle import Groups, Oracles
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import PROVED, Result
from conxp.engine.saturation import SharedSets
from conxp.errors import ConxpError


def decider_of(family: Oracles, plan: Plan | None = None, clock: Clock | None = None) -> Decider:
    """The best means that these oracles allow. Its `name` says which, and `exact` whether it proves all."""
    plan, clock = plan or Plan(), clock or Clock()
    family = family.source if isinstance(family, NarrowForm) and not plan.assume_monotone else family
    closed = family.linear is not None and not plan.solver
    if plan.engine == "closed-form" and not closed:
        raise ConxpError(
            "There is no closed form here: it needs a torch.nn.Linear head, with presence, Ortho or SpLiCE."
        )
    if plan.weights is not None and len(plan.weights) != family.n:
        raise ConxpError(f"There are {family.n} concepts but {len(plan.weights)} weights.")
    if plan.method == "naive":
        refuse_if_hopeless(family.n, plan.depth, 1e10 if closed else 1e8)
    if plan.assume_monotone:
        return Search(family, plan, clock)
    if closed and plan.table and family.is_narrow and not family.is_monotone:
        return NarrowForm(family, plan, clock)
    if family.linear is not None:
        compiled = compiled_form(family, plan, clock)
        return compiled if closed else Search(compiled, plan, clock)
    family = family.source if type(family) is Search else family
    if isinstance(family, Table) or (plan.table and not family.is_monotone and family.is_small):
        return Table(family, plan, clock)
    return Search(family, plan, clock)


def advance(
    groups: Groups,
    earlier: Sequence[Result | None],
    plan: Plan,
    clock: Clock,
    shared: SharedSets | None = None,
) -> list[Result]:
    """Enumerate further, or with `shared`, saturate."""
    results: list[Any] = list(earlier)
    for family, rows, positions in groups:
        decider, nothing = decider_of(family, plan, clock), Result.empty(family.n, "limit", "solver")
        for position in positions:
            results[position] = (result := results[position]) and believed(result, decider)
        limit = None if shared else plan.limit
        todo = [place for place, at in enumerate(positions) if not _is_finished(results[at], limit)]
        if not shared:  # least advanced first, so that repeated calls under a time limit reach all
            todo.sort(key=lambda place: getattr(results[positions[place]], "count", 0))
        rows, positions = rows[todo], positions[todo]
        known, found = [results[position] for position in positions], []
        with clock:
            if shared:
                found = decider.saturate(rows, known, shared) if known else []
            elif callable(plan.method):
                found = explain_by(plan.method, decider, rows, known)
            else:
                found = decider.explain(rows, known)
        found += [(result or nothing).cut_short(clock.stopped) for result in known[len(found) :]]
        for position, result in zip(positions, found, strict=True):
            results[position] = result
    return results


def believed(result: Result, decider: Decider) -> Result:
    """An exact decider builds on what it is given and never retracts, so it gets only what is proved."""
    axps, cxps = result.axps.codes == PROVED, result.cxps.codes == PROVED
    if not decider.exact or (axps.all() and cxps.all()):
        return result
    stopped = result.stopped or "limit"
    return replace(
        result, axps=result.axps[axps], cxps=result.cxps[cxps], stopped=stopped, shortest_through=0
    )


def _is_finished(result: Result | None, limit: int | None) -> bool:
    enough = math.inf if limit is None else max(limit, 1)
    return result is not None and (result.complete or result.count >= enough)
