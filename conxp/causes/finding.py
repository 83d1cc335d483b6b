"""A run's concepts and causes. The features propose them, and edited pictures have the last word."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from conxp.causes.advice import advise, check_labels
from conxp.causes.evidence import verdict
from conxp.causes.ranking import Bench, Judged, judge, priority, ranked
from conxp.causes.testing import PASSES, Tester, in_clip
from conxp.concepts.discovery import SHARP, sharp_traits, stands_apart, vocabulary_of, word_traits
from conxp.concepts.lexicon import UNNAMED, Lexicon
from conxp.concepts.scenes import Scene, learning_rows, logits_of, scene_of
from conxp.concepts.splits import one_blas_thread
from conxp.concepts.words import unit
from conxp.oracles.presence import Trait
from conxp.pixels.edits import written
from conxp.pixels.experiments import RECIPIENTS, Experiment
from conxp.runs.cause import Cause
from conxp.runs.run import Run
from conxp.runs.selection import given_traits, lexicon_of

PAIRS_COUNT_AS = 20
"""In a pattern, the edited pictures weigh as much as this many exceptions among the real ones."""
FOR_WORDS = 100
"""Passes that the clear groups leave for the words."""


class _Inquiry:
    """The experiments so far, and what they made of each concept."""

    def __init__(self, bench: Bench, lexicon: Lexicon | None) -> None:
        self.bench, self.lexicon, self.tester = bench, lexicon, Tester(bench.subject)
        self.outcomes: dict[Trait, Experiment | str] = {}
        self.confirmed: dict[Trait, int] = {}

    def examine(self, traits: Sequence[Trait], new: int, passes: int) -> list[Trait]:
        """Tests the leading ones from place `new` on. Returns them all, less those that do not stand."""
        judged = dict(zip(traits[new:], judge(self.bench, traits, self.confirmed)[new:], strict=True))
        due = {trait: j for trait, j in judged.items() if j and (j.matters or trait.tied)}
        explained = {j.cause.output for j in due.values() if j.holds}
        due = {trait: j for trait, j in due.items() if j.holds or _needs_pictures(j.cause, explained)}
        leading = [j.cause for j in ranked(list(due.values()))]
        order = sorted((t for t in due if due[t].cause in leading), key=lambda t: self._urgency(due[t]))
        after = {trait: self._examined(trait, due[trait], passes) for trait in order}
        sure = [due[trait].cause for trait in order if after[trait] in self.confirmed]
        after |= {trait: None for trait in order if any(_retells(due[trait].cause, it) for it in sure)}
        for trait in judged.keys() - after.keys():
            after[trait] = self._untested(trait, judged[trait])
        return [*traits[:new], *(kept for trait in traits[new:] if (kept := after[trait]))]

    def _urgency(self, judged: Judged) -> tuple[float, ...]:
        """A class's own cluster comes last among the clear groups, since it is most often just the class."""
        trait = judged.cause.trait
        apart = not self.lexicon or not trait.sharpness or stands_apart(trait, self.bench.scene, self.lexicon)
        return -len(judged.cause.mistakes) * apart, -trait.sharpness - 0.03 * apart, *priority(judged)

    def _untested(self, trait: Trait, judged: Judged | None) -> Trait | None:
        """A group that only marks the mistakes would seem to mend them, so it goes."""
        if not (self.lexicon and trait.sharpness):
            return trait
        marks = judged and len(judged.cause.mistakes) and not judged.holds
        return trait if not marks and stands_apart(trait, self.bench.scene, self.lexicon) else None

    def _examined(self, trait: Trait, judged: Judged, passes: int) -> Trait | None:
        toward = judged.cause.output
        found = self.tester.test(trait, toward, partial(self._is_a_concept, trait, toward), passes)
        if isinstance(found, str) or not found.carries:
            self.outcomes[trait] = found
            return self._untested(trait, judged)
        if not self._is_a_concept(trait, toward, found):
            return None
        said = verdict(self.bench.subject, trait, found, toward)
        if (
            said == "open" and trait.sharpness and len(judged.cause.mistakes)
        ):  # a weak cause needs more pictures
            more = self.tester.test(trait, toward, bool, passes, 3 * RECIPIENTS)
            found = found if isinstance(more, str) else more
            said = verdict(self.bench.subject, trait, found, toward)
        if said == "contradicted":
            # The user's own concepts stay, with what they really do.
            return None if self.lexicon else replace(trait, pattern=found.pairs.mean(0), usual=())
        if said == "open" and not self._untested(trait, judged):
            return None
        trait = self._named(trait, toward, found)
        if said == "confirmed":
            trait = replace(trait, pattern=taught_pattern(self.bench.scene, trait, found))
            self.confirmed[trait] = toward
        self.outcomes[trait] = found
        return trait

    def _direction(self, trait: Trait, found: Experiment) -> np.ndarray:
        """Where it nearly is a class, the whole pictures say more about the class than about it."""
        return unit(found.in_clip + (0.3 if trait.tied and found.small else 1) * np.asarray(trait.vector))

    def _is_a_concept(self, trait: Trait, toward: int, found: Experiment) -> bool:
        faint = 0 < trait.sharpness < SHARP
        if not (self.lexicon and (trait.tied or faint)) or found.names:
            return True
        direction = self._direction(trait, found)
        if self.lexicon.is_class(direction, toward):
            return False
        if faint and found.carried >= 0.6:  # as a varied background is; it stays only if it is confirmed
            return self.lexicon.fits(direction).max() >= 0.3
        if faint or (found.manner in ("paste", "background") and not found.small):
            return stands_apart(replace(trait, vector=direction), self.bench.scene, self.lexicon)
        return trait.sharpness >= 0.92 or self.lexicon.fits(direction).max() >= 0.25

    def _is_class_in_writing(self, trait: Trait, toward: int, found: Experiment) -> bool:
        """Its crops are more like the class's name, written out, than like the class's images without it."""
        subject, scene = self.bench.subject, self.bench.scene
        plain = (scene.classes == toward) & ~trait.has(scene.features)
        (name,) = in_clip(subject, [written(subject.classes[toward][:60] or " ")])
        return plain.any() and found.crop_in_clip @ (name - unit(scene.embeddings[plain].sum(0))) > 0

    def _named(self, trait: Trait, toward: int, found: Experiment) -> Trait:
        if not (self.lexicon and trait.sharpness):
            return trait
        direction = self._direction(trait, found)
        # CLIP reads, and would offer words that are spelt alike, such as "castle" for "cassette".
        like_class = found.small and self.lexicon.is_class(direction, toward)
        if like_class and self._is_class_in_writing(trait, toward, found):
            return replace(trait, words=("text naming the class", "lettering"), vector=direction)
        scene = self.bench.scene
        typical = found.crop_in_clip if found.small else scene.embeddings[trait.has(scene.features)].mean(0)
        words = [
            word for word in self.lexicon.names(direction, typical) if not (found.names and word == UNNAMED)
        ]
        return replace(trait, words=tuple(dict.fromkeys([*found.names, *words]))[:3], vector=direction)

    def concluded(self, trait: Trait, judged: Judged) -> Judged:
        found = self.outcomes.get(trait, "only the leading causes are tested on pictures")
        if isinstance(found, str):
            untestable = self.bench.subject.classifier.encoder is None
            doubt = self.tester.test(trait, 0, bool) if untestable else found
            return replace(judged, cause=replace(judged.cause, doubt=str(doubt)))
        cause = replace(judged.cause, experiment=found, doubt="no edit of the pictures reproduces it")
        if found.features is not None:
            answers = logits_of(self.bench.subject, found.features).argmax(2)
            cause = replace(
                cause, answers=answers, doubt="the edited pictures differ too little from the control"
            )
        if trait in self.confirmed:
            cause = replace(cause, evidence="confirmed", doubt="")
        return replace(judged, cause=cause)


def _retells(cause: Cause, confirmed: Cause) -> bool:
    """A group that is a clearer one mixed with some classes mends the same mistakes."""
    if cause.output != confirmed.output or not 0 < cause.trait.sharpness < confirmed.trait.sharpness:
        return False
    return bool(len(cause.mistakes) and np.isin(cause.mistakes, confirmed.mistakes).mean() >= 0.85)


def _needs_pictures(cause: Cause, explained: set[int]) -> bool:
    """The features leave it in doubt: a group among the mistakes, or a word for a class that has none."""
    if cause.trait.sharpness:
        return bool(len(cause.mistakes))
    return not len(cause.mistakes) and cause.output not in explained


def taught_pattern(scene: Scene, trait: Trait, found: Experiment) -> np.ndarray:
    """The pairs of pictures decide where the real images have few exceptions to learn from."""
    has = trait.has(scene.features)
    exceptions = scene.news(has) @ has if trait.sharpness else PAIRS_COUNT_AS
    return (exceptions * trait.pattern + PAIRS_COUNT_AS * found.pairs.mean(0)) / (exceptions + PAIRS_COUNT_AS)


def bench_of(run: Run) -> Bench:
    suspects, backed = check_labels(run.subject, run.pool.captions)
    return Bench(
        run.subject,
        scene_of(run.subject, learning_rows(run.subject), suspects),
        suspects,
        backed,
    )


@one_blas_thread()
def with_causes(run: Run) -> Run:
    bench, pool = bench_of(run), run.pool
    scene, lexicon = bench.scene, None if pool.exact else lexicon_of(pool)
    inquiry = _Inquiry(bench, lexicon)
    if lexicon is None:
        traits = inquiry.examine(given_traits(scene, pool), 0, PASSES)
    else:
        proposed = sharp_traits(scene, lexicon)
        traits = inquiry.examine(proposed, 0, PASSES - FOR_WORDS)
        # A group that was dropped must not come back as a word.
        known = [*traits, *(trait for trait in proposed if not trait.tied and trait.sharpness >= SHARP)]
        traits = inquiry.examine(traits + word_traits(scene, lexicon, known), len(traits), PASSES)
    traits = traits[: run.settings.size]
    passing = [
        inquiry.concluded(trait, judged)
        for trait, judged in zip(traits, judge(bench, traits, inquiry.confirmed), strict=True)
        if judged and judged.matters and (judged.holds or trait in inquiry.confirmed)
    ]
    causes = tuple(judged.cause for judged in ranked(passing))
    return replace(
        run, found=vocabulary_of(traits, scene), causes=causes, advice=advise(bench, lexicon, causes)
    )
