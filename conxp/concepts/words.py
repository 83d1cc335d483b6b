"""Words as directions in CLIP's space (the paper's Appendix D).

`python -m conxp.concepts.words` rebuilds the vectors that ship for the default CLIP.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from conxp import progress
from conxp.data.cache import digest
from conxp.data.pictures import SUFFIXES
from conxp.data.textfiles import Listing, fold, read_list, read_text
from conxp.errors import ConxpError
from conxp.files import write_atomically
from conxp.models.clip import DEFAULT_CLIP, Clip, load_clip
from conxp.models.subject import Subject
from conxp.oracles.presence import Trait

DATA = Path(__file__).parent / "data"
SHIPPED_VECTORS = DATA / "pool.safetensors"
MAX_WORDS = 100_000
MAX_WORD_LENGTH = 200
MAX_TEMPLATES = 1_000
NEAR_CLASS = 0.61
"""The cosine, after centring, from which a word counts as another name for a class."""


@dataclass(frozen=True, eq=False)
class Concepts:
    words: tuple[str, ...]
    vectors: np.ndarray
    """float64[n, d] in CLIP's space, centred and of unit length."""
    quality: np.ndarray | None = None
    """float64[n]: how well the features predict each (held-out R²). None where the features are CLIP's."""
    readers: np.ndarray | None = None
    """float64[n, features], for concepts that were found among the features themselves."""
    traits: tuple[Trait, ...] = ()
    """Where they are present or absent."""

    def __len__(self) -> int:
        return len(self.words)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Concepts) and all(
            map(np.array_equal, vars(self).values(), vars(other).values(), strict=False)
        )

    def take(self, indices: Sequence[int] | np.ndarray) -> Concepts:
        places = np.asarray(indices, int)
        quality, readers = (None if of is None else of[places] for of in (self.quality, self.readers))
        words, traits = (
            tuple(of[i] for i in places.tolist()) if of else () for of in (self.words, self.traits)
        )
        return Concepts(words, self.vectors[places], quality, readers, traits)

    def among(self, subject: Subject) -> np.ndarray:
        """float64[n, features]: the vectors that read their strengths from the centred features."""
        return subject.pulled_back(self.vectors) if self.readers is None else self.readers


@cache
def pool_words() -> tuple[str, ...]:
    return tuple(read_list(DATA / "pool.txt"))


@cache
def all_words() -> tuple[str, ...]:
    """With those of particular trades, which would crowd a vocabulary chosen by variance."""
    return (*pool_words(), *read_list(DATA / "trades.txt"))


@cache
def words_of_kind(kind: str) -> frozenset[str]:
    """Those of the pool's sections whose headings end in the kind, in brackets."""
    sections = [section.split("\n") for section in read_text(DATA / "pool.txt").split("\n\n")]
    return frozenset(word for heading, *words in sections if heading.endswith(f"({kind})") for word in words)


def read_words(source: Listing) -> list[str]:
    words = read_list(source, known=pool_words())
    if files := [word for word in words if Path(word).suffix.lower() in SUFFIXES]:
        raise ConxpError(f"The concept {files[0]!r} is an image file. Give words that describe it.")
    if len(words) > MAX_WORDS:
        raise ConxpError(f"There are {len(words):,} concepts, and the limit is {MAX_WORDS:,}.")
    if len(longest := max(words, key=len)) > MAX_WORD_LENGTH:
        raise ConxpError(f"The concept {longest[:40]!r}... is over {MAX_WORD_LENGTH} characters long.")
    return words


def read_templates(source: Listing | None = None) -> list[str]:
    templates = read_list(DATA / "templates.txt" if source is None else source, phrases=True)
    if len(templates) > MAX_TEMPLATES:
        raise ConxpError(f"There are {len(templates):,} templates, and the limit is {MAX_TEMPLATES:,}.")
    for template in templates:
        if "{}" not in template:
            raise ConxpError(f"The template {template!r} needs {{}} where the word goes.")
    return templates


def unit(vectors: np.ndarray) -> np.ndarray:
    """float64 rows of length 1. A zero row stays zero."""
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-300)


def caption_means(clip: Clip, words: Sequence[str], templates: Sequence[str] | None = None) -> np.ndarray:
    """float64[n, d], not centred. Words of the pool are looked up where their vectors ship."""
    templates = templates or read_templates()
    known: dict[str, np.ndarray] = {}
    if clip.name == DEFAULT_CLIP and SHIPPED_VECTORS.exists():
        shipped = load_file(SHIPPED_VECTORS)
        if shipped["made_from"].tobytes() == _recipe(templates):
            known = dict(zip(map(fold, all_words()), shipped["vectors"], strict=True))
    if missing := [word for word in words if fold(word) not in known]:
        known.update(zip(map(fold, missing), clip.encode_words(missing, templates), strict=True))
    return np.array([known[fold(word)] for word in words], np.float64)


def concept_vectors(
    clip: Clip, words: Sequence[str] | None = None, templates: Sequence[str] | None = None
) -> Concepts:
    """The words, or by default the whole pool, less the mean of the pool's text.

    The mean never comes from the words themselves: that would make any short list linearly dependent.
    """
    pool = caption_means(clip, pool_words(), templates)
    means = pool if words is None else caption_means(clip, words, templates)
    return centered(pool_words() if words is None else words, means, pool.mean(0))


def centered(words: Sequence[str], means: np.ndarray, text_mean: np.ndarray) -> Concepts:
    lengths = np.linalg.norm(means - text_mean, axis=1)
    if not lengths.min() > 1e-4:
        raise ConxpError(
            f"CLIP sees nothing in {words[lengths.argmin()]!r} that sets it apart from text in general, "
            "so it has no direction. Remove it."
        )
    return Concepts(tuple(words), unit(means - text_mean))


def near_classes(concepts: Concepts, classes: Concepts, threshold: float = NEAR_CLASS) -> np.ndarray:
    """bool[n, K]: the word is spelt within the class's name, or the reverse, or means much the same."""
    near = concepts.vectors @ classes.vectors.T >= threshold
    names = [_stems(name) for name in classes.words]
    holding: dict[str, list[int]] = {}
    for column, name in enumerate(names):
        for stem in name:
            holding.setdefault(stem, []).append(column)
    for row, stems in zip(near, map(_stems, concepts.words), strict=True):
        sharing = {column for stem in stems for column in holding.get(stem, ())}
        row[[column for column in sharing if stems <= names[column] or names[column] <= stems]] = True
    return near


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", fold(text))}


def _recipe(templates: Sequence[str]) -> bytes:
    return digest(DEFAULT_CLIP, all_words(), *templates)


def rebuild_shipped_vectors() -> None:
    templates = read_templates()
    vectors = load_clip().encode_words(all_words(), templates).astype(np.float16)
    made_from = np.frombuffer(_recipe(templates), np.uint8)
    write_atomically(SHIPPED_VECTORS, save({"vectors": vectors, "made_from": made_from}))


if __name__ == "__main__":
    with progress.showing():
        rebuild_shipped_vectors()
