"""Seeds of least weight, by MaxSAT: RC2 where the weights are equal, and else a best-first search.

Concepts that share no clause are solved apart, and a new clause costs only its own component a new solve.
"""

import heapq

import numpy as np
from networkx.utils import UnionFind
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF

from conxp.engine import masks
from conxp.engine.plan import Clock, OutOfTime
from conxp.engine.results import Kind
from conxp.engine.seeds.minimal import clause
from conxp.engine.threads import interruptibly, solve

MOST_NODES = 2000
"""Once a solve takes more, CP-SAT's better bounds are worth starting afresh each time."""


class _Fewest:
    """The fewest variables whose literals of this sign satisfy the clauses."""

    def __init__(self, sign: int) -> None:
        self.sign, self.solver, self.variables = sign, RC2(WCNF(), solver="g3"), set[int]()

    def add(self, literals: list[int]) -> None:
        for variable in sorted({abs(literal) for literal in literals} - self.variables):
            self.variables.add(variable)
            self.solver.add_clause([-self.sign * variable], 1)
        self.solver.add_clause(literals)

    def solve(self, clock: Clock) -> int | None:
        solver = self.solver
        (model,) = interruptibly([lambda: solver.compute(expect_interrupt=True)], solver.interrupt, clock)
        return None if model is None else sum(1 << abs(v) - 1 for v in model if self.sign * v > 0)


class _Lightest:
    """The same by weight, on which RC2 stalls. Clauses only raise bounds, so one search serves all solves."""

    def __init__(self, sign: int, weights: list[int]) -> None:
        self.sign, self.weights, self.hard = sign, weights, False
        self.to_meet: list[int] = []
        self.to_avoid: list[int] = []
        self.nodes = [(0, 0, 0, 0)]
        """A heap of: a lower bound, minus the weight so far, the concepts chosen, and those barred."""

    def add(self, literals: list[int]) -> None:
        sets = self.to_meet if self.sign * literals[0] > 0 else self.to_avoid
        sets.append(sum(1 << abs(literal) - 1 for literal in literals))

    def solve(self, clock: Clock) -> int | None:
        for _ in range(0 if self.hard else MOST_NODES):
            if not self.nodes:
                return None
            clock.check()
            bound, credit, chosen, barred = self.nodes[0]
            missed = sorted((each & ~barred for each in self.to_meet if not each & chosen), key=int.bit_count)
            if missed[:1] == [0] or any(each & chosen == each for each in self.to_avoid):
                heapq.heappop(self.nodes)
                continue
            if not missed:
                return chosen
            # Each set costs at least what is left of its lightest member, once the sets before it have paid.
            left, spent, least = self.weights.copy(), 0, -credit
            for each in missed:
                if not each & spent:
                    members = masks.indices(each)
                    lightest = min(members, key=left.__getitem__)
                    price, spent = left[lightest], spent | 1 << lightest
                    least += price
                    for concept in members:
                        left[concept] -= price
            heapq.heappop(self.nodes)
            for concept in sorted(masks.indices(missed[0]), key=left.__getitem__):
                node = max(bound, least + left[concept]), credit - self.weights[concept]
                heapq.heappush(self.nodes, (*node, chosen | 1 << concept, barred))
                barred |= 1 << concept
        self.hard = True
        return self.by_cpsat(self.weights, clock)

    def by_cpsat(self, weights: list[int], clock: Clock) -> int | None:
        """Weights are rounded up at about the twelfth digit of the answer's, so that none is free."""
        from ortools.sat.python import cp_model

        model, unit = cp_model.CpModel(), (max(weights) >> 40) + 1
        x = [model.new_bool_var("") for _ in weights]
        for each in self.to_meet:
            model.add_bool_or([x[concept] for concept in masks.indices(each)])
        for each in self.to_avoid:
            model.add_bool_or([~x[concept] for concept in masks.indices(each)])
        model.minimize(cp_model.LinearExpr.weighted_sum(x, [-(-weight // unit) for weight in weights]))
        solver, status = solve(model, clock)
        if status == cp_model.INFEASIBLE:
            return None
        if status != cp_model.OPTIMAL:
            raise OutOfTime
        chosen = [concept for concept, variable in enumerate(x) if solver.boolean_value(variable)]
        if 0 < 4 * (total := sum(weights[concept] for concept in chosen)) < max(weights):
            return self.by_cpsat([min(weight, 2 * total) for weight in weights], clock)
        return sum(1 << concept for concept in chosen)


class _Component:
    """Connected clauses, and the cheapest assignment to their variables for each kind of candidate."""

    def __init__(self, clauses: list[list[int]], weights: list[int]) -> None:
        self.clauses, self.weights = clauses, weights
        self.solvers: dict[Kind, _Fewest | _Lightest] = {}
        self.optimum: dict[Kind, int | None] = {}

    def add(self, literals: list[int]) -> None:
        self.clauses.append(literals)
        self.optimum.clear()
        for solver in self.solvers.values():
            solver.add(literals)

    def members(self, candidate: Kind, clock: Clock) -> int | None:
        if candidate not in self.solvers:
            sign, weighted = 1 if candidate == "axp" else -1, len({*self.weights}) > 1
            self.solvers[candidate] = _Lightest(sign, self.weights) if weighted else _Fewest(sign)
            for literals in self.clauses:
                self.solvers[candidate].add(literals)
        if candidate not in self.optimum:
            self.optimum[candidate] = self.solvers[candidate].solve(clock)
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
    """The same ratios exactly: floats would round in sums."""
    ratios = [float(weight).as_integer_ratio() for weight in weights]
    scale = max((denominator for _, denominator in ratios), default=1)
    return [numerator * (scale // denominator) for numerator, denominator in ratios]
