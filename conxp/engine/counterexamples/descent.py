"""The counterexample search: look for an erasure within a set that flips the prediction.

Each function returns the flips that it saw, as ints. Finding none proves nothing, except in `try_subsets`.
"""

from collections.abc import Sequence

import numpy as np

from conxp.engine import lockstep, masks
from conxp.engine.counterexamples.slopes import Slopes
from conxp.engine.lockstep import Task

TARGETS = 4
"""Rivals that one round of descents aims at."""
SAMPLES = 512
JUMPS = np.array([1, 2, 4, 8, 16, 32, 64, 1 << 30])


def flipping(erased: np.ndarray) -> Task[list[int]]:
    return masks.to_ints(masks.pack(erased[~(yield from lockstep.kept(~erased))]))


def try_subsets(erasable: np.ndarray) -> Task[list[int]]:
    return (yield from flipping(masks.subsets(erasable)))


def sample(erasable: np.ndarray, known: Sequence[int], count: int, rng: np.random.Generator) -> np.ndarray:
    """Random erasures of every density. Half extend what is left, within the set, of a known flip."""
    erased = rng.random((count, len(erasable)), np.float32) < rng.beta(0.7, 0.5, (count, 1))
    if known:
        picks = [known[index] for index in rng.integers(len(known), size=count // 2)]
        erased[: len(picks)] |= masks.unpack(masks.from_ints(picks, len(erasable)), len(erasable))
    return erased & erasable


def descend(
    erasable: np.ndarray, erased: np.ndarray, margins: np.ndarray, targets: np.ndarray
) -> Task[list[int]]:
    """From each start, lower the margin over its target rival until something flips or nothing helps.

    A step tries every single toggle, and then the best 2, 4, 8... of them together.
    """
    n = len(erasable)
    toggles = np.eye(n, dtype=bool)[erasable]
    jumps = JUMPS[: np.searchsorted(JUMPS, len(toggles)) + 1]

    def attempt(trials: np.ndarray) -> Task[tuple[list[int], np.ndarray]]:
        flat = trials.reshape(-1, n)
        answers = yield ~flat
        aimed = answers.reshape(*trials.shape[:2], -1)[np.arange(len(trials)), :, targets]
        return masks.to_ints(masks.pack(flat[(answers <= 0).any(1)])), aimed

    while len(erased):
        flips, nearby = yield from attempt(erased[:, None] ^ toggles)
        helps = nearby < margins[:, None] * (1 - 1e-9)
        moving = helps.any(1)
        if flips or not moving.any():
            return flips
        erased, targets, nearby, helps = erased[moving], targets[moving], nearby[moving], helps[moving]
        ranks = nearby.astype(np.float32).argsort(1, kind="stable").argsort(1)
        trials = np.repeat(erased[:, None], len(jumps), 1)
        trials[:, :, erasable] ^= helps[:, None] & (ranks[:, None] < jumps[:, None])
        flips, reached = yield from attempt(trials)
        if flips:
            return flips
        best = np.arange(len(erased)), reached.astype(np.float32).argmin(1)
        improved = reached[best] < margins[moving] * (1 - 1e-9)  # a noisy oracle may not repeat itself
        erased, margins, targets = trials[best][improved], reached[best][improved], targets[improved]
    return []


def search(
    erasable: np.ndarray, slopes: Slopes, known: Sequence[int], effort: int, rng: np.random.Generator
) -> Task[list[int]]:
    """`effort` rounds of sampling, each followed by descents from its best starts."""
    n = len(erasable)
    for attempt in range(effort):
        starts = sample(erasable, known, SAMPLES // 4, rng)
        if attempt == 0:
            guesses = masks.from_ints(slopes.guesses(masks.to_int(erasable), 16), n)
            starts = np.concatenate([starts, masks.unpack(guesses, n)])
        margins = yield ~starts
        if flips := masks.to_ints(masks.pack(starts[(margins <= 0).any(1)])):
            return flips
        # Later rounds range over more rivals, so that a longer search is also a different one.
        closest = np.argsort(margins.min(0).astype(np.float32), kind="stable")[: len(slopes.rivals)]
        targets = closest[:TARGETS] if attempt == 0 else rng.permutation(closest[: 4 * TARGETS])[:TARGETS]
        ranked = margins[:, targets].astype(np.float32).argsort(0, kind="stable")
        # With few rivals, each gets several descents.
        picks = ranked[: TARGETS // len(targets)].ravel()
        targets = np.tile(targets, TARGETS // len(targets))
        if flips := (yield from descend(erasable, starts[picks], margins[picks, targets], targets)):
            return flips
    return []
