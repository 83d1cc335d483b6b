"""Signed explanations of a behaviour, and how often each is listed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from conxp.engine import masks
from conxp.engine.results import Kind, Result
from conxp.errors import require_count

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SIGN_MARKS = {1: "+", -1: "-", 0: "0"}
EMPTY = "(empty)"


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
    places: np.ndarray
    """For each explanation of the results, laid end to end, its place here."""

    def __len__(self) -> int:
        return len(self.counts)

    def members(self, top: int | None = None) -> np.ndarray:
        """bool[top, n]."""
        return masks.unpack(self.bits[:top], self.n)

    def signs(self, top: int | None = None) -> np.ndarray:
        """int8[top, n], 0 outside the members."""
        positive, negative = (masks.unpack(of[:top], self.n) for of in (self.positive, self.negative))
        return positive.astype(np.int8) - negative


def signed_word(word: str, sign: int) -> str:
    return f"{word}({SIGN_MARKS[sign]})"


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
    places = np.empty(len(entries), np.intp)
    places[entries] = np.repeat(order.argsort(), counts)
    return Histogram(signs.shape[1], bits, positive, negative, counts[order], places)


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


class Explained(Protocol):
    """What the metrics read. A run's behaviours have it."""

    @property
    def results(self) -> Sequence[Result]: ...
    @property
    def signs(self) -> np.ndarray:
        """int8[len(results), n]: the sign of each concept's strength."""

    @property
    def words(self) -> Sequence[str]: ...


@dataclass(frozen=True, eq=False)
class Tally:
    """The top of a histogram, in words and with the images that list each explanation."""

    words: Sequence[str]
    members: np.ndarray
    """bool[m, n]."""
    signs: np.ndarray
    """int8[m, n], 0 outside the members."""
    listings: csr_array
    """uint8[m, images]: the guarantee's code where the image's results list the explanation."""

    def __len__(self) -> int:
        return len(self.members)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.listings.indptr)

    @property
    def sizes(self) -> np.ndarray:
        return self.members.sum(1)

    @property
    def codes(self) -> np.ndarray:
        """The weakest guarantee under which each is listed."""
        return np.minimum.reduceat(self.listings.data, self.listings.indptr[:-1])

    def names(self, which: np.ndarray | slice = slice(None)) -> list[str]:
        """Such as "van(+), goat(-)"."""
        members, signs = self.members[which], self.signs[which]
        spelt = np.array([[signed_word(w, sign) for w in self.words] for sign in (0, 1, -1)], object)
        words = spelt[signs[members], members.nonzero()[1]].tolist()
        ends = members.sum(1).cumsum().tolist()
        return [", ".join(words[start:end]) or EMPTY for start, end in zip([0, *ends], ends, strict=False)]


def tally(behavior: Explained, kind: Kind, top: int | None = None, empty: bool = False) -> Tally:
    """The empty explanation names no concept, so it counts only with `empty`."""
    from scipy.sparse import csc_array

    if top is not None:
        require_count("top", top)
    found = [result.of(kind) for result in behavior.results]
    listed = histogram(behavior.results, behavior.signs, kind)
    chosen = np.flatnonzero(listed.bits.any(1) | empty)[:top]
    codes, end = np.concatenate([each.codes for each in found]), int(chosen.max(initial=-1)) + 1
    starts = np.cumsum([0, *map(len, found)])
    listings = csc_array((codes, listed.places, starts), shape=(len(listed), len(found)))[:end].tocsr()
    return Tally(behavior.words, listed.members(end)[chosen], listed.signs(end)[chosen], listings[chosen])
