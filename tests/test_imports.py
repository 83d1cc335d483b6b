"""Native libraries can clash in one process, so each is loaded both before and after each other one."""

import subprocess
import sys

import pytest

USES = {
    "conxp": """
import conxp
for name in conxp.__all__:
    getattr(conxp, name)
oracle = conxp.FunctionOracle(lambda masks: masks[:, :2].all(1), 20)
assert conxp.explain(oracle, assume_monotone=True).axps[0].concepts == (0, 1)
""",
    "torch": "import torch; assert torch.linalg.solve(2 * torch.eye(3), torch.ones(3)).sum() == 1.5",
    "ortools": """
from ortools.sat.python import cp_model
model, solver = cp_model.CpModel(), cp_model.CpSolver()
model.maximize(model.new_int_var(0, 7, "x"))
assert solver.solve(model) == cp_model.OPTIMAL and solver.objective_value == 7
""",
    "z3": "import z3; assert z3.Solver().check(z3.Real('x') > z3.Real('x')) == z3.unsat",
    "pysat": "from pysat.solvers import Solver; assert not Solver(bootstrap_with=[[1], [-1]]).solve()",
}
ORDER = list(USES)


# conxp loads some of the others itself, so they also come in both orders before it.
@pytest.mark.parametrize("order", [ORDER, ORDER[::-1], [*ORDER[1:], "conxp"]], ids="-".join)
def test_the_libraries_work_in_any_order(order):
    script = "\n".join(USES[name] for name in order * 2)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
