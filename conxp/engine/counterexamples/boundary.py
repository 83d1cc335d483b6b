"""The counterexample search without logits: learn where the answer changes, as planes. They never decide.

A linear head has a plane for each rival, whose worst erasure takes just the concepts of positive weight. That
may be the only flip within a set, so sampling misses it, and even tiny weights need the right sign.
Erasures are rows of bool[B, n]. A plane is n weights and an offset, and is positive where it expects a flip.
"""

from collections.abc import Sequence

import numpy as np

from conxp.engine import lockstep, masks
from conxp.engine.counterexamples.descent import SAMPLES, flipping, sample
from conxp.engine.counterexamples.walks import walk
from conxp.engine.lockstep import Task

MOST_LEARNED = 512
"""A fit is cubic in the number of concepts. Past this many, the search only samples."""
FIRST_FLIP, LONG_SHOTS = 32, 512
"""Rounds of sampling for a first flip, without which there is nothing to learn from: at every density, and
then at those where erasures differ most.
"""
PROBES, QUIET_ROUNDS = 2048, 32
"""So many rounds of probes must show nothing new before a set is cleared. A rival may win very rarely."""
CLEAR = 0.03
"""A flip this far short of a plane of norm 1 is not that plane's."""
FIRST_FITS = 32
"""Each search earns one more, so an oracle that planes do not suit costs little."""
MOST_AIMED = 32
TURNS, TOGGLES = 24, 6
SHARP, SHARPEST = 200, 1500
"""A fit's norm grows as it parts the answers more finely. One that straddles two rivals stays blunt."""


class Boundary:
    def __init__(self, n: int, effort: int, rng: np.random.Generator) -> None:
        self.n, self.effort, self.rng, self.fits_left = n, effort, rng, FIRST_FITS * effort
        self.planes, self.sharp = np.zeros((0, n + 1)), np.zeros(0, bool)
        self.quiet = self.sampled = 0
        self.undoable = False
        """Erasing more was seen to undo a flip. Until then, erasing everything is the best try."""

    def guesses(self, erasable: int, count: int) -> list[int]:
        """The erasures within this set most likely to flip."""
        if not len(self.planes):
            return []
        within = masks.to_mask(erasable, self.n)
        return masks.to_ints(masks.pack((self.closest(within)[:count] > 0) & within))

    def closest(self, erasable: np.ndarray) -> np.ndarray:
        """The planes' weights, first those that erasing within this set seems to bring closest."""
        heights = self.planes[:, :-1].clip(0) @ erasable + self.planes[:, -1]
        return self.planes[np.argsort(-heights, kind="stable"), :-1]

    def search(self, erasable: np.ndarray, known: Sequence[int], axps: Sequence[int]) -> Task[list[int]]:
        """Flips within the set. Some may lie outside it: the first ever seen, and those against the AXps."""
        n, rng, everything = self.n, self.rng, np.ones_like(erasable)
        seen = yield from flipping(sample(erasable, known, SAMPLES * self.effort, rng))
        if seen or n > MOST_LEARNED:
            return seen
        while not known and self.sampled < (FIRST_FLIP + LONG_SHOTS) * self.effort:
            if self.sampled < FIRST_FLIP * self.effort:
                erased = sample(everything, [], SAMPLES, rng)
            else:
                erased = rng.random((PROBES, n), np.float32) < rng.uniform(0.4, 0.9, (PROBES, 1))
            known = seen = (yield from flipping(erased))[:16]
            self.sampled += 1
        if known and not self.undoable:
            supersets = sample(everything, known, SAMPLES, rng)[: SAMPLES // 2]
            self.undoable = bool((yield from lockstep.kept(~supersets)).any())
        if not self.undoable:
            return seen
        old, flips = len(self.planes), masks.to_masks(known[-256:], n)
        seen = seen + (yield from self.explore(erasable, flips))
        if all(flip & ~masks.to_int(erasable) for flip in seen):
            seen += yield from walk(erasable, flips, self.effort, rng)
        worst = (self.planes[old:, None, :-1] > 0) & ~masks.unpack(masks.from_ints(axps, n), n)
        return seen + (yield from flipping(worst.reshape(-1, n)))

    def explore(self, erasable: np.ndarray, known: np.ndarray) -> Task[list[int]]:
        """Fit a plane to each flip that no plane expects, until one lies within the set or none turns up."""
        self.fits_left += self.effort
        while True:
            erased, surveyed = self.probes(), self.quiet >= QUIET_ROUNDS or not self.fits_left
            if surveyed or not self.quiet:
                erased = np.vstack([known, erased, self.drawn_in(erased, erasable)])
            inside = ~(erased & ~erasable).any(1)
            unexpected = _height(erased, self.planes[self.sharp]) < -CLEAR
            flipped = inside | unexpected
            flipped[flipped.copy()] = ~(yield from lockstep.kept(~erased[flipped]))
            seeds = erased[flipped & unexpected]
            if (flipped & inside).any() or not self.fits_left or (surveyed and not len(seeds)):
                return masks.to_ints(masks.pack(erased[flipped & inside]))
            if not len(seeds):
                self.quiet += 1
                continue
            self.fits_left -= 1
            seed = seeds[_height(seeds, self.planes).argmin()]
            plane = yield from self.fit(seed)
            if (norm := np.linalg.norm(plane[:-1])) > 1:
                self.planes = np.vstack([self.planes, plane / norm])
                self.sharp = np.append(self.sharp, norm > SHARP)
                self.quiet = 0 if norm > SHARP else self.quiet

    def probes(self) -> np.ndarray:
        """Rivals share the predicted class's weights, so a new one is likeliest just short of those known."""
        rng, count, weights = self.rng, PROBES * self.effort, self.planes[:, :-1]
        if not len(weights):
            return rng.random((count, self.n), np.float32) < rng.random((count, 1))
        shares = rng.dirichlet(np.full(len(weights), 0.3), 3 * count) * rng.uniform(0, 2, (3 * count, 1))
        noise = rng.standard_normal((3 * count, self.n), np.float32) * abs(weights).mean(0)
        erased = shares @ weights > noise
        heights = _height(erased, self.planes[self.sharp])
        return erased[np.where(heights < -CLEAR, -heights, np.inf).argsort(kind="stable")[:count]]

    def drawn_in(self, erased: np.ndarray, erasable: np.ndarray) -> np.ndarray:
        """These, straying less or not at all from the set; and all around the closest planes' worst cases."""
        n, rng, weights = self.n, self.rng, self.closest(erasable)[:MOST_AIMED]
        straying = rng.uniform(-0.5, 1, (len(erased), 1)).clip(0) ** 2
        allowed = erasable | (rng.random(erased.shape, np.float32) < straying)
        steps = np.eye(n + 1, n, dtype=bool)[np.append(erasable, True)]
        aimed = weights.repeat(PROBES * self.effort // 2 // max(len(weights), 1), 0)
        blurred = aimed > rng.normal(size=aimed.shape) * rng.random((len(aimed), 1)) / 2 / n**0.5
        return np.vstack(
            [erased & allowed, blurred & erasable, *(w ^ steps for w in (weights > 0) & erasable)]
        )

    def fit(self, seed: np.ndarray) -> Task[np.ndarray]:
        """The plane behind this flip. Each turn asks where the last was unsure."""
        n, rng, count = self.n, self.rng, 2 * self.n + 32
        plane, anchors = np.zeros(n + 1), seed[None]
        points, flipped = np.append(seed, 1.0)[None], np.ones(1, bool)
        for turn in range(TURNS):
            erased = anchors[rng.integers(len(anchors), size=3 * count)]
            rates = TOGGLES / n if turn else rng.random((len(erased), 1)) ** 2 / 4
            erased ^= rng.random(erased.shape, np.float32) < rates
            if turn:
                _move_onto(plane, erased, rng)
            erased = erased[_height(erased, self.planes).argsort(kind="stable")[:count]]  # clear of the rest
            answers = ~(yield from lockstep.kept(~erased))
            news = ~answers | (_height(erased, self.planes[self.sharp]) < 0)
            points = np.vstack([points, np.c_[erased, np.ones(count)][news]])[-6 * count :]
            flipped = np.append(flipped, answers[news])[-6 * count :]
            plane = _refit(plane, points, flipped, 2 * 1.6 ** min(turn, 16), 0.2 if turn else 0)
            if np.linalg.norm(plane[:-1]) > SHARPEST:
                break
            # A flip may be another rival's, so go on from one only while they are scarce.
            if len(near := points[(~flipped | (flipped.mean() < 0.3)) & (points @ plane > -3)]):
                anchors = near[-count:, :-1] > 0
        return plane


def _height(erased: np.ndarray, planes: np.ndarray) -> np.ndarray:
    return (erased @ planes[:, :-1].T + planes[:, -1]).max(1, initial=-np.inf)


def _move_onto(plane: np.ndarray, erased: np.ndarray, rng: np.random.Generator) -> None:
    """By up to four toggles each, in place."""
    rows, weights = np.arange(len(erased)), plane[:-1].astype(np.float32)
    height = (erased @ weights + plane[-1] + rng.normal(size=len(erased))).astype(np.float32)
    for _ in range(4):
        after = height[:, None] + np.where(erased, -weights, weights)
        best = np.where(rng.random(erased.shape, np.float32) < 0.5, np.inf, np.abs(after)).argmin(1)
        helps = np.abs(after[rows, best]) < np.abs(height)
        erased[rows, best] ^= helps
        height = np.where(helps, after[rows, best], height)


def _refit(
    plane: np.ndarray, points: np.ndarray, flipped: np.ndarray, scale: float, stray: float
) -> np.ndarray:
    """Two Newton steps of a logistic regression, in which other rivals flip a share `stray` of all points."""
    prior = np.append(np.full(len(plane) - 1, scale**-2), 1e-9)
    for _ in range(2):
        chance = 0.5 + 0.5 * np.tanh(points @ plane / 2)
        share = np.where(flipped, chance / (chance + stray * (1 - chance) + 1e-12), 1)
        slope = points.T @ (share * (flipped - chance)) - prior * plane
        scaled = points * np.sqrt(share * np.maximum(chance * (1 - chance), 0.02))[:, None]
        plane = plane + np.linalg.solve(scaled.T @ scaled + np.diag(prior), slope)
    return plane
