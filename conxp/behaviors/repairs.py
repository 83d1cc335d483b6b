"""The erasure that sends a behaviour's images to their true class, and what it does to all the others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from conxp.behaviors.erasures import KeptCounts, count_kept, kept_after, score_subsets
from conxp.errors import require_count

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles

Aim = Literal["fixes", "balance"]
AIMS: tuple[Aim, Aim] = ("fixes", "balance")
SEARCH_LOGITS = 10_000_000
WEIGHED = 128
"""How many of the sets that fix the most are tried on the other images too, with the best single concepts."""
MOST_LOGITS = 100_000
"""For each such set. With many classes, a sample of the other images stands for them all."""


@dataclass(frozen=True)
class Effect:
    fixed: int
    """Of the behaviour's `mistakes`, those that get their true class."""
    mistakes: int
    broken: int
    """Of the `others`, those that were right and become wrong."""
    gained: int
    """Likewise the reverse."""
    others: int
    others_right: int
    """Before the repair."""

    @property
    def cost(self) -> float:
        """The accuracy lost on all other images. It is negative if they gain."""
        return (self.broken - self.gained) / max(self.others, 1)

    @property
    def net(self) -> int:
        """The change in right answers over all the images."""
        return self.fixed + self.gained - self.broken

    @property
    def beyond_chance(self) -> bool:
        """McNemar's test at about 5%: `net` is over twice what tossing a coin for each change would give."""
        return self.net**2 > 4 * (self.fixed + self.gained + self.broken)


def search_repairs(
    truth: HeadOracles, right: np.ndarray, mistakes: np.ndarray, others: np.ndarray, k: int
) -> dict[Aim, np.ndarray]:
    """For each aim, up to `k` concepts to erase, as bool[n]; none at all if no erasure helps.

    `truth` are oracles that must keep each image's true class, and `right` says which images the model gets
    right. "fixes" corrects the most mistakes, and of equals costs least. "balance" corrects the most
    after taking off the right answers that the others lose. Their gain earns nothing: it is another repair's.
    """
    require_count("k", k)
    fixes = KeptCounts(truth, mistakes, k)
    sets, fixed, _ = score_subsets(fixes, truth.n, k, fixes.affordable(SEARCH_LOGITS))
    single = np.flatnonzero(sets.sum(1) == 1)[: WEIGHED // 4]
    weighed = np.union1d(np.arange(min(WEIGHED, len(sets))), single)
    weighed = weighed[fixed[weighed] > 0]
    if not len(weighed):
        return dict.fromkeys(AIMS, np.zeros(truth.n, bool))
    sets, fixed = sets[weighed], fixed[weighed]
    sample = others[:: max(1, len(others) // max(500, MOST_LOGITS // truth.rivals))]
    cost = (right[sample].sum() - count_kept(truth, sample, sets)) * len(others) / max(len(sample), 1)
    sizes, balance = sets.sum(1), fixed - cost.clip(0)
    return {
        "fixes": sets[np.lexsort((sizes, cost.clip(0), -fixed))[0]],
        "balance": sets[np.lexsort((sizes, -balance))[0]] & (balance.max() > 0),
    }


def measure_repair(
    truth: HeadOracles, right: np.ndarray, mistakes: np.ndarray, others: np.ndarray, erased: np.ndarray
) -> Effect:
    """A tie with another class counts as wrong."""
    before, after = right[others], kept_after(truth, others, erased)
    return Effect(
        int(kept_after(truth, mistakes, erased).sum()),
        len(mistakes),
        int((before & ~after).sum()),
        int((after & ~before).sum()),
        len(others),
        int(before.sum()),
    )
