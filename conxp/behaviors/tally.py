"""A behaviour's signed explanations of one kind, with the images that list each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from conxp.behaviors.histograms import histogram, signed_word
from conxp.engine.results import Kind, Result
from conxp.errors import require_count

if TYPE_CHECKING:
    from scipy.sparse import csr_array

EMPTY = "(empty)"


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
    """Commonest first, and of equals the shortest."""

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
    codes, end = np.concatenate([each.codes for each in found]), chosen.max(initial=-1) + 1
    starts = np.cumsum([0, *map(len, found)])
    listings = csc_array((codes, listed.places, starts), shape=(len(listed), len(found)))[:end].tocsr()
    return Tally(behavior.words, listed.members(end)[chosen], listed.signs(end)[chosen], listings[chosen])
