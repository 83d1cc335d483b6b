"""Prove explanations again from Definitions 3.2 and 3.4, with no decision code of the enumerator's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from conxp.encodings.network import networks_of
from conxp.engine.oracle import Oracles, by_family
from conxp.engine.plan import Clock
from conxp.engine.results import KINDS, Kind, Result
from conxp.errors import ConxpError
from conxp.queries.asking import require_one_each
from conxp.queries.referees import NO, UNSURE, YES, Referee, by_z3, referees

TRUE, NOT_WEAK, NOT_MINIMAL, UNDECIDED = range(4)
Z3_SAMPLE = 300
Z3_PER_KIND = 3
CELLS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Verification:
    method: str
    verdicts: Mapping[Kind, Sequence[np.ndarray]]
    """For each oracle and explanation: TRUE, NOT_WEAK, NOT_MINIMAL or UNDECIDED."""
    shared: Mapping[Kind, np.ndarray]
    """The same, [N, M], for the sets that were put to every oracle."""
    by_z3: int
    """How many explanations Z3 decided in full."""

    def count(self, *verdicts: int) -> int:
        return sum(int(np.isin(np.concatenate(self.verdicts[kind]), verdicts).sum()) for kind in KINDS)

    @property
    def false(self) -> int:
        return self.count(NOT_WEAK, NOT_MINIMAL)

    @property
    def undecided(self) -> int:
        return self.count(UNDECIDED)


def verify(
    oracles: Oracles,
    results: Sequence[Result],
    time_limit: float | None = None,
    *,
    z3: int | None = Z3_SAMPLE,
    shared: Mapping[Kind, np.ndarray] | None = None,
    seed: int = 0,
) -> Verification:
    """Decide every explanation anew, whatever its guarantee.

    With a linear head, arithmetic with bounds on its rounding decides each, and Z3 every close call. Z3 also
    decides `z3` explanations (None for all) from scratch, which takes a thousand times as long for each.
    `time_limit` is for that, and for heads that need a solver or subsets. `shared` holds further sets,
    bool[M, n] of each kind, to judge on every oracle.
    """
    if not isinstance(oracles, Oracles):
        raise ConxpError("verify takes the oracles of one head_oracles call, or a slice of them.")
    require_one_each(by_family(oracles), results)
    shared = shared or dict.fromkeys(KINDS, np.zeros((0, oracles.n), bool))
    clock = Clock(time_limit)
    method, each = referees(oracles, clock)
    verdicts: dict[Kind, list[np.ndarray]] = {kind: [] for kind in KINDS}
    on_all = {kind: np.empty((len(oracles), len(shared[kind])), np.uint8) for kind in KINDS}
    for row, (referee, result) in enumerate(zip(each, results, strict=True)):
        for kind in KINDS:
            own = result.of(kind).masks()
            judged = judge(referee, kind, np.concatenate([own, shared[kind]]))
            verdicts[kind].append(judged[: len(own)])
            on_all[kind][row] = judged[len(own) :]
    decided = (
        _ask_z3(oracles, results, verdicts, z3, Clock(time_limit), seed) if method == "arithmetic" else 0
    )
    return Verification(method, verdicts, on_all, decided)


def judge(can_flip: Referee, kind: Kind, sets: np.ndarray) -> np.ndarray:
    """An AXp's complement cannot flip, but can with any one member. A CXp can, but not without any one."""
    erasable, weak = (~sets, NO) if kind == "axp" else (sets, YES)
    whole = can_flip(erasable)
    verdicts = np.where(whole == weak, TRUE, np.where(whole == UNSURE, UNDECIDED, NOT_WEAK)).astype(np.uint8)
    owners, members = (sets & (verdicts == TRUE)[:, None]).nonzero()
    answers, step = np.empty(len(owners), int), CELLS_AT_ONCE // (sets.shape[1] + 64)
    for start in range(0, len(owners), step):
        part = slice(start, start + step)
        changed = erasable[owners[part]]
        changed[np.arange(len(changed)), members[part]] = kind == "axp"
        answers[part] = can_flip(changed)
    verdicts[owners[answers == UNSURE]] = UNDECIDED
    verdicts[owners[answers == weak]] = NOT_MINIMAL
    return verdicts


def _ask_z3(
    oracles: Oracles,
    results: Sequence[Result],
    verdicts: Mapping[Kind, list[np.ndarray]],
    quota: int | None,
    clock: Clock,
    seed: int,
) -> int:
    """Images in random order, those with a false explanation first; of each, the false and the shortest."""
    networks, decided = networks_of(oracles), 0
    assert networks is not None
    order = np.random.default_rng(seed).permutation(len(oracles)).tolist()
    order.sort(key=lambda row: not any(verdicts[kind][row].any() for kind in KINDS))
    sample = quota is not None and quota < sum(len(result.axps) + len(result.cxps) for result in results)
    per_kind = max(Z3_PER_KIND, (quota or 0) // len(oracles)) if sample else None
    for row in order:
        if decided == quota or not clock.remaining:
            break
        referee = by_z3(networks[row], clock)
        for kind in KINDS:
            earlier = verdicts[kind][row]
            chosen = np.argsort(earlier == TRUE, kind="stable")[:per_kind][
                : None if quota is None else quota - decided
            ]
            second = judge(referee, kind, results[row].of(kind).masks()[chosen])
            chosen, second = chosen[second != UNDECIDED], second[second != UNDECIDED]
            earlier[chosen] = np.maximum(earlier[chosen], second)  # one voice against is enough
            decided += len(chosen)
    return decided
