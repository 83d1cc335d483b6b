"""From a run's concepts to its causes: what erasing each does, pooled over the confusion matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conxp.behaviors.coverage import after_erasing
from conxp.causes.evidence import clearly_more, weigh
from conxp.concepts.discovery import presence, vocabulary_of
from conxp.concepts.scenes import MOST_IMAGES, Scene, sample_rows, scene_of
from conxp.concepts.words import Concepts
from conxp.data.images import UNLABELLED
from conxp.models.subject import Subject
from conxp.oracles.presence import Trait
from conxp.runs.cause import Cause
from conxp.runs.erasure import build_oracles
from conxp.runs.settings import Settings

FEWEST = 3
"""Answers that a cause must change."""
LEAST_SHARE, COMMON = 0.03, 0.15
"""Of a class's right answers: those that a cause must change, and those that must show a word."""
FOR_EACH_CLASS = 2
"""Causes of right answers."""


@dataclass(frozen=True, eq=False)
class Bench:
    """What every concept of a run is judged against."""

    subject: Subject
    scene: Scene
    suspects: np.ndarray
    """The rows whose labels are probably wrong."""
    backed: np.ndarray | None = None
    """bool[N]: CLIP gives the image its label. None if it cannot read the class names."""

    @cached_property
    def tested(self) -> Scene:
        rows = sample_rows(self.subject, MOST_IMAGES, self.subject.images.held_out)
        return scene_of(self.subject, rows, self.suspects)

    @property
    def wrong(self) -> np.ndarray:
        wrong = self.subject.judged & (self.subject.labels != self.subject.predictions)
        wrong[self.suspects] = False
        return wrong

    @property
    def right(self) -> np.ndarray:
        """With no labels, every answer."""
        labels, predictions = self.subject.labels, self.subject.predictions
        return self.subject.images.held_out & ((labels == predictions) | (labels == UNLABELLED).all())


@dataclass(frozen=True, eq=False)
class Judged:
    cause: Cause
    carries: int
    """The right answers of its class that erasing it changes."""
    holds: bool
    """The features alone give evidence enough."""
    matters: bool
    """It changes enough answers to be worth a reader's time."""


def effects(subject: Subject, vocabulary: Concepts) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each concept: the rows that have it, those it takes part in, and their class without it."""
    has, found = presence(vocabulary.traits, subject.features), []
    wrong = subject.labels != subject.predictions
    for j, trait in enumerate(vocabulary.traits):
        rows = np.flatnonzero(has[:, j] | (wrong & np.isin(subject.labels, trait.usual)))
        after = rows
        if len(rows):
            oracles = build_oracles(subject, vocabulary, rows, Settings(eraser="presence"))
            after = after_erasing(oracles, np.arange(len(vocabulary)) == j)
        found.append((np.flatnonzero(has[:, j]), rows, after))
    return found


def judge(bench: Bench, traits: Sequence[Trait], confirmed: Mapping[Trait, int]) -> list[Judged | None]:
    """`confirmed` gives the class that the pictures showed a trait to push towards."""
    subject, judged = bench.subject, list[Judged | None]()
    labels, predictions, wrong, right = subject.labels, subject.predictions, bench.wrong, bench.right
    vocabulary = vocabulary_of(traits, bench.scene)
    found = effects(subject, vocabulary)
    homes = [_home(having, predictions, right) for having, _, _ in found]
    for given, trait, home, (having, rows, after) in zip(
        traits, vocabulary.traits, homes, found, strict=True
    ):
        has = np.isin(rows, having)
        changed, mended = rows[has & (after != predictions[rows])], wrong[rows] & (after == labels[rows])
        fixed, missed = rows[mended & has], rows[mended & ~has]
        votes = np.r_[predictions[changed[(wrong | right)[changed]]], predictions[fixed], labels[missed]]
        if trait.tied:  # its pattern rests on a few exceptions, which may point anywhere
            votes = predictions[having]
        if not len(votes) and given not in confirmed:
            judged.append(None)
            continue
        toward = confirmed[given] if given in confirmed else int(np.bincount(votes).argmax())
        rivals = sum(bool(other.sharpness) == bool(trait.sharpness) for other in traits)
        evidence = weigh(bench.scene, bench.tested, trait, toward, rivals, homes.count(toward))
        fixed, missed = fixed[predictions[fixed] == toward], missed[labels[missed] == toward]
        carried = changed[right[changed]]
        carries = int((predictions[carried] == toward).sum())
        if trait.sharpness:
            blamed = len(fixed) >= FEWEST and clearly_more(len(fixed) + 2, len(carried) - carries)
        else:
            blamed = len(fixed) > FEWEST and evidence.overrated
        mistakes = np.union1d(fixed[: len(fixed) * blamed], missed)
        if len(mistakes) < FEWEST or (trait.tied and not _real(bench, trait, mistakes, given in confirmed)):
            mistakes = mistakes[:0]
        enough = (
            1 if given in confirmed else max(FEWEST, LEAST_SHARE * (right & (predictions == toward)).sum())
        )
        typical = trait.sharpness > 0 or home == toward
        cause = Cause(trait, toward, subject.classes[toward], having, changed, mistakes, subject=subject)
        # Only blame must rule out a mere mark of the mistakes.
        strict = trait.sharpness or len(mistakes)
        holds = trait.tied or (evidence.pushes and evidence.everywhere if strict else evidence.supports)
        judged.append(Judged(cause, carries, holds, bool(len(mistakes) or (typical and carries >= enough))))
    return judged


def _home(having: np.ndarray, predictions: np.ndarray, right: np.ndarray) -> int | None:
    """The class that a word says something about: it is found mostly there, and is common there."""
    own = predictions == (home := int(np.bincount(predictions[having], minlength=1).argmax()))
    mostly = 2 * own[having].sum() >= len(having)
    return home if mostly and (own & right)[having].sum() >= max(8, COMMON * (own & right).sum()) else None


def _real(bench: Bench, trait: Trait, mistakes: np.ndarray, confirmed: bool) -> bool:
    """Where a concept is nearly a class, its exceptions may be no more than wrong labels."""
    if bench.backed is None:
        return confirmed and trait.sharpness >= 0.93
    return bool(2 * bench.backed[mistakes].sum() > bench.subject.seen_by_clip[mistakes].sum())


def priority(judged: Judged) -> tuple[float, ...]:
    """Mistakes put right, then things that stand clearly apart, then right answers."""
    cause = judged.cause
    clear = cause.trait.sharpness > 0
    return -len(cause.mistakes), -(clear and cause.evidence == "confirmed"), -clear, -judged.carries


def ranked(candidates: Sequence[Judged]) -> list[Judged]:
    """Best first. A class's second cause must carry half as much as its first, or mend other mistakes."""
    chosen: list[Judged] = []
    for judged in sorted(candidates, key=priority):
        cause = judged.cause
        before = [other.carries for other in chosen if other.cause.output == cause.output]
        minor = len(before) >= FOR_EACH_CLASS or 2 * judged.carries < max(before, default=0)
        told = np.isin(
            cause.mistakes, np.concatenate([cause.mistakes[:0], *(c.cause.mistakes for c in chosen)])
        )
        if cause.trait.sharpness or (told.mean() <= 0.5 if len(told) else not minor):
            chosen.append(judged)
    return chosen


def on_new_images(causes: Sequence[Cause], subject: Subject, vocabulary: Concepts) -> tuple[Cause, ...]:
    """A saved run's causes, as far as these images have them. The evidence is still that run's."""
    found, again = dict(zip(vocabulary.words, effects(subject, vocabulary), strict=True)), []
    for cause in (cause for cause in causes if cause.words[0] in found):
        having, rows, after = found[cause.words[0]]
        moved = after != subject.predictions[rows]
        mistakes = rows[moved & (after == subject.labels[rows])][: None if len(cause.mistakes) else 0]
        changed = np.intersect1d(rows[moved], having)
        if len(having) or len(mistakes):
            again.append(replace(cause, rows=having, changed=changed, mistakes=mistakes, subject=subject))
    return tuple(sorted(again, key=lambda cause: (-len(cause.mistakes), not len(cause.changed))))
