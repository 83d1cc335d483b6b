"""From the images that have a concept to how it is read from the features, and what it does to them."""

import numpy as np

from conxp.concepts.scenes import Scene
from conxp.concepts.splits import best_cuts, beyond, class_means, within
from conxp.oracles.presence import Trait

TIED = 0.7
"""A concept goes with the classes if they account for this share of its variance."""
FEWEST = 5
"""Images on either side of a split."""


def sharp_trait(scene: Scene, has: np.ndarray) -> Trait:
    """The unnamed concept that these images have."""
    (reader,) = scene.smoother.readers(has[:, None])
    readings = scene.features @ reader
    low, span = readings[~has].mean(), max(readings[has].mean() - readings[~has].mean(), 1e-30)
    cuts, sharpness = best_cuts(readings[:, None])
    return Trait(
        reader / span,
        float(-low / span),
        float(np.clip((cuts[0] - low) / span, 0.25, 0.75)),
        difference(scene.features, has, scene.news(has), 0.1),
        float(sharpness[0]),
        bool(within(has[:, None], scene.classes).var() < (1 - TIED) * has.var()),
        _usually_in(scene, has),
    )


def difference(points: np.ndarray, has: np.ndarray, news: np.ndarray, prior: float) -> np.ndarray:
    """Within classes. The plain difference counts as `prior` images, so it decides if there are no others."""
    plain = points[has].mean(0) - points[~has].mean(0)
    return (news @ points + prior * plain) / (news @ has + prior)


def _usually_in(scene: Scene, has: np.ndarray) -> tuple[int, ...]:
    """The classes whose training images mostly have it, unlike the others'. With none, right answers."""
    taught = scene.trained if scene.trained.any() else scene.classes == scene.predictions
    if not taught.any():
        return ()
    classes = scene.classes[taught]
    shares, counts = class_means(has[taught, None], classes)[:, 0], np.bincount(classes)
    elsewhere = (has[taught].sum() - shares * counts) / (len(classes) - counts).clip(1)
    return tuple(np.flatnonzero((shares >= 0.6) & (shares >= elsewhere + 0.4)).tolist())


def graded_traits(scene: Scene, scores: np.ndarray, counts: np.ndarray, apart: np.ndarray) -> list[Trait]:
    """For each column of `scores`, the unnamed concept that so many of the images have.

    Erasing one moves the features as they vary with its reading within classes, until it reads as absent.
    What the concepts in `apart`, bool[N, k], account for is no part of that.
    """
    readers = scene.smoother.readers(scores)
    readings = (scene.features - scene.smoother.mean).astype(np.float32) @ readers.T.astype(np.float32)
    news = beyond(within(readings, scene.classes), within(apart, scene.classes))
    patterns = news.T @ scene.features / (news * readings).sum(0)[:, None].clip(1e-30)
    traits = []
    for reader, own, count, pattern in zip(readers, readings.T, counts, patterns, strict=True):
        lacking, having = np.split(np.sort(own), [-count])
        low, threshold = float(lacking.mean()), float(lacking[-1] + having[0]) / 2
        span, usual = max(float(having.mean()) - low, 1e-30), _lost_since_training(scene, own > threshold)
        offset = -float(low + scene.smoother.mean @ reader) / span
        traits.append(Trait(reader / span, offset, (threshold - low) / span, pattern * span, usual=usual))
    return traits


def _lost_since_training(scene: Scene, has: np.ndarray) -> tuple[int, ...]:
    """The classes that mostly had it in training, and have it far less often in the other images.

    Adding what a class usually has helps any of its mistakes a little, so less than that is no news.
    """
    counts = np.zeros((2, 2, scene.classes.max() + 1))
    np.add.at(counts, (1 * scene.trained, 1 * has, scene.classes), 1)
    (after, before), (have, had) = counts.sum(1).clip(1), counts[:, 1]
    fall, share = had / before - have / after, (had + have) / (before + after)
    clear = fall > 4 * np.sqrt(share * (1 - share) * (1 / before + 1 / after))
    return tuple(np.flatnonzero(clear & (had / before >= 0.5) & (after >= FEWEST)).tolist())
