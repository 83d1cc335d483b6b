"""Searching the small sets of concepts for one whose erasure does the most."""

from collections import Counter
from itertools import islice
from math import comb

import numpy as np

from conxp.engine import masks
from conxp.engine.small_sets import Score, beam
from conxp.oracles.heads import HeadOracles

MOST_CELLS = 1 << 22
LONGEST_TERM = 4


class KeptCounts:
    """How many of some rows keep their class, when a set of up to `k` concepts is erased."""

    def __init__(self, oracles: HeadOracles, rows: np.ndarray, k: int) -> None:
        self.oracles, self.rows = oracles, rows
        self.terms = _terms(oracles, rows, k) if oracles.is_sparse and k <= LONGEST_TERM else None
        """Where known, a count is the sum of the terms of the set's subsets, however many rows there are."""

    def affordable(self, logits: int) -> int:
        """How many sets can be tried, for the work of about so many logits."""
        oracles = self.oracles
        each = max(len(self.rows), 1) * (
            oracles.rivals + (0 if oracles.on_logits else oracles.embeddings.shape[1])
        )
        return min(max(logits // (each if self.terms is None else 500), 200), 50_000)

    def __call__(self, erased: np.ndarray) -> np.ndarray:
        if (terms := self.terms) is None:
            return count_kept(self.oracles, self.rows, erased)
        counts = np.full(len(erased), terms[0])
        for index, whole in enumerate(masks.to_ints(masks.pack(erased))):
            total, part = 0, whole
            while part:
                total, part = total + terms.get(part, 0), part - 1 & whole
            counts[index] += total
        return counts


def _terms(oracles: HeadOracles, rows: np.ndarray, k: int) -> Counter[int]:
    """The Möbius transform of each row's answers, summed over the rows."""
    terms: Counter[int] = Counter()
    for places, width in oracles.alike(rows):
        short = masks.all_masks(width).sum(1) <= k
        table = np.zeros((len(places), 1 << width), np.int32)
        table[:, short] = oracles.kept_live(rows[places], ~masks.all_masks(width)[short])
        for concept in range(width):
            halves = table.reshape(-1, 2, 1 << concept)
            halves[:, 1] -= halves[:, 0]
        owners, sets = (table * short).nonzero()
        bits = masks.spread(sets, oracles.columns(rows[places])[owners], oracles.n)
        for members, term in zip(masks.to_ints(bits), table[owners, sets].tolist(), strict=True):
            terms[members] += term
    return terms


def score_subsets(score: Score, n: int, k: int, most_tried: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Every set of 1 to `k` concepts if there are at most `most_tried`, or else a beam of about as many.

    Returns them best and then smallest first, their scores, and whether that was all of them.
    """
    k = min(k, n)
    exhaustive = sum(comb(n, size) for size in range(1, k + 1)) <= max(most_tried, n)
    width = None if exhaustive else max(1, most_tried // (n * (k - 1)))
    levels = islice(beam(score, np.eye(max(n, 1), n, dtype=bool), np.ones(n, bool), width), max(k, 1))
    sets, scores = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(-scores, kind="stable")
    return sets[order], scores[order], exhaustive


def count_kept(oracles: HeadOracles, rows: np.ndarray, erased: np.ndarray) -> np.ndarray:
    """int64[B]: how many of the rows keep their class when each of bool[B, n] is erased."""
    step, counts = max(1, MOST_CELLS // (max(oracles.n, 1) * oracles.rivals)), np.zeros(len(erased), np.int64)
    for start in range(0, len(rows), step):
        counts += oracles.kept_grid(rows[start : start + step], ~erased).sum(0)
    return counts


def kept_after(oracles: HeadOracles, rows: np.ndarray, erased: np.ndarray) -> np.ndarray:
    """bool[len(rows)], for the one set bool[n]."""
    return oracles.kept(rows, np.tile(~erased, (len(rows), 1)))
