"""Second opinions on "can some erasure within this set change the prediction?".

None of them uses the closed form, the engine's table or the prover, so that a fault there cannot hide here.
"""

import copy
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from conxp.encodings.network import Network, networks_of
from conxp.encodings.smt import Z3Question
from conxp.engine.masks import all_masks, subsets
from conxp.engine.oracle import Oracle, Oracles, to_numpy
from conxp.engine.plan import Clock

NO, YES, UNSURE = 0, 1, 2
Referee = Callable[[np.ndarray], np.ndarray]
"""From sets, bool[B, n], to an answer for each."""
MOST_TRIED = 16
QUICKER_TRIED = 13
"""Up to this size, trying a set's subsets is quicker than a solver."""
ROWS_AT_ONCE = 256


def with_own_ties(oracles: Any) -> Any:
    """Ties worked out afresh from their rule in the manual: a fault in the oracles' would hide itself."""
    if not hasattr(oracles, "rounding"):
        return oracles
    if oracles.affine is None:
        parts = [oracles.forward(part.clone()) for part in oracles.embeddings.split(ROWS_AT_ONCE)]
        sizes = np.abs(np.nan_to_num(np.concatenate([to_numpy(part) for part in parts]), neginf=0))
        sizes = sizes.clip(max=1024 * sizes.min(1, keepdims=True).clip(1))
    else:
        (weight, bias), inputs = map(to_numpy, oracles.affine), np.abs(to_numpy(oracles.embeddings))
        if oracles.directional:
            inputs += np.abs(to_numpy(oracles.amounts)) @ np.abs(to_numpy(oracles.eraser.directions))
        sizes = inputs @ np.abs(weight).T + np.abs(np.nan_to_num(bias, neginf=0))
    judged = copy.copy(oracles)
    judged.rounding = oracles.embeddings.new_tensor(np.ldexp(sizes, -46))
    return judged


def referees(oracles: Oracles, clock: Clock) -> tuple[str, Iterator[Referee]]:
    """The method that suits these oracles, and a referee for each. Only the slow methods mind the clock."""
    networks, rows = networks_of(oracles), range(len(oracles))
    if networks is not None and not networks.rest:
        return "arithmetic", (by_arithmetic(networks[row]) for row in rows)
    if oracles.widths.max() <= MOST_TRIED:
        return "every erasure", _by_tables(oracles)
    if networks is not None:
        return "CP-SAT", (_by_cpsat(oracles, row, networks[row], clock) for row in rows)
    return "subsets", (_one_by_one(partial(_try_subsets, oracles, row), clock) for row in rows)


def by_asking(oracle: Oracle, clock: Clock) -> Referee:
    """An oracle that is monotone by construction is its own referee."""
    if satisfiable := getattr(oracle.family, "satisfiable", None):  # a formula's one call may take for ever
        return _one_by_one(lambda erasable: satisfiable(~erasable, clock), clock)

    def referee(sets: np.ndarray) -> np.ndarray:
        answers = np.full(len(sets), UNSURE)
        for start in range(0, len(sets), 64):
            if clock.remaining:
                answers[start : start + 64] = np.where(oracle(~sets[start : start + 64]), NO, YES)
        return answers

    return referee


def by_z3(network: Network, clock: Clock) -> Referee:
    question = cache(lambda: Z3Question(network))
    return _one_by_one(lambda erasable: question().can_flip(erasable, clock.remaining), clock)


def by_arithmetic(network: Network) -> Referee:
    """The best erasure for a rival takes what helps it. Z3 decides whatever rounding could have swayed."""
    ((weight, bias),), own, rivals = network.layers, network.own, network.rivals
    gains, margins = np.maximum(weight[rivals] - weight[own], 0), bias[own] - bias[rivals]
    # Each of the n + 2 operations behind a result errs by less than eps times the sum of its terms.
    errors = (network.n + 2) * np.finfo(float).eps * (gains.sum(1) + np.abs(margins))
    live = gains.sum(1) + errors >= margins
    gains, margins, errors = gains[live], margins[live, None], errors[live, None]
    exactly = by_z3(network, Clock())

    def referee(sets: np.ndarray) -> np.ndarray:
        left = margins - gains @ sets.T.astype(float)
        answers = np.where((left > errors).all(0), NO, np.where((left < -errors).any(0), YES, UNSURE))
        if (close := answers == UNSURE).any():
            answers[close] = exactly(sets[close])
        return answers

    return referee


def _by_cpsat(oracles: Oracles, row: int, network: Network, clock: Clock) -> Referee:
    from conxp.encodings import cpsat

    def flips(erased: np.ndarray) -> bool:
        return not oracles[row](~erased[None])[0]

    def can_flip(erasable: np.ndarray) -> bool | None:
        if erasable.sum() <= QUICKER_TRIED:
            return _try_subsets(oracles, row, erasable)
        if any(map(flips, _descents(network, erasable))):
            return True
        verdict = cpsat.decide(network, erasable, clock.remaining, flips)
        return False if verdict.safe else None if verdict.flip is None else True

    return _one_by_one(can_flip, clock)


def _descents(network: Network, erasable: np.ndarray) -> Iterator[np.ndarray]:
    """Towards each rival, from both ends, take the best single step until none helps. Yields the flips."""
    steps = np.eye(network.n + 1, network.n, -1, dtype=bool)[np.append(True, erasable)]
    for rival in network.rivals:
        for erased in erasable, np.zeros_like(erasable):
            for _ in range(2 * network.n):
                logits = network.logits(erased ^ steps)
                best = (logits[:, network.own] - logits[:, rival]).argmin()
                if network.flips(erased := erased ^ steps[best]):
                    yield erased
                if not best:
                    break


def _one_by_one(can_flip: Callable[[np.ndarray], bool | None], clock: Clock) -> Referee:
    def referee(sets: np.ndarray) -> np.ndarray:
        answers = [can_flip(erasable) if clock.remaining else None for erasable in sets]
        return np.array([UNSURE if answer is None else answer for answer in answers], int)

    return referee


def _try_subsets(oracles: Oracles, row: int, erasable: np.ndarray) -> bool | None:
    erasable = erasable & oracles.live[row]
    if not oracles[row](~erasable[None])[0]:
        return True
    return None if erasable.sum() > MOST_TRIED else not oracles[row](~subsets(erasable)).all()


def _by_tables(oracles: Oracles) -> Iterator[Referee]:
    everyone = np.arange(len(oracles))
    for part in oracles.parts(everyone):
        tables: dict[int, np.ndarray] = {}
        for places, width in oracles.alike(everyone[part]):
            rows = everyone[part][places]
            blocks = np.array_split(~all_masks(width), 1 + (oracles.n << width >> 24))
            flips = np.ascontiguousarray(~np.hstack([oracles.kept_live(rows, block) for block in blocks]).T)
            for concept in range(width):  # a set can flip if it can without this concept
                halves = flips.reshape(-1, 2, len(rows) << concept)
                halves[:, 1] |= halves[:, 0]
            tables.update(zip(rows.tolist(), flips.T, strict=True))
        yield from (partial(_look_up, tables[row], oracles.live[row]) for row in sorted(tables))


def _look_up(table: np.ndarray, live: np.ndarray, sets: np.ndarray) -> np.ndarray:
    sets = sets[:, live]
    return table[sets @ (1 << np.arange(sets.shape[1]))].astype(int)
