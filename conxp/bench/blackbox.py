"""What a contender is given: a budget, and oracles that count their calls and mind the clock."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from conxp.engine.oracle import Oracle, Oracles
from conxp.engine.plan import OutOfTime
from conxp.engine.results import Kind


@dataclass(frozen=True)
class Budget:
    limit: int
    """The most explanations to find for an image, both kinds together."""
    seconds: float


Found = tuple[Kind, Iterable[int]]
Enumerator = Callable[[Oracle, Budget], Iterable[Found]]
"""Yields ("axp", concepts) and ("cxp", concepts) for one image. A researcher's own function is one."""


class BlackBox(Oracles):
    """Passes on yes or no, and with `graded` the margins. Nothing else of the source shows."""

    is_monotone = True
    """Contenders are told so. The judge finds out what that was worth."""

    def __init__(self, source: Oracles, graded: bool = False) -> None:
        self._source, self.n, self.batch_size = source, source.n, source.batch_size
        self.graded, self.rivals = graded and source.graded, source.rivals if graded else 1
        self.calls = self.batches = 0
        self.deadline = math.inf

    def __len__(self) -> int:
        return len(self._source)

    def _count(self, masks: np.ndarray) -> None:
        if time.perf_counter() > self.deadline:
            raise OutOfTime
        self.calls += len(masks)
        self.batches += 1

    def kept(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        self._count(masks)
        return self._source.kept(rows, masks)

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        if not self.graded:
            return self.kept(rows, masks)[:, None] - 0.5
        self._count(masks)
        return self._source.margins(rows, masks)
