"""Which words explain a behaviour: one ordering of the pool for the whole run, cut to length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from conxp.behaviors.cells import Behavior
from conxp.concepts.discovery import asked_traits, find_traits, vocabulary_of
from conxp.concepts.lexicon import Lexicon
from conxp.concepts.ordering import familiarity, forward_selection
from conxp.concepts.scenes import Scene, learning_rows, scene_of
from conxp.concepts.splits import one_blas_thread
from conxp.concepts.words import Concepts, caption_means, concept_vectors, near_classes, unit
from conxp.deciders import explainable
from conxp.engine.oracle import MAX_TABLE
from conxp.errors import ConxpError
from conxp.models.clip import Clip
from conxp.models.subject import Subject
from conxp.oracles.presence import Trait
from conxp.runs.erasure import build_oracles, has_closed_form
from conxp.runs.settings import Settings

SMALLEST, LARGEST = 32, 128
WITHOUT_CLOSED_FORM = MAX_TABLE
"""The most concepts whose masks can all be tried, which is what proves explanations then."""
ENOUGH_EXPLAINED = 0.8
FAR_FETCHED = 0.1
"""The weight of a word that is near no image, under a map to CLIP. A strong enough cue still wins."""
SAMPLE = 5000
"""The most images that the ordering looks at."""


@dataclass(frozen=True, eq=False)
class Pool:
    """The words that a run may use."""

    concepts: Concepts
    weights: np.ndarray
    """float64[P]: each word's priority in selection. It is 0 for words too close to a class of the data."""
    near_class: np.ndarray
    """int64[pairs, 2]: (word, class) for each word that is too close to one of the head's classes."""
    exact: bool = False
    """The user asked for exactly these words, so nothing is selected."""
    classes: np.ndarray | None = None
    captions: np.ndarray | None = None
    """float64[K, D]: the classes' names as concepts, and as CLIP's unit embeddings. Zeros for absent ones."""


def exactly(concepts: Concepts) -> Pool:
    return Pool(concepts, np.ones(len(concepts)), np.zeros((0, 2), np.int64), exact=True)


def build_pool(subject: Subject, clip: Clip, words: Sequence[str] | None, exact: bool, rare: int = 0) -> Pool:
    """`rare`: an output that is no class of the data counts only if it is predicted more often."""
    concepts = concept_vectors(clip, words, subject.templates)
    # An ImageNet model has hundreds of outputs that never come up, and encoding their names takes minutes.
    used = np.union1d(subject.classes_in_data, np.flatnonzero(np.bincount(subject.predictions) > rare))
    names = [subject.classes[output] for output in used]
    named = concept_vectors(clip, names, subject.templates)
    near, classes = (
        np.zeros((len(concepts), len(subject.classes)), bool),
        np.zeros((2, len(subject.classes), concepts.vectors.shape[1])),
    )
    near[:, used] = near_classes(concepts, named)
    classes[:, used] = named.vectors, unit(caption_means(clip, names, subject.templates))
    weights = np.where(near[:, subject.classes_in_data].any(1), 0.0, 1.0)
    return Pool(concepts, weights, np.argwhere(near), exact, *classes)


def lexicon_of(pool: Pool) -> Lexicon:
    if not len(allowed := np.flatnonzero(pool.weights)):
        raise ConxpError("None of the words differs enough from the class names. Give more words.")
    return Lexicon(pool.concepts.take(allowed), pool.classes)


def given_traits(scene: Scene, pool: Pool) -> list[Trait]:
    """The concepts of a pool that the user gave whole."""
    return list(pool.concepts.traits) or asked_traits(scene, pool.concepts)


@one_blas_thread()
def found_vocabulary(
    subject: Subject, pool: Pool, settings: Settings, among: np.ndarray | None = None
) -> Concepts:
    """Concepts that are present or absent, from features alone. Only the images `among` have a say."""
    if subject.outside_reference or subject.centered:
        raise ConxpError("The eraser 'presence' needs a run's own images, and no --paper.")
    scene = scene_of(subject, learning_rows(subject, among))
    traits = given_traits(scene, pool) if pool.exact else find_traits(scene, lexicon_of(pool))
    return vocabulary_of(traits[: settings.size], scene)


def order_pool(
    subject: Subject,
    pool: Pool,
    settings: Settings,
    rows: np.ndarray | Sequence[int] | None = None,
    count: int = LARGEST,
) -> np.ndarray:
    """Indices into the pool, best first: `count` or more, if there are so many.

    With `rows`, the run's other images have no say.
    """
    if pool.exact:
        return np.arange(len(pool.concepts))
    order = np.flatnonzero(pool.weights)  # by frequency, since a list comes commonest first
    if len(order) and settings.order != "frequency":
        reference = subject.reference(rows)
        reference, vectors = reference[:: -(-len(reference) // SAMPLE)], pool.concepts.vectors[order]
        if settings.order == "strength":
            order = order[_strongest_first(subject, reference, vectors)]
        else:
            answers = subject.predictions if rows is None else subject.predictions[np.asarray(rows)]
            # A behaviour may have to drop a few words that are close to its prediction.
            count = (settings.size or count) + 16
            order = order[_forward(subject, reference, answers, vectors, pool.weights[order], count)]
    if len(order) < (settings.size or 1):
        raise ConxpError(
            f"Only {len(order)} of the {len(pool.concepts):,} words differ enough from the class names and "
            "from each other. Give more words, or a smaller --size."
        )
    return order


def _strongest_first(subject: Subject, reference: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The paper's order, by mean absolute strength."""
    centered = reference - (subject.center if subject.centered else reference.mean(0))
    parts = np.split(subject.pulled_back(words), range(1024, len(words), 1024))
    return np.argsort(np.concatenate([-np.abs(centered @ part.T).mean(0) for part in parts]), kind="stable")


def _forward(
    subject: Subject,
    reference: np.ndarray,
    answers: np.ndarray,
    words: np.ndarray,
    weights: np.ndarray,
    count: int,
) -> np.ndarray:
    vectors, offsets = subject.pulled_back(words), np.zeros(len(words))
    if subject.to_clip is not None:  # closeness to a word is measured from CLIP's origin
        offsets = -vectors @ reference.mean(0) + (
            0 if subject.clip_center is None else words @ subject.clip_center
        )
    spread = _shape(reference)
    if isinstance(subject.head, torch.nn.Linear):
        # The directions in which the head tells its answers apart count as much as the images' own.
        spread += _shape(subject.head.weight.detach().cpu().numpy()[answers[:: -(-len(answers) // SAMPLE)]])
    familiar = familiarity(reference, vectors, offsets)
    weights = weights * familiar
    if subject.to_clip is not None:
        # The map sends any word into the few directions in which the images vary, "stew" as well as "lake".
        # Later words are only used where the first explain too little, so there any that helps will do.
        fitting = weights * np.where(familiar > familiar.min(), 1, FAR_FETCHED)
        first = forward_selection(vectors, spread, min(count, SMALLEST), fitting)
        weights[first] = 1e6 ** np.arange(len(first), 0, -1)  # taken again, in that order
    return forward_selection(vectors, spread, count, weights)


def _shape(points: np.ndarray) -> np.ndarray:
    """Their covariance, scaled to a total variance of 1 if they vary at all."""
    centered = (points - points[0]).astype(np.float32)
    centered -= centered.mean(0)
    scatter = (centered.T @ centered).astype(np.float64)
    return scatter / (scatter.trace() or 1)


def choose_vocabulary(
    subject: Subject, pool: Pool, order: np.ndarray, behavior: Behavior, settings: Settings
) -> Concepts:
    """The shortest start of `order` under which some erasure changes enough of the behaviour's predictions.

    If none up to the cap is, the one that changes the most.
    """
    if pool.exact:
        return pool.concepts
    if behavior.predicted is not None:
        words, classes = pool.near_class.T
        order = order[~np.isin(order, words[classes == subject.classes.index(behavior.predicted)])]
    if settings.size or not has_closed_form(subject, settings):
        return pool.concepts.take(order[: settings.size or WITHOUT_CLOSED_FORM])
    shares: dict[int, float] = {}
    for size in [
        *range(SMALLEST, min(LARGEST, len(order)), settings.eraser_kind.growth),
        min(LARGEST, len(order)),
    ]:
        oracles = build_oracles(subject, pool.concepts.take(order[:size]), behavior.rows, settings)
        shares[size] = explainable(oracles).mean()
        if shares[size] >= ENOUGH_EXPLAINED:
            break
    return pool.concepts.take(order[: max(shares, key=lambda size: shares[size])])
