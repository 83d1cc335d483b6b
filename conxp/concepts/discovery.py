"""Finding the concepts of a set of images: first groups that stand clearly apart, and then words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conxp.concepts.lexicon import FITS, Lexicon
from conxp.concepts.scenes import Scene
from conxp.concepts.splits import (
    best_cuts,
    beyond,
    class_means,
    correlations,
    principal_axes,
    sharpen,
    within,
)
from conxp.concepts.traits import FEWEST, TIED, difference, graded_traits, sharp_trait
from conxp.concepts.words import Concepts, unit
from conxp.errors import ConxpError
from conxp.oracles.presence import Trait

SHARP = 0.89
"""A split is a thing of its own once this share of its reading's variance lies between its sides."""
FAINT, MOST_FAINT = 0.84, 3
"""A less clear one may be mere clustering. It needs a very good name, or a look that the pixels show."""
MOST_SHARP, MOST = 24, 64
SAME = 0.6
"""The correlation from which two concepts count as one."""
AGREEMENT = 0.3
"""The least correlation between the images that CLIP picks for a word and those that the features do."""


def find_traits(scene: Scene, lexicon: Lexicon) -> list[Trait]:
    """From the features alone. `causes.finding` takes the same steps, with the pictures' say between them."""
    sharp = [trait for trait in sharp_traits(scene, lexicon) if stands_apart(trait, scene, lexicon)]
    return sharp + word_traits(scene, lexicon, sharp)


def sharp_traits(scene: Scene, lexicon: Lexicon) -> list[Trait]:
    """Clearest first. They are found with no word having to be right, and named afterwards."""
    splits, sharpness = sharpen(scene.joint_smoother, _seeds(scene, lexicon))
    sizes = splits.sum(0)
    clear = (sharpness >= FAINT) & (np.minimum(sizes, len(splits) - sizes) >= FEWEST)
    splits, sharpness = splits[:, clear], sharpness[clear].clip(max=0.999)
    # Of several versions of one thing, the one that matters to the model wins.
    matters = (correlations(within(splits, scene.classes), within(scene.logits, scene.classes)) ** 2).max(1)
    traits: list[Trait] = []
    kept = np.zeros((len(splits), 0), bool)
    for j in np.lexsort((np.log(1 / sharpness - 1) - 3 * matters, sharpness < SHARP - 0.015)):
        has = _having_side(splits[:, j], scene, lexicon)
        if len(traits) == MOST_SHARP or _repeats(has, kept, scene.classes):
            continue
        trait = named_trait(scene, lexicon, has, float(sharpness[j]))
        crowded = abs(correlations(has[:, None], kept)).max(initial=0) > 0.35
        crowded |= sum(other.sharpness < SHARP for other in traits) >= MOST_FAINT
        if trait.sharpness < SHARP and crowded and not stands_apart(trait, scene, lexicon):
            continue
        # A family of classes, such as the animals, is no concept.
        if not trait.tied or (class_means(has[:, None], scene.classes) > 0.5).sum() == 1:
            traits.append(trait)
            kept = np.c_[kept, has]
    return traits


def named_trait(scene: Scene, lexicon: Lexicon, has: np.ndarray, sharpness: float) -> Trait:
    vector = unit(_in_clip(scene, has))
    words = lexicon.names(vector, scene.embeddings[has].mean(0))
    return replace(sharp_trait(scene, has), words=words, vector=vector, sharpness=sharpness)


def _in_clip(scene: Scene, has: np.ndarray) -> np.ndarray:
    return difference(scene.embeddings, has, within(has[:, None], scene.classes)[:, 0], 10)


def own_class(trait: Trait, scene: Scene) -> int:
    """The class that most of its images have."""
    return int(np.bincount(scene.classes[trait.has(scene.features)], minlength=1).argmax())


def stands_apart(trait: Trait, scene: Scene, lexicon: Lexicon) -> bool:
    """Whether a group is a concept, with no pictures to ask. One that is nearly a class needs a good name."""
    assert trait.vector is not None
    if trait.sharpness >= SHARP and not trait.tied:
        return True
    least = 0.45 if trait.sharpness < SHARP else 0.18 if trait.sharpness >= 0.95 else 0.3
    return lexicon.fits(trait.vector).max() >= least and not lexicon.is_class(
        trait.vector, own_class(trait, scene)
    )


def _seeds(scene: Scene, lexicon: Lexicon) -> np.ndarray:
    """Rough splits: by the commonest words, by the main axes within classes, and by what marks mistakes."""
    scores, wrong = lexicon.scores(scene.embeddings), scene.predictions != scene.classes
    answers = np.argsort(-np.bincount(scene.predictions, 0.01 + wrong), kind="stable")[:12]
    answered = scene.predictions == answers[:, None]
    mistakes = (answered & wrong)[(answered & wrong).sum(1) >= 3].astype(np.float32)
    common = np.argsort(-lexicon.shown(scores).sum(0), kind="stable")[:80]
    marking = np.argsort(-mistakes @ within(scores, scene.classes) / (scores.std(0) + 1e-9))[:, :8]
    columns = [scores[:, np.union1d(common, marking)]]
    for points in scene.features, scene.embeddings:
        spread = within(points, scene.classes).astype(np.float32)
        columns += [points @ principal_axes(spread, 8)[1], points @ (mistakes @ spread).T]
    seeds = np.hstack(columns)
    return np.c_[seeds > best_cuts(seeds)[0], mistakes.T > 0, answered.T]


def _having_side(split: np.ndarray, scene: Scene, lexicon: Lexicon) -> np.ndarray:
    """The fewer images. Where the sides are near even, the one that a word clearly fits, or is more alike."""
    for share in split[scene.trained], split:
        if len(share) and 0.15 < abs(share.mean() - 0.5) < 0.5:
            return split ^ (share.mean() > 0.5)
    fits = lexicon.fits(_in_clip(scene, split))
    if abs(fits).max() >= 0.3:
        return split ^ (fits.max() < -fits.min())
    spread = (within(scene.embeddings, 2 * scene.classes + split) ** 2).sum(1)
    return split ^ (spread[~split].mean() < spread[split].mean())


def _repeats(has: np.ndarray, earlier: np.ndarray, classes: np.ndarray) -> bool:
    """It is an earlier one, or is put together from earlier ones and whole classes."""
    if abs(correlations(has[:, None], earlier)).max(initial=0) > SAME:
        return True
    news, known = within(has[:, None], classes), within(earlier, classes)
    if earlier[has].any(1).mean() <= 0.1 or news.var() < 0.1 * (1 - TIED) * has.var():
        return False
    groups = [classes == c for c in np.flatnonzero(np.bincount(classes) > 3 * earlier.shape[1])]
    left = sum(np.sum(beyond(news[own], known[own]) ** 2) for own in groups if news[own].any())
    return left < 0.4 * sum(np.sum(news[own] ** 2) for own in groups)


def word_traits(scene: Scene, lexicon: Lexicon, sharp: Sequence[Trait]) -> list[Trait]:
    """The words that the images show and the features can read, best read first, one for each meaning."""
    earlier = presence(sharp, scene.features)
    apart, scores = _less_groups(scene, lexicon, sharp)
    # Words that fit every image, such as "aerial view", would take all the places.
    shown = lexicon.shown(scores - scores.mean(0) / 2, scene.classes, scene.predictions)
    counts = shown.sum(0)
    words = np.flatnonzero((counts >= max(FEWEST, len(scores) // 300)) & (counts <= 0.6 * len(scores)))
    guesses = scene.smoother.left_out(scores[:, words])
    picked = guesses >= np.sort(guesses, 0)[len(guesses) - counts[words], np.arange(len(words))]
    agreement = np.diag(correlations(picked, shown[:, words]))
    order = np.argsort(-agreement * counts[words] ** 0.25, kind="stable")
    words = words[order[agreement[order] >= AGREEMENT]]
    found = graded_traits(scene, scores[:, words], counts[words], apart)
    has = presence(found, scene.features)
    alike, taken = correlations(has, has) > SAME, (abs(correlations(has, earlier)) > SAME).any(1)
    taken |= np.isin(lexicon.concepts.take(words).words, [trait.words[0] for trait in sharp])
    traits: list[Trait] = []
    for place, trait in enumerate(found):
        if not taken[place] and alike[place, place]:
            others = words[alike[place] & ~taken]
            votes = shown[:, others][has[:, place]].sum(0)
            best = np.argsort(-votes, kind="stable")[:3]
            names = lexicon.concepts.take(others[best[2 * votes[best] >= votes.max()]])
            traits.append(replace(trait, words=names.words, vector=names.vectors[0]))
            taken |= alike[place]
    return traits[: MOST - len(sharp)]


def asked_traits(scene: Scene, words: Concepts, rivals: Lexicon | None = None) -> list[Trait]:
    """One for each word. A clear group goes to its best name, if that does nearly as well as `rivals`."""
    lexicon = Lexicon(words, rivals.classes if rivals else None)
    groups, taken = sharp_traits(scene, rivals or lexicon), dict[int, Trait]()
    groups = [group for group in groups if group.sharpness >= SHARP]
    for group in groups:
        fits = lexicon.fits(np.asarray(group.vector))
        least = max(FITS, 0.6 * (rivals or lexicon).fits(np.asarray(group.vector)).max())
        if fits.max() >= least and stands_apart(group, scene, lexicon):
            taken.setdefault(int(fits.argmax()), group)
    apart, scores = _less_groups(scene, lexicon, groups)
    counts = (scores > best_cuts(scores)[0]).sum(0).clip(1, max(1, len(scores) // 4))
    graded = graded_traits(scene, scores, counts, apart)
    return [
        replace(taken.get(j, graded[j]), words=(word,), vector=words.vectors[j])
        for j, word in enumerate(words.words)
    ]


def _less_groups(scene: Scene, lexicon: Lexicon, groups: Sequence[Trait]) -> tuple[np.ndarray, np.ndarray]:
    """The groups that cut across the classes, and the words' scores without what those account for."""
    apart, scores = (
        presence([group for group in groups if not group.tied], scene.features),
        lexicon.scores(scene.embeddings),
    )
    return apart, scores - (
        apart @ np.linalg.lstsq(within(apart, scene.classes), scores, rcond=1e-4)[0]
    ).astype(np.float32)


def trait_from(scene: Scene, scores: np.ndarray, name: str) -> Trait:
    """From how much of it each image shows."""
    scores = scores.astype(np.float32)[:, None]
    (cut,), (sharpness,) = best_cuts(scores)
    if not 0 < (has := scores > cut).sum() < len(scores):
        raise ConxpError(f"Every image has as much of {name!r} as any other, so it explains nothing.")
    if sharpness >= SHARP:
        return replace(sharp_trait(scene, has[:, 0]), words=(name,))
    return replace(graded_traits(scene, scores, has.sum(0), has[:, :0])[0], words=(name,))


def presence(traits: Sequence[Trait], features: np.ndarray) -> np.ndarray:
    """bool[N, n]."""
    readers = np.array([trait.reader for trait in traits]).reshape(-1, features.shape[1])
    return features @ readers.T > [trait.threshold - trait.offset for trait in traits]


def vocabulary_of(traits: Sequence[Trait], scene: Scene) -> Concepts:
    """No two get the same first name."""
    named: dict[str, Trait] = {}
    for trait in traits:
        words = [word for word in trait.words if word not in named]
        words = words or [next(name for i in range(2, 999) if (name := f"{trait.words[0]} {i}") not in named)]
        named[words[0]] = replace(trait, words=tuple(words))
    blank = np.zeros(scene.embeddings.shape[1])
    vectors = np.array([blank if trait.vector is None else trait.vector for trait in traits])
    readers = np.array([trait.reader for trait in traits]).reshape(len(traits), scene.features.shape[1])
    return Concepts(
        tuple(named), vectors.reshape(len(traits), len(blank)), None, readers, tuple(named.values())
    )
