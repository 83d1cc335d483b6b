"""One behaviour under one eraser: each enumerator's explanations, and their union."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from conxp.analysis.halves import Listed, uninterrupted
from conxp.behaviors.cells import Behavior
from conxp.deciders import explain_all, saturate
from conxp.engine.results import Result
from conxp.oracles.heads import HeadOracles
from conxp.runs import erasure
from conxp.runs.run import Run


@dataclass(frozen=True, eq=False)
class Cell:
    whole: Listed
    halves: tuple[Listed, Listed]
    """Disjoint, and neither has seen the other's explanations."""
    seconds: float
    """For each image reached."""
    reached: np.ndarray
    """bool[N]: the enumerator began on this image before its time ran out."""

    @property
    def timed_out(self) -> bool:
        parts = (self.whole, *self.halves)
        return any(result.stopped == "time" for part in parts for result in part.results)


def enumerate_cells(run: Run, behavior: Behavior) -> tuple[HeadOracles, dict[str, Cell]]:
    """The run's settings give the eraser and each enumerator's time. Building the oracles counts as time."""
    settings, started = run.settings, time.perf_counter()
    concepts = run.select_vocabulary(behavior)
    oracles = erasure.build_oracles(run.subject, concepts, behavior.rows, settings)
    signs = erasure.signs(run.subject, concepts, behavior.rows, settings)
    building = time.perf_counter() - started
    sides = np.array_split(np.random.default_rng(settings.seed).permutation(len(behavior)), 2)
    explain_all(oracles[:1], "xpsatenum", 2, settings.time_limit, settings.assume_monotone)  # loads kernels

    def listed(places: np.ndarray, results: Sequence[Result]) -> Listed:
        return Listed(behavior.rows[places], concepts.words, uninterrupted(results), signs[places])

    def saturated(part: Listed, places: np.ndarray) -> Listed:
        seconds = settings.time_limit and settings.time_limit * len(places) / len(behavior)
        assumed = settings.assume_monotone
        return listed(places, saturate(oracles[places], part.results, seconds, assume_monotone=assumed))

    cells, everyone = {}, np.arange(len(behavior))
    for method in "naive", "xpenum":
        oracles.tables, started = {}, time.perf_counter()
        results = explain_all(oracles, **replace(settings, method=method).enumeration)
        first, second = (listed(side, [results[place] for place in side]) for side in sides)
        seconds = time.perf_counter() - started + building
        reached = np.array(
            [result.stopped != "time" or bool(result.calls or result.cxps) for result in results]
        )
        cells[method] = Cell(
            listed(everyone, results), (first, second), seconds / max(reached.sum(), 1), reached
        )
    seeds, started = cells["xpenum"], time.perf_counter()
    whole = saturated(seeds.whole, everyone)
    seconds = seeds.seconds + (time.perf_counter() - started) / max(seeds.reached.sum(), 1)
    first, second = map(saturated, seeds.halves, sides, strict=False)
    shared, naive = Cell(whole, (first, second), seconds, seeds.reached), cells["naive"]
    return oracles, {"xpenum": seeds, "xpsatenum": shared, "naive": naive, "union": _union(shared, naive)}


def _union(saturated: Cell, naive: Cell) -> Cell:
    """Saturation has kept all that XpEnum found."""
    first, second = map(_joined, saturated.halves, naive.halves, strict=False)
    seconds, reached = saturated.seconds + naive.seconds, saturated.reached & naive.reached
    return Cell(_joined(saturated.whole, naive.whole), (first, second), seconds, reached)


def _joined(one: Listed, other: Listed) -> Listed:
    results = [
        replace(
            a,
            axps=a.axps | b.axps,
            cxps=a.cxps | b.cxps,
            stopped="time" if b.stopped == "time" else a.stopped,
        )
        for a, b in zip(one.results, other.results, strict=True)
    ]
    return replace(one, results=results)
