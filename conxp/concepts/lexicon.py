"""The words that may name a run's concepts."""

from dataclasses import dataclass

import numpy as np

from conxp.concepts.words import Concepts, unit, words_of_kind

UNNAMED = "unnamed pattern"
FITS = 0.15
"""The least cosine between a name and the difference that its concept makes to CLIP."""
LOOKALIKE = 0.2
"""The cosine with a class from which CLIP sees a thing in that class's images, there or not."""
CLOSEST = 6
"""An image shows a word only if it is among its closest, which keeps far-fetched words out."""


@dataclass(frozen=True, eq=False)
class Lexicon:
    concepts: Concepts
    """None of them is a class in other words."""
    classes: np.ndarray | None
    """[K, D]: the vectors of the classes' names. Zeros stand for those that are not known."""

    def fits(self, difference: np.ndarray) -> np.ndarray:
        return self.concepts.vectors @ unit(difference)

    def names(self, difference: np.ndarray, typical: np.ndarray) -> tuple[str, ...]:
        """Up to three words for what makes this difference to CLIP, in pictures whose mean is `typical`."""
        fits = self.fits(difference)
        order = np.argsort(-fits - 0.5 * self.concepts.vectors @ typical)
        return self.concepts.take(order[fits[order] >= max(FITS, 0.7 * fits.max())][:3]).words or (UNNAMED,)

    def is_class(self, difference: np.ndarray, output: int) -> bool:
        """The class's own name describes this direction about as well as any word."""
        if self.classes is None:
            return False
        return bool(self.classes[output] @ unit(difference) >= 0.9 * self.fits(difference).max())

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings @ self.concepts.vectors.T.astype(np.float32)

    def shown(self, scores: np.ndarray, *classes: np.ndarray) -> np.ndarray:
        """bool[N, P]. Given the images' classes, no word counts that is only one of those by a worse name.

        That is any whole animal or vehicle, and a thing like the class, as a trumpet is like a French horn.
        """
        objects, things = (
            np.array([word in words_of_kind(kind) for word in self.concepts.words])
            for kind in ("whole objects", "things")
        )
        count = min(CLOSEST, max(1, scores.shape[1] // 4))
        scores = np.where(objects & bool(classes), -np.inf, scores)
        shown = (scores >= np.partition(scores, -count)[:, -count, None]) & np.isfinite(scores)
        for own in classes if self.classes is not None else ():
            shown &= ~(things & (self.classes @ self.concepts.vectors.T >= LOOKALIKE))[own]
        return shown
