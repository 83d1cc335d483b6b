"""A behaviour's findings: for which of its images a signed explanation really holds, listed or not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from conxp.analysis.histograms import SIGN_MARKS, histogram, signed_word
from conxp.engine import masks
from conxp.engine.results import GUARANTEES, Guarantee, Kind, Result

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles

# How many of the most often listed sets are checked on every image, in search of the highest coverage.
CANDIDATES = 256
CLOSED_FORM_CHECKS = 1_000_000
"""Where checks are cheap, more sets are checked, up to this many pairs of a set and an image."""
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


def coverage(
    oracles: HeadOracles,
    image_signs: np.ndarray,
    members: np.ndarray,
    signs: np.ndarray,
    kind: Kind,
    assume_monotone: bool = False,
) -> np.ndarray:
    """uint8[N, M]: the guarantee's code where a signed set is a minimal explanation of an image, else 0.

    `members` is bool[M, n], `signs` int8[M, n] and `image_signs` int8[N, n].
    """
    from conxp.enumeration import is_explanation

    sets, copies = np.unique(masks.pack(members), axis=0, return_inverse=True)
    codes = is_explanation(oracles, masks.unpack(sets, oracles.n), kind, assume_monotone)[:, copies.ravel()]
    agreeing = sum(
        (image_signs == sign).astype(np.float32) @ (members & (signs == sign)).T.astype(np.float32)
        for sign in SIGN_MARKS
    )
    return codes * (agreeing == members.sum(1))


def after_erasing(oracles: HeadOracles, erased: np.ndarray) -> np.ndarray:
    """int64[N]: each image's class once exactly the set bool[n] is erased. A tie goes to the rival."""
    rows = np.arange(len(oracles))
    predictions = np.asarray(oracles.predictions)
    kept = np.tile(~erased, (len(rows), 1))
    logits = np.array(oracles.logits(rows, kept))
    logits[rows, predictions] = -np.inf
    return np.where(oracles.kept(rows, kept), predictions, logits.argmax(1))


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
) -> tuple[Finding, ...]:
    """The non-empty explanations that cover the most images, and of equals the shortest."""
    listed = histogram(results, signs, kind, each=max(CANDIDATES, MOST_COUNTED // len(results)))
    cheap = oracles.closed_form is not None and not assume_monotone
    count = max(CANDIDATES, 2 * top, cheap * min(CLOSED_FORM_CHECKS // len(results), 8192))
    members, their_signs = listed.members(count), listed.signs(count)
    members, their_signs = members[members.any(1)], their_signs[members.any(1)]
    if not len(members):
        return ()
    codes = coverage(oracles, signs, members, their_signs, kind, assume_monotone)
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
