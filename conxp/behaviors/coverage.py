"""A behaviour's findings: for which of its images a signed explanation really holds, listed or not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from conxp.behaviors.histograms import SIGN_MARKS, histogram, signed_word
from conxp.deciders import decider_of
from conxp.deciders.decider import Decider
from conxp.engine import masks
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import GUARANTEES, Guarantee, Kind, Result

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles

# How many of the most often listed sets are checked on every image, in search of the highest coverage.
CANDIDATES = 256
CLOSED_FORM_CHECKS = 1_000_000
"""Where checks are cheap, more sets are checked, up to this many pairs of a set and an image."""
SEARCHED_TOGETHER = 16
"""The most sets in one search, and so the most that a stop discards."""
MOST_COUNTED = 2_000_000
"""Candidates come from each image's shortest explanations, about this many in all, which bounds memory."""


@dataclass(frozen=True)
class Finding:
    """A signed explanation, checked on every image of a behaviour."""

    kind: Kind
    concepts: tuple[int, ...]
    signs: tuple[int, ...]
    words: tuple[str, ...]
    guarantee: Guarantee
    """The weakest among the images covered."""
    images: int
    covered: int
    """The images for which it is a minimal explanation, with these signs."""
    flipped: int | None = None
    """For a CXp, the images whose answer changes when exactly this set is erased, minimal or not."""
    becomes: str | None = None
    """The commonest class that then results, for `became` of those images."""
    became: int | None = None
    corrected: int | None = None
    """The flipped images that then get their true class. None without labels."""

    @property
    def coverage(self) -> float:
        return self.covered / self.images

    @property
    def flips(self) -> float | None:
        return None if self.flipped is None else self.flipped / self.images

    @property
    def signed_words(self) -> list[str]:
        return [signed_word(word, sign) for word, sign in zip(self.words, self.signs, strict=True)]

    def __str__(self) -> str:
        return ", ".join(self.signed_words)


def signed_sets(findings: Sequence[Finding], n: int) -> tuple[np.ndarray, np.ndarray]:
    """Their members, bool[M, n], and their signs, int8[M, n]."""
    members = masks.from_indices([finding.concepts for finding in findings], n)
    signs = np.zeros(members.shape, np.int8)
    signs[members] = [sign for finding in findings for sign in finding.signs]
    return members, signs


def agreeing(image_signs: np.ndarray, members: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """bool[N, M]: the image has the set's signs."""
    counts = sum(
        (image_signs == sign).astype(np.float32) @ (members & (signs == sign)).T.astype(np.float32)
        for sign in SIGN_MARKS
    )
    return np.equal(counts, members.sum(1))


def _coverage_of_the_best(
    decider: Decider, kind: Kind, members: np.ndarray, alike: np.ndarray, top: int
) -> np.ndarray:
    """uint8[N, M]: the guarantee's code where a set is a minimal explanation of an image with its signs.

    A set that the clock leaves unchecked on any image gets a column of 0. Where each check is a search, one
    erasure bounds a set's coverage from above, and the rest are dropped once `top` sets beat their bounds.
    """
    rows, codes = np.arange(len(decider)), np.zeros(alike.shape, np.uint8)
    with decider.clock:
        if decider.exact or decider.plan.assume_monotone:
            return decider.judge(rows, kind, members, alike)
        kept = decider.source.kept_grid(rows, members if kind == "axp" else ~members)
        possible = alike & (kept == (kind == "axp"))
        bounds = possible.sum(0)
        # Short sets pass that one check on many images and are seldom sufficient, so the commonest go first.
        waiting, size = np.flatnonzero(bounds), 1
        while len(waiting):
            part, waiting, size = waiting[:size], waiting[size:], min(2 * size, SEARCHED_TOGETHER)
            codes[:, part] = decider.judge(rows, kind, members[part], possible[:, part])
            if len(members) > top:
                waiting = waiting[bounds[waiting] >= np.sort(np.count_nonzero(codes, axis=0))[-top]]
    return codes


def after_erasing(oracles: HeadOracles, erased: np.ndarray) -> np.ndarray:
    """int64[N]: each image's class once exactly the set bool[n] is erased. A tie goes to the rival."""
    after, kept = np.array(oracles.predictions), np.tile(~erased, (len(oracles), 1))
    if len(changed := np.flatnonzero(~oracles.kept(np.arange(len(oracles)), kept))):
        logits = np.array(oracles.logits(changed, kept[changed]))
        logits[np.arange(len(changed)), after[changed]] = -np.inf
        after[changed] = logits.argmax(1)
    return after


def top_findings(
    oracles: HeadOracles,
    results: Sequence[Result],
    signs: np.ndarray,
    kind: Kind,
    *,
    words: Sequence[str],
    classes: Sequence[str],
    labels: np.ndarray,
    top: int = 10,
    assume_monotone: bool = False,
    clock: Clock | None = None,
) -> tuple[Finding, ...]:
    """The non-empty explanations that cover the most images, and of equals the shortest.

    If `clock` stops, they are the best of those that had been checked on every image.
    """
    listed = histogram(results, signs, kind, each=max(CANDIDATES, MOST_COUNTED // len(results)))
    # A single check of each set is too quick to need the clock.
    decider = decider_of(oracles, Plan(assume_monotone=assume_monotone), None if assume_monotone else clock)
    cheap = decider.exact and (decider.name == "closed-form" or oracles.is_sparse)
    count = max(CANDIDATES, 2 * top, cheap * min(CLOSED_FORM_CHECKS // len(results), 8192))
    members, their_signs = listed.members(count), listed.signs(count)
    members, their_signs = members[members.any(1)], their_signs[members.any(1)]
    if not len(members):
        return ()
    codes = _coverage_of_the_best(decider, kind, members, agreeing(signs, members, their_signs), top)
    covered = np.count_nonzero(codes, axis=0)
    findings = []
    for i in np.lexsort((*members.T, members.sum(1), -covered))[: min(top, np.count_nonzero(covered))]:
        concepts = np.flatnonzero(members[i]).tolist()
        findings.append(
            Finding(
                kind,
                tuple(concepts),
                tuple(their_signs[i, concepts].tolist()),
                tuple(words[j] for j in concepts),
                GUARANTEES[codes[:, i][codes[:, i] > 0].min()],
                len(results),
                int(covered[i]),
                *(_effect(oracles, members[i], classes, labels) if kind == "cxp" else ()),
            )
        )
    return tuple(findings)


def _effect(
    oracles: HeadOracles, erased: np.ndarray, classes: Sequence[str], labels: np.ndarray
) -> tuple[int, str, int, int | None]:
    after = after_erasing(oracles, erased)
    flipped = after != np.asarray(oracles.predictions)
    counts = np.bincount(after[flipped], minlength=1)
    corrected = int((after == labels)[flipped].sum()) if (labels >= 0).any() else None
    return int(flipped.sum()), classes[int(counts.argmax())], int(counts.max()), corrected
