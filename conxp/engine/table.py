"""Few concepts: ask every mask once, and read the monotone question and all explanations off the answers."""

from __future__ import annotations

import numpy as np

from conxp.engine import masks as sets
from conxp.engine.lockstep import Meter
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import PROVED, Explanations, Result, Stop

# Within a byte of a table, the masks that lack concept 0, 1 or 2.
LACKING = (0b01010101, 0b00110011, 0b00001111)


def _from_supersets(table: np.ndarray, concept: int) -> np.ndarray:
    """Each mask's entry becomes that of the mask with this concept added. A table is a row of packed bits."""
    if concept < 3:
        with_it = table & (LACKING[concept] ^ 0xFF)
        return with_it | with_it >> (1 << concept)
    halves = table.reshape(len(table), -1, 2, 1 << concept - 3)
    return np.repeat(halves[:, :, 1:], 2, axis=2).reshape(table.shape)


class Table(Oracles):
    """The exact monotone question of any oracles. Bit m of a table: every superset of mask m is safe."""

    is_monotone = True

    def __init__(self, source: Oracles) -> None:
        self.source, self.n = source, source.n
        self.safe = {} if source.tables is None else source.tables
        self.begun: dict[int, np.ndarray] = {}
        """The first answers of rows whose tables were cut short."""

    def __len__(self) -> int:
        return len(self.source)

    def fill(self, rows: np.ndarray, meter: Meter | None = None) -> None:
        meter = meter or Meter(self.source, Clock())
        missing = np.array([row for row in np.unique(rows).tolist() if row not in self.safe], int)
        for start in range(0, len(missing), self.source.shared_rows):
            group = missing[start : start + self.source.shared_rows]
            safe = np.packbits(self._answers(group, meter), axis=1, bitorder="little")
            for concept in range(self.n):
                safe &= _from_supersets(safe, concept)
            self.safe.update(zip(group.tolist(), safe, strict=True))

    def _answers(self, rows: np.ndarray, meter: Meter) -> np.ndarray:
        begun = [self.begun.get(row, np.zeros(0, bool)) for row in rows.tolist()]
        done = min(map(len, begun))
        parts = [np.array([answers[:done] for answers in begun])]
        try:
            for part in meter.grid_batches(rows, sets.all_masks(self.n)[done:]):
                parts.append(part)  # one at a time, so that a stop keeps them
        except BaseException:
            self.begun.update(zip(rows.tolist(), np.concatenate(parts, axis=1), strict=True))
            raise
        return np.concatenate(parts, axis=1)

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        self.fill(rows)
        distinct, which = np.unique(rows, return_inverse=True)
        index = sets.pack(masks)[:, 0].astype(np.intp)
        tables = np.array([self.safe[row] for row in distinct.tolist()], np.uint8, ndmin=2)
        return (tables[which, index >> 3] >> (index & 7) & 1)[:, None] - 0.5

    def result(self, row: int, plan: Plan) -> Result:
        safe = np.unpackbits(self.safe[row], count=1 << self.n, bitorder="little").view(bool)
        # Reversing the table turns masks into their complements.
        axps, cxps = (_minimal(holds, self.n) for holds in (safe, ~safe[::-1]))
        total = len(axps) + len(cxps)
        stopped: Stop | None = None
        if plan.method == "naive":
            axps, cxps = (found[sets.sizes(found) <= plan.depth] for found in (axps, cxps))
            stopped = "depth" if len(axps) + len(cxps) < total else None
        listed = plan.listed(len(axps), len(cxps))
        if sum(listed) < len(axps) + len(cxps):
            stopped = "limit"
        through = min(plan.depth, self.n) if plan.method == "naive" else self.n
        if listed[0] < len(axps):
            through = max(int(sets.sizes(axps)[listed[0]]) - 1, 0)
        return Result(
            Explanations.sorted("axp", self.n, axps[: listed[0]], PROVED),
            Explanations.sorted("cxp", self.n, cxps[: listed[1]], PROVED),
            stopped,
            "table",
            shortest_through=through,
        )


def _minimal(holds: np.ndarray, n: int) -> np.ndarray:
    """The minimal sets of an upward-closed table, shortest first, as rows of bits."""
    found = np.flatnonzero(holds)
    for concept in range(n):
        found = found[(found >> concept & 1 == 0) | ~holds[found & ~(1 << concept)]]
    return found[np.argsort(np.bitwise_count(found), kind="stable")].astype(np.uint64)[:, None]
