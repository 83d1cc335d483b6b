"""A first-order picture of an oracle, from erasing each concept alone. It steers; it never decides."""

import numpy as np

from conxp.engine import masks
from conxp.engine.lockstep import Task

MOST_RIVALS = 64


class Slopes:
    def __init__(self, margins: np.ndarray, erased_alone: np.ndarray) -> None:
        """From the margins [R] with nothing erased, all positive, and with each concept erased [n, R]."""
        # Single precision hides the last bits, which depend on the batch and would reorder ties.
        drops = ((margins - erased_alone) / margins.clip(1e-30)).T.clip(-1e9, 1e9).round(9).astype(np.float32)
        self.rivals = np.argsort(-drops.clip(0).sum(1), kind="stable")[:MOST_RIVALS]
        self.drops = drops[self.rivals]
        """[rival, concept]: the share of the margin lost by erasing the concept."""
        self.harm = self.drops.clip(0)
        self.harmful = masks.to_ints(masks.pack(self.drops > 0))
        self.n = len(erased_alone)

    @classmethod
    def measure(cls, n: int) -> Task[Slopes]:
        margins = yield ~np.eye(n + 1, n, -1, dtype=bool)
        return cls(margins[0], margins[1:])

    def threats(self, erasable: int) -> np.ndarray:
        """Positions in `rivals`, first those that erasing within this set seems to bring closest."""
        return np.argsort(-(self.harm @ masks.to_mask(erasable, self.n)), kind="stable")

    def guesses(self, erasable: int, count: int) -> list[int]:
        """The erasures within this set most likely to flip. For a linear head, the first is the best."""
        return [erasable & self.harmful[rival] for rival in self.threats(erasable)[:count]]
