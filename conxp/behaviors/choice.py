"""A CP-SAT model that chooses members of a set, and tries to beat a choice that is known already."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from ortools.sat.python import cp_model

from conxp.engine.interrupts import solve
from conxp.engine.plan import Clock


class Improved(NamedTuple):
    members: np.ndarray | None
    """None if nothing better was found."""
    bound: float
    """No choice scores more."""


class Choice:
    def __init__(self, n: int) -> None:
        self.model = cp_model.CpModel()
        self.members = [self.flag() for _ in range(n)]

    def flag(self) -> Any:
        return self.model.new_bool_var("")

    def dot(self, weights: np.ndarray) -> Any:
        return cp_model.LinearExpr.weighted_sum(self.members, weights.astype(np.int64).tolist())

    def improve(self, flags: list[Any], known: int, clock: Clock) -> Improved:
        """The choice under which the most of `flags` are true, if that is more than `known`."""
        score = cp_model.LinearExpr.sum(flags)
        self.model.add(score >= known + 1)
        self.model.maximize(score)
        solver, status = solve(self.model, clock)
        if status == cp_model.INFEASIBLE:
            return Improved(None, known)
        if status == cp_model.UNKNOWN:
            return Improved(None, math.inf)
        members = np.array([solver.boolean_value(member) for member in self.members], bool)
        return Improved(members, math.floor(solver.best_objective_bound + 1e-6))
