"""Searching the small sets of concepts for one whose erasure does the most."""

from __future__ import annotations

from itertools import islice
from math import comb
from typing import TYPE_CHECKING

import numpy as np

from conxp.engine.small_sets import Score, beam

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles

MOST_CELLS = 1 << 22


def affordable(oracles: HeadOracles, images: int, logits: int) -> int:
    """How many sets can be tried on that many images, for the work of about so many logits."""
    each = oracles.rivals + (0 if oracles.on_logits else oracles.embeddings.shape[1])
    return min(max(logits // (max(images, 1) * each), 200), 50_000)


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
    step, counts = max(1, MOST_CELLS // (oracles.n * oracles.rivals)), np.zeros(len(erased), np.int64)
    for start in range(0, len(rows), step):
        counts += oracles.kept_grid(rows[start : start + step], ~erased).sum(0)
    return counts


def kept_after(oracles: HeadOracles, rows: np.ndarray, erased: np.ndarray) -> np.ndarray:
    """bool[len(rows)], for the one set bool[n]."""
    return oracles.kept(rows, np.tile(~erased, (len(rows), 1)))
