"""The whole audit of any oracles: are they monotone, and are their unproved explanations true?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from conxp.checking.monotonicity import STARTS, Monotonicity, monotonicity, one_family
from conxp.checking.relaxation import EXPLANATIONS, Rate, relaxation_rate
from conxp.deciders import decider_of, explain_all
from conxp.deciders.resuming import any_assumed
from conxp.engine import masks
from conxp.engine.oracle import Oracle, Oracles
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import KINDS, PROVED, TESTED, Kind, Result
from conxp.errors import ConxpError, require_count

REFUTED, UNCHECKED = 0, 255
VERDICTS = {REFUTED: "refuted", TESTED: "tested", PROVED: "proved", UNCHECKED: "unchecked"}


@dataclass(frozen=True, eq=False)
class Audit:
    monotonicity: Monotonicity
    rates: Mapping[Kind, Rate | None]
    """Algorithm 3's O_A and O_C."""
    verdicts: Mapping[Kind, Sequence[np.ndarray]]
    """For each oracle and each of its explanations, a key of VERDICTS. Proved ones are taken as they are."""
    counterexamples: Mapping[tuple[int, int], np.ndarray]
    """The masks behind the AXps that a search refuted, by oracle and place. `diagnose` finds any other."""

    def counts(self, kind: Kind) -> dict[str, int]:
        codes = np.bincount(np.concatenate(self.verdicts[kind]), minlength=UNCHECKED + 1)
        return {name: int(codes[code]) for code, name in VERDICTS.items()}


def audit_oracles(
    oracles: Oracle | Sequence[Oracle],
    results: Result | Sequence[Result] | None = None,
    time_limit: float | None = None,
    seed: int = 0,
    *,
    top: Mapping[Kind, np.ndarray] | None = None,
) -> Audit:
    """Audit one oracle, or those of one `head_oracles` call, with their results if there are any yet.

    time_limit: seconds for each part that searches. Verdicts from a closed form are never cut short.
    top: the sets for Algorithm 3, as bool[N, n] of each kind. By default, the 50 most often listed.
    """
    require_count("seed", seed, 0)
    family, rows, results = one_family(oracles, results)
    if not np.array_equal(rows, np.arange(len(family))):
        family = family.take(rows)  # type: ignore[assignment]
        if not isinstance(family, Oracles):
            raise ConxpError("These oracles cannot be audited apart from the rest of their family.")
    if results is None:
        results = explain_all(family, limit=2 * max(EXPLANATIONS, STARTS), time_limit=time_limit, seed=seed)
    # Without a proof at hand, a set explains an image by the paper's own single check.
    single = any_assumed(results) or not decider_of(family).exact
    top = top or {kind: _most_listed(results, kind) for kind in KINDS}
    return Audit(
        monotonicity(family, results, time_limit, seed),
        {kind: relaxation_rate(family, kind, top[kind], single, seed) for kind in KINDS},
        *_verdicts(family, results, Plan(seed=seed + 1, effort=4), Clock(time_limit)),
    )


def _most_listed(results: Sequence[Result], kind: Kind) -> np.ndarray:
    counts, n = Counter(found for r in results for found in masks.to_ints(r.of(kind).bits)), results[0].axps.n
    best = sorted(counts, key=lambda found: (-counts[found], found.bit_count(), found))[:EXPLANATIONS]
    return masks.to_masks(best, n)


def _verdicts(
    family: Oracles, results: Sequence[Result], plan: Plan, clock: Clock
) -> tuple[dict[Kind, list[np.ndarray]], dict[tuple[int, int], np.ndarray]]:
    verdicts = {
        kind: [np.where(r.of(kind).codes == PROVED, PROVED, UNCHECKED).astype(np.uint8) for r in results]
        for kind in KINDS
    }
    doubted = [row for row in range(len(results)) if any(UNCHECKED in verdicts[kind][row] for kind in KINDS)]
    decider, counterexamples = decider_of(family, plan, clock), {}

    def judge(row: int, kind: Kind, places: np.ndarray) -> np.ndarray:
        sets, rows = results[row].of(kind).masks()[places], np.array([row])
        if decider.exact or kind == "cxp":
            return decider.judge(rows, kind, sets)[0]
        # Only a flip refutes an AXp here. That a search finds no witness for a member shows nothing.
        flips = dict(zip(places.tolist(), decider.refute(rows.repeat(len(sets)), sets), strict=True))
        counterexamples.update({(row, place): flip for place, flip in flips.items() if flip is not None})
        standing = np.array([flip is None for flip in flips.values()])
        proved = decider.judge(rows, kind, sets, standing)[0] if getattr(decider, "prover", None) else REFUTED
        return np.maximum(proved, TESTED * standing)

    with clock:
        for start in range(0, len(doubted), family.shared_rows):
            decider.prepare(np.array(part := doubted[start : start + family.shared_rows]))
            for row, kind in product(part, KINDS):
                if len(places := np.flatnonzero(verdicts[kind][row] == UNCHECKED)):
                    verdicts[kind][row][places] = judge(row, kind, places)
    if clock.stopped == "interrupt":
        raise KeyboardInterrupt
    return verdicts, counterexamples
