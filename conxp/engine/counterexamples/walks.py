"""Without logits, where the boundary curves: walk at random among the flips, and see which steps fail.

A toggle that undoes a flip shows for certain which way that concept leans, there. Walks start from flips that
stray from the erasable set by a concept or two, and what they learn is then tried without those.
"""

import numpy as np

from conxp.engine import lockstep
from conxp.engine.counterexamples.descent import flipping
from conxp.engine.lockstep import Task

STARTS, WALKERS, STEPS, LAPS, GUESSES = 12, 8, 64, 3, 64


def walk(erasable: np.ndarray, known: np.ndarray, effort: int, rng: np.random.Generator) -> Task[list[int]]:
    """Flips within the set, from the `known` ones, bool[m, n], that leave it."""
    n, free = len(erasable), np.flatnonzero(erasable)
    known = rng.permutation(known)
    starts = known[(known & ~erasable).sum(1).argsort(kind="stable")[: STARTS * effort]]
    erased, walkers = starts.repeat(WALKERS, 0), np.arange(len(starts) * WALKERS)
    leanings = np.zeros((len(starts), n))
    for _ in range(LAPS):
        votes = np.zeros(erased.shape)
        for toggled in rng.choice(free, (STEPS, len(erased))):
            erased[walkers, toggled] ^= True
            undone = yield from lockstep.kept(~erased)
            erased[walkers, toggled] ^= undone
            votes[walkers, toggled] += undone * (2 * erased[walkers, toggled] - 1)
        leanings = leanings / 2 + votes.reshape(len(starts), WALKERS, n).sum(1)
        blur = rng.normal(size=(len(starts), GUESSES, n)) * np.linspace(0.01, 1.5, GUESSES)[:, None]
        guesses = (leanings[:, None] > blur) & erasable
        if flips := (yield from flipping(guesses.reshape(-1, n))):
            return flips
        deeper = (guesses[:, :WALKERS] | (starts & ~erasable)[:, None]).reshape(-1, n)
        erased = np.where((yield from lockstep.kept(~deeper))[:, None], erased, deeper)
    return []
