"""Conditions and networks as CP-SAT models."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from ortools.sat.python import cp_model

from conxp.encodings.inequalities import Condition, whole_costs
from conxp.engine.plan import Clock
from conxp.engine.tested import Verdict
from conxp.engine.threads import solve

if TYPE_CHECKING:
    from conxp.encodings.network import Network

DIGITS = 20
"""Binary digits in a coefficient. CP-SAT is quick and reliable only far below the limit of 64."""


@dataclass(frozen=True, eq=False)
class Optimum:
    x: np.ndarray | None
    bound: float
    """No solution costs less. Infinite if there is none."""
    finished: bool


def minimize(conditions: Sequence[Condition], costs: np.ndarray | None, clock: Clock) -> Optimum:
    """The cheapest x that meets every condition exactly, or with no costs, any such x.

    Rounding the rows towards "holds" loses no solution. Only if it lets a false one in are all digits used.
    """
    bound = 0.0
    for exact in (False, True):
        model, x = new_model(conditions[0].weights.shape[1])
        for condition in conditions:
            rows = [_at_least(model, x, *row, exact) for row in condition.rows() if clock.remaining]
            if not clock.remaining:  # with many classes, building the model can outlast the limit
                return Optimum(None, bound, False)
            _require(model, rows, condition.every)
        if costs is not None:
            whole, unit = whole_costs(costs)
            model.minimize(dot(x, whole))
        solver, status = solve(model, clock)
        if status == cp_model.INFEASIBLE:
            return Optimum(None, math.inf, True)
        if costs is not None:
            bound = max(bound, solver.best_objective_bound * unit)
        if status == cp_model.UNKNOWN:
            break
        found = _values(solver, x)
        if all(condition.holds(found) for condition in conditions):
            if status == cp_model.OPTIMAL and costs is not None and _too_coarse(costs, found):
                # What is dearer than an answer is in no better one, whatever its price.
                finer = minimize(conditions, np.minimum(costs, 2 * costs[found].sum()), clock)
                return finer if finer.finished else Optimum(found, max(bound, finer.bound), False)
            return Optimum(found, bound, status == cp_model.OPTIMAL)
    return Optimum(None, bound, False)


def new_model(n: int) -> tuple[cp_model.CpModel, list[Any]]:
    model = cp_model.CpModel()
    return model, [model.new_bool_var("") for _ in range(n)]


def improve(
    model: cp_model.CpModel, x: Sequence[Any], score: Any, known: int, clock: Clock
) -> tuple[np.ndarray | None, float]:
    """The x of the highest score if that is above `known`, and a score that none exceeds."""
    model.add(score >= known + 1)
    model.maximize(score)
    solver, status = solve(model, clock)
    if status in (cp_model.INFEASIBLE, cp_model.UNKNOWN):
        return None, known if status == cp_model.INFEASIBLE else math.inf
    return _values(solver, x), math.floor(solver.best_objective_bound + 1e-6)


def _values(solver: Any, x: Sequence[Any]) -> np.ndarray:
    return np.array([solver.boolean_value(variable) for variable in x], bool)


def _too_coarse(costs: np.ndarray, found: np.ndarray) -> bool:
    """Costs are rounded relative to the largest, which may dwarf the answer's."""
    return bool(found.any() and costs.max() > 4 * costs[found].sum())


def dot(variables: Sequence[Any], weights: np.ndarray) -> Any:
    used = np.flatnonzero(weights).tolist()
    return cp_model.LinearExpr.weighted_sum([variables[j] for j in used], weights[used].astype(int).tolist())


def _require(model: cp_model.CpModel, rows: Sequence[Any], every: bool) -> None:
    if every or len(rows) == 1:
        for row in rows:
            model.add(row)
        return
    chosen = [model.new_bool_var("") for _ in rows]
    model.add_exactly_one(chosen)
    for row, literal in zip(rows, chosen, strict=True):
        model.add(row).only_enforce_if(literal)


def _at_least(model: cp_model.CpModel, x: Sequence[Any], weights: np.ndarray, need: int, exact: bool) -> Any:
    """`weights @ x >= need`, rounded up, or exactly as a long addition with carries."""
    excess = max(0, int(np.abs(weights).max(initial=0)).bit_length() - DIGITS)
    if not exact:
        return dot(x, -(-weights >> excess)) >= -(-need >> excess)
    carry: Any = 0
    while excess:
        shift = min(excess, DIGITS)
        low = dot(x, weights % (1 << shift)) + carry - need % (1 << shift)
        carry = model.new_int_var(-2, len(x) + 1, "")
        model.add(low >= carry * (1 << shift))
        weights, need, excess = weights >> shift, need >> shift, excess - shift
    return dot(x, weights) + carry >= need


def decide(
    network: Network,
    erasable: np.ndarray,
    seconds: float | None = None,
    flips: Callable[[np.ndarray], bool] | None = None,
) -> Verdict:
    """Whether some erasure within the set flips the prediction.

    Each value is held as a whole number of its layer's unit, with room for all that rounding can do. So
    every real flip is a solution, and a solution that `flips` does not confirm is ruled out in turn.
    """
    (model, x), clock, scale = new_model(network.n), Clock(seconds), 1 << DIGITS
    model.add(dot(x, (~erasable).astype(int)) == 0)
    values: list[Any] = x
    unit, largest, error = 1.0, 1, 0.0
    for depth, ((weight, bias), size) in enumerate(zip(network.layers, network.magnitudes(), strict=True)):
        if depth:
            values = [_relu(model, value, largest) for value in values]
        weight, bias = weight * unit * scale**2 / size, bias * scale**2 / size
        room = np.ceil(scale + error * np.abs(weight).sum(1) + largest * len(values)).astype(np.int64)
        sums = [dot(values, row) for row in np.rint(weight).astype(np.int64)]
        unit, largest, error = size / scale, scale + 1, 0.5
        values = [model.new_int_var(-largest, largest, "") for _ in sums]
        for value, total, offset, slack in zip(values, sums, bias.tolist(), room.tolist(), strict=True):
            model.add_linear_constraint(scale * value - total, round(offset) - slack, round(offset) + slack)
    close = 1 + math.ceil(min(network.tolerance() / unit, 2 * largest))
    _require(model, [values[rival] + close >= values[network.own] for rival in network.rivals], every=False)
    while True:
        solver, status = solve(model, clock)
        if status in (cp_model.INFEASIBLE, cp_model.UNKNOWN):
            return Verdict(safe=status == cp_model.INFEASIBLE)
        erased = _values(solver, x)
        if (flips or network.flips)(erased):
            return Verdict(flip=erased)
        model.add_bool_or([~variable if on else variable for variable, on in zip(x, erased, strict=True)])


def _relu(model: cp_model.CpModel, value: Any, largest: int) -> Any:
    result = model.new_int_var(0, largest, "")
    model.add_max_equality(result, [value, 0])
    return result
