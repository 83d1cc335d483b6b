"""The closed form where each image has few live concepts: tables from NumPy, and nothing to compile."""

import numpy as np

from conxp.deciders.decider import Decider
from conxp.deciders.table import Table
from conxp.encodings.inequalities import Condition
from conxp.engine import masks
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import EngineName, Kind


class NarrowForm(Table):
    name: EngineName = "closed-form"

    def _answers(self, rows: np.ndarray, width: int) -> np.ndarray:
        self.clock.check()
        return self.source.kept_live(rows, masks.all_masks(width))

    def inequalities(self, row: int, kind: Kind) -> Condition | None:
        return compiled_form(self.source, self.plan, self.clock).inequalities(row, kind)


def compiled_form(family: Oracles, plan: Plan, clock: Clock) -> Decider:
    with clock.paused():  # imported here, so that nothing else loads Numba
        from conxp.deciders.closed_form.decider import ClosedForm
    return ClosedForm(family, plan, clock)
