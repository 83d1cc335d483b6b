"""Whether a concept's effect on the model is more than chance, and more than keeping company."""

import math
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from conxp.concepts.scenes import Scene, logits_of
from conxp.concepts.splits import correlations, within
from conxp.models.subject import Subject
from conxp.oracles.presence import Trait
from conxp.pixels.experiments import Experiment

OVERRATED = 4.0
"""Standard errors. Among a few hundred pairs of a word and a class, chance reaches about 3."""
IDLE = 0.07
"""The share of answers that an edit may turn, beyond its control, by disturbing the pictures alone."""
IN_EACH_HALF = 1.28
"""Standard errors: one chance in ten."""


class Evidence(NamedTuple):
    pushes: bool
    """Within classes it goes with the class's lead: beyond the best of as many unrelated words, and in each
    half of the images, so that either half confirms what the other would choose."""
    everywhere: bool
    """It does so among that class's own images too. A mere mark of the mistakes does not."""
    overrated: bool
    """Of two images with the same lead, the one that has it is less often of that class."""
    supports: bool
    """It pushes, or among the class's own images it beats the other words that are typical of the class."""


def leads(logits: np.ndarray, output: int) -> np.ndarray:
    return logits[..., output] - np.delete(logits, output, -1).max(-1)


def weigh(scene: Scene, tested: Scene, trait: Trait, toward: int, rivals: int, typical: int) -> Evidence:
    """A word is judged by CLIP's score, and not by the features'.

    `rivals` concepts had the same chance, and `typical` ones are found mostly in that class. `tested` has
    held-out images, which CLIP need not have seen.
    """
    has, lead, own = trait.has(scene.features), leads(scene.logits, toward), scene.classes == toward
    by_word = not trait.sharpness and trait.vector is not None
    pairs = np.c_[scene.embeddings @ trait.vector if by_word else has, lead]
    near = own | np.isin(scene.classes, scene.classes[has & (scene.predictions == toward)])
    news = within(pairs[near], scene.classes[near])
    halves = np.random.default_rng(0).permutation(len(news)) % 2 == 0
    each = min(_errors(news[halves]), _errors(news[~halves]))
    pushes = _errors(news) > _best_of(rivals) and each > IN_EACH_HALF
    supports = pushes or _errors(pairs[own]) > _best_of(typical)
    overrating = _overrating(
        trait.has(tested.features), leads(tested.logits, toward), tested.classes == toward
    )
    return Evidence(pushes, _errors(pairs[own]) > 2, overrating > OVERRATED, supports)


def _best_of(count: int) -> float:
    """The standard errors that the best of so many unrelated words reaches one time in twenty."""
    return NormalDist().inv_cdf(0.95 ** (1 / max(count, 1)))


def _errors(pairs: np.ndarray) -> float:
    """The correlation of two columns, in standard errors."""
    return (
        float(correlations(pairs[:, :1], pairs[:, 1:])[0, 0]) * math.sqrt(len(pairs))
        if len(pairs) > 2
        else 0.0
    )


def _overrating(has: np.ndarray, lead: np.ndarray, own: np.ndarray) -> float:
    """The score test for adding the concept to a logistic regression of the truth on the model's lead."""
    if len(lead) < 3:
        return 0.0
    terms, fit = np.c_[(lead - lead.mean()) / (lead.std() + 1e-30), np.ones(len(lead))], np.zeros(2)
    for _ in range(15):
        chance = 1 / (1 + np.exp(-(terms @ fit).clip(-30, 30)))
        spread = chance * (1 - chance)
        curvature = (terms.T * spread) @ terms + 0.1 * np.eye(2)
        fit += np.linalg.solve(curvature, terms.T @ (own - chance) - 0.1 * fit)
    news = has - terms @ np.linalg.solve(curvature, (terms.T * spread) @ has)
    return float(news @ (chance - own) / np.sqrt(spread @ news**2 + 0.5))


def clearly_more(gained: int, lost: int) -> bool:
    """A sign test: a fair coin does as well about one time in thirty, or less."""
    return sum(math.comb(gained + lost, k) for k in range(lost + 1)) * 30 < 2 ** (gained + lost)


def verdict(
    subject: Subject, trait: Trait, found: Experiment, toward: int
) -> Literal["confirmed", "contradicted", "open"]:
    """What the edited pictures say."""
    if found.features is None:
        return "open"
    logits = logits_of(subject, found.features)
    _, edited, control = logits.argmax(2) == toward
    idle = edited.sum() - control.sum() <= IDLE * len(edited)
    if not idle and clearly_more(int((edited & ~control).sum()), int((control & ~edited).sum())):
        return "confirmed"
    plain, expected = (
        leads(logits[0], toward),
        leads(logits_of(subject, found.features[0] + trait.pattern), toward),
    )
    moved = np.mean(leads(logits[1], toward) - (leads(logits[2], toward) if found.lends else plain))
    idle &= trait.sharpness > 0 or edited.mean() <= 0.1
    return (
        "contradicted"
        if found.carried >= 0.5 and idle and moved < 0.5 * np.mean(expected - plain)
        else "open"
    )
