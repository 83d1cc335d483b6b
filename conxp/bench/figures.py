"""A trial's figures, which are one row of a workload's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conxp.analysis.halves import Listed
from conxp.analysis.metrics import maximum_coverage
from conxp.bench.contenders import Contender, Sight
from conxp.bench.trial import Trial
from conxp.bench.workloads import Workload
from conxp.checking.claims import verdicts_of
from conxp.checking.verification import TRUE, UNDECIDED
from conxp.engine.results import KINDS, Kind
from conxp.wording import number, plural, share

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

    @property
    def end(self) -> str:
        return self.ending if self.ending in ("done", "time", "killed") else "failed"

    def cells(self) -> dict[str, str]:
        """As text, by the columns' titles."""
        return {
            "contender": self.contender,
            "sees": self.sees,
            "found": f"{self.explanations:,}",
            "per s": number(self.per_second),
            "first ms": number(self.first_seconds and 1000 * self.first_seconds),
            "calls each": number(self.calls_each),
            "MiB": f"{self.peak_bytes / 2**20:.0f}",
            "valid": share(self.valid_share),
            "unknown": share(self.unknown_share or None),
            "size A/C": "/".join(number(of.median_size) for of in self.kinds.values()),
            "cover A/C": "/".join(share(of.coverage) for of in self.kinds.values()),
            "end": self.end,
        }


@dataclass(frozen=True)
class Comparison:
    workload: str
    images: int
    concepts: int
    exact_oracle: bool
    """False where the monotone oracle is only a search, as with LEACE past 16 concepts."""
    rows: Sequence[Figures]

    @property
    def title(self) -> str:
        return f"{self.workload}: {plural(self.images, 'image')}, {plural(self.concepts, 'concept')}"

    def __getitem__(self, contender: str) -> Figures:
        return {row.contender: row for row in self.rows}[contender]


def figures_of(contender: Contender, workload: Workload, trial: Trial, judging_seconds: float) -> Figures:
    oracles, results = workload.oracles, trial.results
    verdicts = verdicts_of(oracles, results, judging_seconds)
    signs = np.ones((len(oracles), oracles.n), np.int8) if workload.signs is None else workload.signs
    words = tuple(map(str, range(oracles.n)))
    triples = zip(results, verdicts["axp"], verdicts["cxp"], strict=True)
    true_ones = [
        replace(r, axps=r.axps[axps == TRUE], cxps=r.cxps[cxps == TRUE]) for r, axps, cxps in triples
    ]
    valid = Listed(np.arange(len(oracles)), words, true_ones, signs)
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
