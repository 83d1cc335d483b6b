"""Seeds of least weight, by MaxSAT (RC2).

Concepts that share no clause are solved apart, and a new clause costs only its own component a new solve.
"""

from __future__ import annotations

import numpy as np
from networkx.utils import UnionFind
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF

from conxp.engine.interrupts import interruptibly
from conxp.engine.plan import Clock
from conxp.engine.results import Kind
from conxp.engine.seeds import clause


class _Component:
    """Connected clauses, and the cheapest assignment to their variables for each kind of candidate."""

    def __init__(self, clauses: list[list[int]], weights: list[int]) -> None:
        self.clauses, self.weights = clauses, weights
        self.variables = {abs(literal) for literals in clauses for literal in literals}
        self.solvers: dict[Kind, RC2] = {}
        self.optimum: dict[Kind, int | None] = {}

    def add(self, literals: list[int]) -> None:
        self.clauses.append(literals)
        self.optimum.clear()
        fresh = {abs(literal) for literal in literals} - self.variables
        self.variables |= fresh
        for candidate, solver in self.solvers.items():
            self.extend(solver, candidate, [literals], fresh)

    def extend(self, solver: RC2, candidate: Kind, clauses: list[list[int]], variables: set[int]) -> None:
        for variable in sorted(variables):
            solver.add_clause([-variable if candidate == "axp" else variable], self.weights[variable - 1])
        for literals in clauses:
            solver.add_clause(literals)

    def members(self, candidate: Kind, clock: Clock) -> int | None:
        if candidate not in self.solvers:
            self.solvers[candidate] = RC2(WCNF(), solver="g3")
            self.extend(self.solvers[candidate], candidate, self.clauses, self.variables)
        if candidate not in self.optimum:
            solver = self.solvers[candidate]
            model = interruptibly(lambda: solver.compute(expect_interrupt=True), solver.interrupt, clock)
            costly = [literal for literal in model or [] if (literal > 0) == (candidate == "axp")]
            self.optimum[candidate] = None if model is None else sum(1 << abs(v) - 1 for v in costly)
        return self.optimum[candidate]


class MinimumSeeds:
    def __init__(self, n: int, clock: Clock, weights: np.ndarray | None = None) -> None:
        self.everything, self.clock = (1 << n) - 1, clock
        self.weights = [1] * n if weights is None else _whole_numbers(weights)
        self.roots = UnionFind()
        self.components: dict[int, _Component] = {}
        self.exhausted = False

    def add(self, kind: Kind, members: int) -> None:
        literals = clause(kind, members)
        if not literals:
            self.exhausted = True
            return
        roots = sorted({self.roots[abs(literal)] for literal in literals})
        joined = [self.components.pop(root) for root in roots if root in self.components]
        if len(joined) != 1:
            joined = [_Component([old for part in joined for old in part.clauses], self.weights)]
        joined[0].add(literals)
        self.roots.union(*roots)
        self.components[self.roots[roots[0]]] = joined[0]

    def get(self, candidate: Kind) -> int | None:
        """The concepts kept by a seed that is the cheapest candidate for this kind, or None."""
        self.clock.check()
        if self.exhausted:
            return None
        members = 0
        for component in self.components.values():
            if (part := component.members(candidate, self.clock)) is None:
                return None
            members |= part
        return members if candidate == "axp" else self.everything ^ members


def _whole_numbers(weights: np.ndarray) -> list[int]:
    """The same ratios exactly: RC2 subtracts weights, which floats would round."""
    ratios = [float(weight).as_integer_ratio() for weight in weights]
    scale = max((denominator for _, denominator in ratios), default=1)
    return [numerator * (scale // denominator) for numerator, denominator in ratios]
