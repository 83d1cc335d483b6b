"""Questions about one other class: why not it, and what would make it the answer."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from conxp.deciders.cheapest import Best, Wanted
from conxp.encodings.inequalities import fixed, leads
from conxp.engine.lockstep import Meter
from conxp.engine.oracle import Oracle, family_of, to_numpy
from conxp.engine.plan import QUERY_SECONDS, Clock
from conxp.engine.small_sets import Score, beam, cheapest_by_size
from conxp.errors import ConxpError, require_count

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles

BEAM = 16


def against(oracle: Oracle, rival: int) -> Oracle:
    """The oracle for "why its class rather than this one": is its class still above the rival?

    Pass it to `explain`, `smallest` or any other query. A CXp then brings the rival level or ahead, which
    need not make it the answer: a third class often leads.
    """
    from conxp.oracles.heads import HeadOracles

    family = _with_classes(oracle, rival, "rival")
    head = _two_outputs(family, [int(family.predictions[oracle.row]), int(rival)])
    embedding = family.embeddings[oracle.row : oracle.row + 1]
    return HeadOracles(embedding, family.n, head, family.eraser, np.zeros(1, int))[0]


def _two_outputs(family: HeadOracles, pair: list[int]) -> Any:
    """Where the head is of a type that the closed form or the prover knows, so is this one."""
    from torch import nn

    from conxp.encodings.network import networks_of
    from conxp.models.heads import linear_head
    from conxp.oracles.logits import is_plain, layers_of

    steps = layers_of(family.running_head)
    if family.affine is not None:
        hidden, (weight, bias) = [], family.affine
    elif networks_of(family) is not None and steps and is_plain(steps[-1], nn.Linear):
        hidden, weight, bias = steps[:-1], steps[-1].weight, steps[-1].bias
    else:
        return lambda embeddings: family.forward(embeddings)[:, pair]
    return nn.Sequential(*hidden, linear_head(weight[pair], None if bias is None else bias[pair]))


def counterfactual(
    oracle: Oracle,
    target: int,
    time_limit: float | None = QUERY_SECONDS,
    *,
    weights: Any = None,
    include: Iterable[int] = (),
    exclude: Iterable[int] = (),
) -> Best:
    """The erasure of least size or weight after which `target` is strictly above every other class."""
    family, row, clock = _with_classes(oracle, target, "target"), oracle.row, Clock(time_limit)
    wanted = Wanted.of(family.n, weights, include, exclude)
    on, off, costs, rounding = wanted.include, wanted.exclude, wanted.costs, to_numpy(family.rounding[row])

    def lead(erased: np.ndarray) -> np.ndarray:
        logits = meter.ask_row(family.logits, row, ~erased)
        return logits[:, target] - rounding[target] - np.delete(logits + rounding, target, axis=1).max(1)

    best, bound, meter = None, 0.0, Meter(family, clock)
    if family.linear is None:
        free = family.live[row] & ~on & ~off
        with clock:
            best = _beam_search(lead, on, free, costs)
        best, bound = cheapest_by_size(lambda erased: lead(erased) > 0, on, free, costs, best, clock)
        return Best.of("counterfactual", best, costs, bound)
    from conxp.encodings import cpsat

    conditions, clock = [leads(family.linear, row, target, rounding), fixed(on, off)], Clock(time_limit)
    meter = Meter(family, Clock())
    with clock:
        while True:
            optimum = cpsat.minimize(conditions, costs, clock)
            bound = max(bound, optimum.bound)
            if optimum.x is None or lead(optimum.x[None])[0] > 0:
                best, bound = optimum.x, math.inf if optimum.finished else bound
                break
            conditions.append(~fixed(optimum.x, ~optimum.x))  # a lead in the last digit: the head denies it
    return Best.of("counterfactual", best, costs, bound)


def _beam_search(lead: Score, include: np.ndarray, free: np.ndarray, costs: np.ndarray) -> np.ndarray | None:
    """Erase one more concept at a time, following the erasures that leave the target closest to leading."""
    steps = np.eye(len(costs), dtype=bool)[free]
    for trials, leads_by in beam(lead, include[None], free, BEAM):
        if len(winners := trials[leads_by > 0]):
            best = winners[np.lexsort((*winners.T[::-1], winners @ costs))[0]]
            while len(fewer := best ^ steps[steps @ best]) and len(fewer := fewer[lead(fewer) > 0]):
                best = fewer[(fewer @ costs).argmin()]
            return best
    return None


def _with_classes(oracle: Oracle, other: int, name: str) -> HeadOracles:
    family: Any = family_of(oracle)
    if not hasattr(family, "logits"):
        raise ConxpError("This question is about classes, so it needs an oracle from conxp.head_oracles.")
    require_count(name, other, 0, family.rivals - 1)
    if other == family.predictions[oracle.row]:
        raise ConxpError(f"The {name} is the predicted class itself. Name another.")
    return family
