"""Prove explanations again from Definitions 3.2 and 3.4, with no decision code of the enumerator's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from conxp.checking.referees import NO, UNSURE, YES, Referee, by_z3, referees, with_own_ties
from conxp.encodings.network import Networks, networks_of
from conxp.engine.oracle import Oracles, by_family, require_one_each
from conxp.engine.plan import Clock
from conxp.engine.results import KINDS, Kind, Result
from conxp.errors import ConxpError, require_count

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
    """How many of the oracles' own explanations Z3 decided in full."""
    shared_by_z3: Mapping[Kind, np.ndarray]
    """bool[N, M]: where it did so for a shared set."""

    def count(self, *verdicts: int) -> int:
        return sum(int(np.isin(np.concatenate(self.verdicts[kind]), verdicts).sum()) for kind in KINDS)

    @property
    def false(self) -> int:
        return self.count(NOT_WEAK, NOT_MINIMAL)

    @property
    def undecided(self) -> int:
        return self.count(UNDECIDED)


def verify_oracles(
    oracles: Oracles,
    results: Sequence[Result],
    time_limit: float | None = None,
    *,
    z3: int | None = Z3_SAMPLE,
    shared: Mapping[Kind, np.ndarray] | None = None,
    claimed: Mapping[Kind, np.ndarray] | None = None,
    seed: int = 0,
) -> Verification:
    """Decide every explanation anew, whatever its guarantee.

    With a linear head, arithmetic with bounds on its rounding decides each, and Z3 every close call. Z3 also
    decides `z3` explanations (None for all) from scratch, which takes a thousand times as long for each.
    `time_limit` is for that, and for heads that need a solver or subsets. `shared` holds further sets,
    bool[M, n] of each kind, to judge on every oracle. Z3 proves those first, wherever they are found true
    and `claimed`, bool[N, M] of each kind, says that they matter.
    """
    if not isinstance(oracles, Oracles) or not len(oracles):
        raise ConxpError("verify takes a run, or the oracles of one head_oracles call, or some of them.")
    if z3 is not None:
        require_count("z3", z3, 0)
    require_one_each(by_family(oracles), results)
    shared = shared or dict.fromkeys(KINDS, np.zeros((0, oracles.n), bool))
    oracles, clock = with_own_ties(oracles), Clock(time_limit)
    method, each = referees(oracles, clock)
    verdicts: dict[Kind, list[np.ndarray]] = {kind: [] for kind in KINDS}
    on_all = {kind: np.empty((len(oracles), len(shared[kind])), np.uint8) for kind in KINDS}
    for row, (referee, result) in enumerate(zip(each, results, strict=True)):
        for kind in KINDS:
            own = result.of(kind).masks()
            judged = judge(referee, kind, np.concatenate([own, shared[kind]]))
            verdicts[kind].append(judged[: len(own)])
            on_all[kind][row] = judged[len(own) :]
    done, decided = {kind: np.zeros(on_all[kind].shape, bool) for kind in KINDS}, 0
    if method == "arithmetic":
        networks, clock = networks_of(oracles), Clock(time_limit)
        assert networks is not None
        wanted = {kind: (on_all[kind] == TRUE) & (claimed[kind] if claimed else False) for kind in KINDS}
        for row in _every_set_first(np.hstack([wanted[kind] for kind in KINDS])):
            if not clock.remaining:
                break
            referee = by_z3(networks[row], clock)
            for kind in KINDS:
                chosen = np.flatnonzero(wanted[kind][row])
                done[kind][row, _second_opinion(referee, kind, shared[kind], chosen, on_all[kind][row])] = (
                    True
                )
        decided = _ask_z3(networks, results, verdicts, z3, clock, seed)
    return Verification(method, verdicts, on_all, decided, done)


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


def _every_set_first(wanted: np.ndarray) -> list[int]:
    """The rows of bool[N, M] that hold anything, starting with a few that between them hold every column."""
    firsts = wanted.argmax(0)[wanted.any(0)]
    return list(dict.fromkeys([*firsts.tolist(), *np.flatnonzero(wanted.any(1)).tolist()]))


def _second_opinion(
    referee: Referee, kind: Kind, sets: np.ndarray, chosen: np.ndarray, verdicts: np.ndarray
) -> np.ndarray:
    """Amend the chosen sets' verdicts, and return those that the referee decided."""
    second = judge(referee, kind, sets[chosen])
    chosen, second = chosen[second != UNDECIDED], second[second != UNDECIDED]
    verdicts[chosen] = np.maximum(verdicts[chosen], second)  # one voice against is enough
    return chosen


def _ask_z3(
    networks: Networks,
    results: Sequence[Result],
    verdicts: Mapping[Kind, list[np.ndarray]],
    quota: int | None,
    clock: Clock,
    seed: int,
) -> int:
    """Images in random order, those with a false explanation first; of each, the false and the shortest."""
    order, decided = np.random.default_rng(seed).permutation(len(results)).tolist(), 0
    order.sort(key=lambda row: not any(verdicts[kind][row].any() for kind in KINDS))
    sample = quota is not None and quota < sum(result.count for result in results)
    per_kind = max(Z3_PER_KIND, (quota or 0) // len(results)) if sample else None
    for row in order:
        if decided == quota or not clock.remaining:
            break
        referee = by_z3(networks[row], clock)
        for kind in KINDS:
            earlier = verdicts[kind][row]
            chosen = np.argsort(earlier == TRUE, kind="stable")[:per_kind][
                : None if quota is None else quota - decided
            ]
            decided += len(_second_opinion(referee, kind, results[row].of(kind).masks(), chosen, earlier))
    return decided
