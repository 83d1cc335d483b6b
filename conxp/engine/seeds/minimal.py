"""The map of what is left to explore (Liffiton et al., 2016), on an incremental SAT solver.

Variable j + 1 is true where concept j is kept. A seed meets every known CXp and contains no known AXp.
So a seed that keeps as little as possible is a minimal hitting set of the CXps, and the complement of one
that keeps as much as possible is a minimal hitting set of the AXps.
"""

import numpy as np
from pysat.solvers import Solver

from conxp.engine import masks
from conxp.engine.plan import Clock
from conxp.engine.results import Kind

CONFLICTS_PER_TURN = 2000


def clause(kind: Kind, members: int) -> list[int]:
    variables = masks.indices(members << 1)
    return variables if kind == "cxp" else [-variable for variable in variables]


class MinimalSeeds:
    def __init__(self, n: int, clock: Clock) -> None:
        self.clock = clock
        # This solver always branches on the preferred phase, which is what makes its models minimal.
        self.solver = Solver(name="mgh")
        self.phases = {"axp": list(range(-1, -n - 1, -1)), "cxp": list(range(1, n + 1))}
        self.candidate: Kind | None = None

    def add(self, kind: Kind, members: int) -> None:
        self.solver.add_clause(clause(kind, members))

    def get(self, candidate: Kind) -> int | None:
        """The concepts kept by a seed that is a minimal candidate for this kind, or None if none is left."""
        if candidate != self.candidate:
            self.solver.set_phases(self.phases[candidate])
            self.candidate = candidate
        satisfiable = None
        while satisfiable is None:  # short turns, so that the clock and Ctrl-C are heard
            self.clock.check()
            self.solver.conf_budget(CONFLICTS_PER_TURN)
            satisfiable = self.solver.solve_limited(expect_interrupt=True)
        if not satisfiable:
            return None
        return masks.to_int(np.array(self.solver.get_model() or [], np.int32)[: len(self.phases["cxp"])] > 0)
