"""The paper's Appendix E: prune a base list, order it, and find how many of its words each eraser needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from conxp import progress as reporting
from conxp.concepts.pruning import near_duplicates, read_lexicon
from conxp.concepts.words import caption_means, pool_words, read_words
from conxp.data.textfiles import Listing, fold
from conxp.errors import ConxpError, require_choice, require_count
from conxp.oracles.registry import AS_IN_PAPER
from conxp.runs.erasure import build_oracles
from conxp.runs.preparing.paper import has_trivial_explanation
from conxp.runs.preparing.preparation import Inputs, embed_inputs
from conxp.runs.preparing.recipes import recipe
from conxp.runs.run import Run
from conxp.runs.selection import order_pool
from conxp.runs.settings import Settings

MOST_IMAGES = 1000
SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 150, 200, 250, 300, 400, 500, 650, 800, 1000, 1250, 1500)


@dataclass(frozen=True)
class Curve:
    """Definition E.1 for one eraser."""

    alphas: Mapping[int, float]
    """For each size tried, the share of images whose answer changes when all those words are erased."""
    size: int | None
    """The smallest size tried that passes the test."""
    stopped: str | None = None
    """Why the eraser could take no more words."""


@dataclass(frozen=True)
class VocabularyStudy:
    steps: Mapping[str, int]
    """The words left after each step."""
    words: tuple[str, ...]
    """Those left at the end, best first."""
    order: str
    alpha: float
    images: int
    curves: Mapping[str, Curve]
    size: int | None
    """The smallest size tried that passes with every eraser."""

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The words that pass the test, or, if no size does, all that were tried."""
        return self.words[: self.size or max(max(curve.alphas, default=0) for curve in self.curves.values())]


def study_vocabulary(
    model: Any,
    images: Any,
    *,
    base: Listing | None = None,
    rarest_first: bool = False,
    lexicon: Listing | None = None,
    erasers: Sequence[str] = tuple(AS_IN_PAPER),
    alpha: float = 0.75,
    max_size: int = 500,
    progress: bool = False,
    **options: Any,
) -> VocabularyStudy:
    """All that `conxp vocab` does.

    base: words, commonest first unless `rarest_first`. By default, the pool that ships.
    lexicon: only words that it has too are kept.
    options: `order`, `paper`, `map_back` and `seed`, and those of `explain_model` for the model and the data.
    """
    for eraser in erasers or [""]:
        require_choice("eraser", eraser, AS_IN_PAPER)
    if not 0 < alpha <= 1:
        raise ConxpError(f"alpha must be above 0 and at most 1, not {alpha}.")
    require_count("max_size", max_size)
    settings = Settings.of(
        eraser="ortho", **{k: options.pop(k) for k in ("order", "paper", "map_back", "seed") if k in options}
    )
    words = list(pool_words() if base is None else read_words(base))[:: -1 if rarest_first else 1]
    steps = {"in the base list": len(words)}
    if lexicon is not None:
        known = read_lexicon(lexicon, verbs=not settings.paper)
        words = [word for word in words if fold(word) in known]
        steps["also in the lexicon"] = len(words)
        if not words:
            raise ConxpError("The base list and the lexicon have no word in common.")

    with reporting.showing(progress):
        embedded = embed_inputs(Inputs.of(model, images, **options), settings.seed)
        repeats = near_duplicates(caption_means(embedded.clip, words, embedded.subject.templates))
        words = [word for word, repeat in zip(words, repeats, strict=True) if not repeat]
        run = recipe(settings).prepare_run(embedded, words, False, settings)
        word, near = run.pool.near_class.T
        in_data = np.isin(near, run.subject.classes_in_data)
        steps |= {
            "unlike any commoner word": len(words),
            "unlike any class": len(words) - len(set(word[in_data])),
        }
        if run.subject.to_clip is not None:
            steps["expressed by the features"] = int(np.count_nonzero(run.pool.weights))
        run = replace(run, order=order_pool(run.subject, run.pool, settings, count=max_size))
        rows = np.random.default_rng(settings.seed).permutation(np.flatnonzero(run.subject.images.held_out))
        curves = alpha_curves(run, rows[:MOST_IMAGES], erasers, alpha, min(max_size, len(run.order)))

    tried = set.intersection(*(set(curve.alphas) for curve in curves.values()))
    size = min((n for n in tried if all(curve.alphas[n] >= alpha for curve in curves.values())), default=None)
    ordered = run.pool.concepts.take(run.order).words
    return VocabularyStudy(steps, ordered, settings.order, alpha, min(len(rows), MOST_IMAGES), curves, size)


def alpha_curves(
    run: Run, rows: np.ndarray, erasers: Sequence[str], alpha: float, largest: int
) -> dict[str, Curve]:
    """A ladder of sizes, then a bisection of the first step on which each eraser, and all together, pass."""
    stopped: dict[str, str] = {}

    @cache
    def shares(size: int) -> dict[str, float]:
        vocabulary, found = run.pool.concepts.take(run.order[:size]), {}
        for eraser in erasers:
            try:
                oracles = build_oracles(run.subject, vocabulary, rows, run.settings.changed(eraser=eraser))
                found[eraser] = float(has_trivial_explanation(oracles).mean())
            except ConxpError as error:
                stopped.setdefault(eraser, f"At {size} words: {error}")
        return found

    def passes(size: int, among: Sequence[str]) -> bool:
        return all(shares(size).get(eraser, 0) >= alpha for eraser in among)

    ladder = [size for size in (*SIZES, *range(2000, largest, 1000)) if size < largest] + [largest]
    with reporting.bar("Testing sizes", len(ladder)) as advance:
        for size in ladder:
            shares(size)
            advance(1)
    sizes = set(ladder)
    for among in [*([eraser] for eraser in erasers), erasers]:
        high = next((size for size in ladder if passes(size, among)), 0)
        low = max((size for size in ladder if size < high), default=0)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if passes(middle, among) else (middle, high)
        sizes |= {high} - {0}

    curves = {}
    for eraser in erasers:
        alphas = {size: shares(size)[eraser] for size in sorted(sizes) if eraser in shares(size)}
        curves[eraser] = Curve(
            alphas, next((n for n in alphas if alphas[n] >= alpha), None), stopped.get(eraser)
        )
    return curves
