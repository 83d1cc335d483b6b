"""Sets that keep the prediction under most erasures, though not all (Wäldchen et al., 2021).

"Random erasure" erases each concept outside the set with probability one half, independently.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from conxp.engine.lockstep import Meter
from conxp.engine.masks import subsets
from conxp.engine.oracle import Oracle, as_members, concepts_of, family_of
from conxp.engine.plan import QUERY_SECONDS, Clock
from conxp.errors import ConxpError, require_count

DELTA, SAMPLES = 0.95, 8192
MOST_CELLS = 1 << 27
"""Samples times concepts, which take a gigabyte as floats."""
SHORTLIST = 4


@dataclass(frozen=True)
class Precision:
    """The share of random erasures outside a set that keep the prediction."""

    estimate: float
    low: float
    """It is at least this, with the given confidence."""
    confidence: float
    samples: int
    exact: bool
    """Every erasure was tried."""


@dataclass(frozen=True)
class ProbableAxp:
    """Not an AXp: some erasures of the other concepts may change the prediction."""

    concepts: tuple[int, ...]
    delta: float
    precision: Precision
    """From samples that had no part in choosing the concepts."""

    @property
    def met(self) -> bool:
        """False if time ran out first, or if the prediction is lost with nothing erased."""
        return self.precision.low >= self.delta

    def __len__(self) -> int:
        return len(self.concepts)


def precision(
    oracle: Oracle,
    concepts: Iterable[int],
    *,
    samples: int = SAMPLES,
    confidence: float = 0.95,
    seed: int = 0,
) -> Precision:
    """Exact where there are no more erasures than `samples`, and otherwise with a Clopper-Pearson bound."""
    kept = as_members(concepts, family_of(oracle).n)
    _check(oracle, samples, confidence, seed)
    return _measure(oracle, kept, samples, confidence, 1 - confidence, np.random.default_rng(seed))


def probable_axp(
    oracle: Oracle,
    delta: float = DELTA,
    time_limit: float | None = QUERY_SECONDS,
    *,
    samples: int = SAMPLES,
    confidence: float = 0.95,
    seed: int = 0,
) -> ProbableAxp:
    """A short set whose precision is at least `delta`, with this confidence. It is chosen greedily.

    A set that fails on fresh samples is extended and tried again. Each try takes half of the risk that is
    left, so the confidence holds for the whole search. The last try comes after any time limit.
    """
    family, clock = family_of(oracle), Clock(time_limit)
    _check(oracle, samples, confidence, seed)
    _require_share("delta", delta)
    risk, rng, live = (1 - confidence) / 2, np.random.default_rng(seed), family.live[oracle.row]
    if _lower_bound(samples, samples, risk) < delta and 1 << int(live.sum()) > samples:
        needed = int(np.ceil(np.log(risk) / np.log(delta)))
        raise ConxpError(f"Showing delta = {delta} takes at least {needed:,} samples. Raise samples.")
    meter, kept = Meter(family, clock), ~live
    while True:
        erased, exact = _erasures(~live, samples, rng)
        # Aim high enough that the fresh samples will most likely agree.
        goal = delta if exact else min(1.0, delta + 4 * np.sqrt(delta * (1 - delta) / samples))
        with clock:
            _choose(meter, oracle.row, erased, kept, goal)
        measured = _measure(oracle, kept, samples, confidence, risk, rng)
        answer = ProbableAxp(concepts_of(kept & live), delta, measured)
        if answer.met or clock.stopped or kept.all():
            return answer
        risk /= 2
        if risk < 1e-9:
            return answer


def _choose(meter: Meter, row: int, erased: np.ndarray, kept: np.ndarray, goal: float) -> None:
    """Add to `kept` until it reaches the goal on these erasures, and then drop what it can spare."""

    def survives(concepts: np.ndarray) -> np.ndarray:
        return meter.kept(row, ~erased | concepts)

    single, added, outcomes = np.eye(len(kept), dtype=bool), [], survives(kept)
    while outcomes.mean() < goal and not kept.all():
        # The concepts most often erased in the failures are the likeliest to help.
        suspicion = np.where(kept, -np.inf, (outcomes.mean() - outcomes) @ erased)
        shortlist = np.argsort(-suspicion, kind="stable")[: min(SHORTLIST, (~kept).sum())]
        trials = np.array([survives(kept | single[concept]) for concept in shortlist])
        best = trials.sum(1).argmax()
        added.append(shortlist[best])
        kept[shortlist[best]], outcomes = True, trials[best]
    while spare := [concept for concept in added if survives(kept ^ single[concept]).mean() >= goal]:
        for concept in reversed(spare):
            if survives(kept ^ single[concept]).mean() >= goal:
                kept[concept] = False
                added.remove(concept)


def _erasures(kept: np.ndarray, samples: int, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Random erasures outside the set, or all of them if they are no more."""
    if 1 << int((~kept).sum()) > samples:
        return rng.integers(2, size=(samples, len(kept)), dtype=bool) & ~kept, False
    return subsets(~kept), True


def _measure(
    oracle: Oracle, kept: np.ndarray, samples: int, confidence: float, risk: float, rng: np.random.Generator
) -> Precision:
    erased, exact = _erasures(kept | ~oracle.family.live[oracle.row], samples, rng)
    survived = int(Meter(oracle.family, Clock()).kept(oracle.row, ~erased).sum())
    estimate = survived / len(erased)
    low = estimate if exact else _lower_bound(survived, samples, risk)
    return Precision(estimate, low, confidence, len(erased), exact)


def _lower_bound(successes: int, trials: int, risk: float) -> float:
    from scipy.special import betaincinv

    return float(betaincinv(successes, trials - successes + 1, risk)) if successes else 0.0


def _check(oracle: Oracle, samples: int, confidence: float, seed: int) -> None:
    require_count("samples", samples, 1, max(SAMPLES, MOST_CELLS // max(oracle.n, 64)))
    require_count("seed", seed, 0)
    _require_share("confidence", confidence)


def _require_share(name: str, value: float) -> None:
    if not (isinstance(value, Real) and 0 < value < 1):
        raise ConxpError(f"{name} must be above 0 and below 1, such as 0.95, not {value!r}.")
