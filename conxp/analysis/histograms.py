"""Signed explanations of a behaviour: how often each is listed, and for which images it really holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from conxp.engine import masks
from conxp.engine.results import GUARANTEES, Guarantee, Kind, Result

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles

SIGN_MARKS = {1: "+", -1: "-", 0: "0"}
# How many of the most often listed sets are checked on every image, in search of the highest coverage.
CANDIDATES = 256
CLOSED_FORM_CHECKS = 1_000_000
"""Where checks are cheap, more sets are checked, up to this many pairs of a set and an image."""
MOST_COUNTED = 2_000_000
"""Candidates come from each image's shortest explanations, about this many in all, which bounds memory."""


@dataclass(frozen=True, eq=False)
class Histogram:
    """Definition 3.9: the distinct signed explanations, commonest and then shortest first."""

    n: int
    bits: np.ndarray
    """uint64[m, words]: the members."""
    positive: np.ndarray
    negative: np.ndarray
    """Likewise, the members of each sign. A member in neither has strength 0."""
    counts: np.ndarray
    """int64[m]: the images whose results list it."""
    starts: np.ndarray
    entries: np.ndarray
    """`entries[starts[i]:][:counts[i]]` are the places of explanation i in the results, laid end to end."""

    def __len__(self) -> int:
        return len(self.counts)

    def members(self, top: int | None = None) -> np.ndarray:
        """bool[top, n]."""
        return masks.unpack(self.bits[:top], self.n)

    def signs(self, top: int | None = None) -> np.ndarray:
        """int8[top, n], 0 outside the members."""
        positive, negative = (masks.unpack(of[:top], self.n) for of in (self.positive, self.negative))
        return positive.astype(np.int8) - negative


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
        return [f"{word}({SIGN_MARKS[sign]})" for word, sign in zip(self.words, self.signs, strict=True)]

    def __str__(self) -> str:
        return ", ".join(self.signed_words)


def histogram(results: Sequence[Result], signs: np.ndarray, kind: Kind, each: int | None = None) -> Histogram:
    """`signs` is int8[len(results), n], the sign of each concept's strength (Definition 3.8).

    With `each`, only so many of each image's explanations are counted.
    """
    listed = [result.of(kind).bits[:each] for result in results]
    bits = np.concatenate(listed)
    owners = np.repeat(np.arange(len(listed)), [len(rows) for rows in listed])
    columns = [bits, bits & masks.pack(signs > 0)[owners], bits & masks.pack(signs < 0)[owners]]
    entries, starts = _distinct(np.hstack(columns))
    first, counts = entries[starts], np.diff(starts, append=len(bits))
    order = np.lexsort((masks.sizes(bits[first]), -counts))
    bits, positive, negative = (column[first[order]] for column in columns)
    return Histogram(signs.shape[1], bits, positive, negative, counts[order], starts[order], entries)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that depends on the rows' values alone, and where in it each run of equal rows starts."""
    mixed = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        mixed = (mixed ^ column) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    # Sorting one hash is several times faster than sorting rows. The rows decide if two hashes collide.
    order = np.argsort(mixed)
    differs = _differs(rows[order])
    if (differs != _differs(mixed[order, None])).any():
        order = np.lexsort(rows.T)
        differs = _differs(rows[order])
    return order, np.flatnonzero(differs)


def _differs(rows: np.ndarray) -> np.ndarray:
    differs = np.arange(len(rows)) == 0
    for column in rows.T:
        differs[1:] |= column[1:] != column[:-1]
    return differs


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
