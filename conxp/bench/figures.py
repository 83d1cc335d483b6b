"""A trial's figures: one row of the table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from conxp.analysis.halves import Listed
from conxp.analysis.metrics import maximum_coverage
from conxp.bench.contenders import Contender, Sight
from conxp.bench.trial import Trial
from conxp.bench.validity import only_valid, verdicts_of
from conxp.bench.workloads import Workload
from conxp.checking.verification import TRUE, UNDECIDED
from conxp.engine.results import KINDS, Kind

COVERING = 5


@dataclass(frozen=True)
class OfKind:
    found: int
    valid: int
    unknown: int
    """Those that the referees could not decide. The rest are false."""
    median_size: float | None
    coverage: float
    """The share of the images that five of the valid ones cover between them, chosen greedily."""


@dataclass(frozen=True)
class Figures:
    contender: str
    sees: Sight
    ending: str
    seconds: float
    explanations: int
    """Distinct within each image."""
    per_second: float
    first_seconds: float | None
    """The median wait for an image's first explanation."""
    calls: int | None
    """Masks put to the oracle. None if the contender reads the model instead."""
    batches: int | None
    calls_each: float | None
    peak_bytes: int
    valid_share: float | None
    unknown_share: float | None
    kinds: Mapping[Kind, OfKind]


def figures_of(contender: Contender, workload: Workload, trial: Trial, judging_seconds: float) -> Figures:
    oracles, results = workload.oracles, trial.results
    verdicts = verdicts_of(oracles, results, judging_seconds)
    signs = np.ones((len(oracles), oracles.n), np.int8) if workload.signs is None else workload.signs
    words = tuple(map(str, range(oracles.n)))
    valid = Listed(np.arange(len(oracles)), words, only_valid(results, verdicts), signs)
    covered = maximum_coverage(valid, COVERING).groupby("kind").coverage.max()
    kinds = {}
    for kind in KINDS:
        sizes = np.concatenate([result.of(kind).sizes for result in results])
        true, unknown = (int((np.concatenate(verdicts[kind]) == each).sum()) for each in (TRUE, UNDECIDED))
        kinds[kind] = OfKind(len(sizes), true, unknown, _median(sizes), float(covered[kind]))
    count = sum(of.found for of in kinds.values())
    calls: int | None = trial.calls
    batches: int | None = trial.batches
    if contender.sees == "weights":
        calls = batches = None
    elif contender.sees == "all masks":
        calls, batches = sum(result.calls for result in results), max(result.batches for result in results)
    return Figures(
        contender.name,
        contender.sees,
        trial.ending,
        trial.seconds,
        count,
        count / trial.seconds if count else 0.0,
        _median(np.array(trial.firsts)),
        calls,
        batches,
        _ratio(calls, count),
        trial.memory,
        _ratio(sum(of.valid for of in kinds.values()), count),
        _ratio(sum(of.unknown for of in kinds.values()), count),
        kinds,
    )


def _median(values: np.ndarray) -> float | None:
    return float(np.median(values)) if len(values) else None


def _ratio(part: int | None, whole: int) -> float | None:
    return None if part is None or not whole else part / whole
