"""One verdict on a hunch: does the model rely on this?"""

import io
import os
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from conxp.causes.evidence import clearly_more
from conxp.causes.finding import bench_of, taught_pattern
from conxp.causes.given import Given, is_phrase, resolve, tried_on_pictures
from conxp.causes.ranking import Bench, judge
from conxp.concepts.lexicon import Lexicon
from conxp.concepts.scenes import logits_of
from conxp.concepts.sources import Column, has_column
from conxp.concepts.splits import one_blas_thread
from conxp.concepts.traits import FEWEST
from conxp.errors import ConxpError
from conxp.files import user_path, write_output
from conxp.models.reopening import reopened
from conxp.pixels.experiments import KEPT_SIDE
from conxp.runs import sentences
from conxp.runs.cause import Cause
from conxp.runs.run import Run
from conxp.runs.selection import lexicon_of
from conxp.wording import plural

RECIPIENTS = 64
NEGLIGIBLE = 0.05
"""The share of answers that an edit may turn, beyond its control, and not count as relied on."""
Verdict = Literal["relied on", "not relied on", "cannot tell"]


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    concept: str
    verdict: Verdict
    reason: str
    effect: float | None = None
    control: float | None = None
    """The share of pictures that it turns into `cause.toward`, and that the control does. Where no edit
    reproduces it, `effect` is the share of its images whose answer erasing it changes."""
    cause: Cause | None = None
    """What it does, whatever the verdict. `conxp.fix` takes it."""

    @property
    def excess(self) -> float:
        """The effect beyond the control's."""
        return (self.effect or 0) - (self.control or 0)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        toward = self.cause.toward if self.cause else None
        return {name: value for name, value in vars(self).items() if name != "cause"} | {"toward": toward}

    def write_pictures(self, path: str | os.PathLike[str]) -> Path | None:
        """A PNG of some pictures as they were, edited and with the control. None if there was no test."""
        cause = self.cause
        if not (cause and cause.subject and cause.experiment) or cause.answers is None:
            return None
        turned = cause.answers[1, : len(cause.experiment.examples)] == cause.output
        places, step = np.argsort(~turned, kind="stable")[:8], KEPT_SIDE + 24
        sheet = Image.new("RGB", (step * len(places), 3 * step), "white")
        for column, place in enumerate(places):
            for line, state in enumerate(("before", "edited", "control")):
                picture = Image.open(io.BytesIO(cause.experiment.examples[place][line]))
                sheet.paste(
                    ImageOps.contain(picture, (KEPT_SIDE, KEPT_SIDE)), (column * step + 8, line * step + 4)
                )
                caption = f"{state}: {cause.subject.classes[cause.answers[line, place]]}"[:30]
                ImageDraw.Draw(sheet).text((column * step + 8, line * step + KEPT_SIDE + 7), caption, "black")
        sheet.save(file := io.BytesIO(), "PNG")
        return write_output(path, file.getvalue())

    def __repr__(self) -> str:
        return f'"{self.concept}": {self.verdict}. {self.reason}'


@one_blas_thread()
def ask(run: Run, concept: Any, name: str | None = None) -> Answer:
    """concept: a phrase; a folder or a list of example images; a `Column`, or the name of a column of
    the run's table, perhaps with =VALUE; a number for each image; or a function that edits a picture.
    """
    if run.subject.centered or run.subject.outside_reference:
        raise ConxpError("This takes a run of its own images, made without --paper or --from.")
    if run.subject.classifier.kind != "features":
        run = replace(run, subject=reopened(run.subject))
    bench = bench_of(run)
    concept = _as_column(concept, run.subject.table) or concept
    name = name or _name_of(concept)
    lexicon = None if run.pool.exact else lexicon_of(run.pool)
    answers = []
    for given in resolve(run.subject, bench.scene, name, concept, lexicon):
        shown = (
            not is_phrase(concept)
            or lexicon is None
            or given.trait.sharpness > 0
            or _is_shown(bench, lexicon, given)
        )
        unseen = Answer(
            name, "cannot tell", "Too few of these images show it. Give example images, or an edit."
        )
        answers.append(_answer(bench, given, lexicon) if shown else unseen)
    order = ["not relied on", "cannot tell", "relied on"]
    return max(answers, key=lambda answer: (order.index(answer.verdict), answer.excess))


def _as_column(concept: Any, table: str) -> Column | None:
    """NAME=VALUE is never taken for a phrase, which would get a verdict on something else."""
    if not isinstance(concept, str) or os.path.exists(user_path(concept)):
        return None
    name, _, value = map(str.strip, concept.partition("="))
    meant = (value and is_phrase(concept)) or (table and has_column(table, name))
    return Column(name, value or None) if meant else None


def _name_of(concept: Any) -> str:
    if isinstance(concept, str | os.PathLike):
        return concept if is_phrase(concept) else Path(concept).absolute().name  # type: ignore[return-value]
    return getattr(concept, "name", None) or getattr(concept, "__name__", "the concept").strip("<>")


def _is_shown(bench: Bench, lexicon: Lexicon, given: Given) -> bool:
    """It would be among some images' closest words, and the features pick much the same images."""
    scene, scores = bench.scene, lexicon.scores(bench.scene.embeddings)
    own = scene.embeddings @ given.trait.vector
    shows = own >= np.partition(scores, rank := -min(20, scores.shape[1]))[:, rank]
    return shows.sum() >= FEWEST and scene.smoother.agreement(own) >= 0.4


def _answer(bench: Bench, given: Given, lexicon: Lexicon | None) -> Answer:
    subject, trait, name = bench.subject, given.trait, given.trait.words[0]
    if given.unread:
        said = "The model's features tell its images from the others no better than chance."
        return Answer(name, "not relied on" if given.unread >= 30 else "cannot tell", said)
    found = tried_on_pictures(subject, given, RECIPIENTS)
    if found and found.features is not None:
        answers = logits_of(subject, found.features).argmax(2)
        plain, edited, control = (np.bincount(row, minlength=len(subject.classes)) for row in answers)
        toward = int(np.where(plain < plain.sum(), edited - control, -np.inf).argmax())
        trait = trait if given.edit else replace(trait, pattern=taught_pattern(bench.scene, trait, found))
        open_to = answers[0] != toward
        became, anyway = answers[1:, open_to] == toward
        relied = clearly_more(int((became & ~anyway).sum()), int((anyway & ~became).sum()))
        (judged,) = judge(bench, [trait], {trait: toward})
        assert judged
        shown = replace(
            found, features=found.features[:, open_to], examples=tuple(compress(found.examples, open_to))
        )
        cause = replace(judged.cause, experiment=shown, answers=answers[:, open_to])
        if trait.tied and lexicon and not found.names:
            cause = replace(cause, is_class=lexicon.is_class(found.in_clip, toward))
        effect, spurious = float(became.mean()), float(anyway.mean())
        said = sentences.trial(found.manner, cause.toward, len(became), became.sum(), anyway.sum())
        if relied and effect - spurious > 2 * NEGLIGIBLE:
            return Answer(
                name,
                "relied on",
                f"{said[0].upper()}{said[1:]}.",
                effect,
                spurious,
                replace(cause, evidence="confirmed"),
            )
        if len(judged.cause.mistakes) and (judged.holds or relied) and not trait.tied:
            behind = f"It is behind {plural(len(judged.cause.mistakes), 'mistake')}; {said}."
            cause = replace(cause, evidence="confirmed" if relied else "likely")
            return Answer(name, "relied on", behind, effect, spurious, cause)
        whole = found.carried >= 0.5 or given.edit is not None
        # A control that turns answers too hides the concept's effect, and does not disprove it.
        idle = (
            whole
            and effect - spurious <= 2 * NEGLIGIBLE
            and (spurious <= 0.3 or not found.lends)
            and not relied
        )
        verdict: Verdict = "not relied on" if idle else "cannot tell"
        return Answer(name, verdict, f"{said[0].upper()}{said[1:]}.", effect, spurious, cause)
    (judged,) = judge(bench, [trait], {})
    having = int(trait.has(subject.features).sum())
    effect = len(judged.cause.changed) / max(having, 1) if judged else 0.0
    likely = judged.cause if judged else None
    said = (
        f"No edit of the pictures copies it. Of its {plural(having, 'image')}, erasing it from the features "
    )
    said += f"changes {effect:.0%}"
    if trait.tied:
        return Answer(
            name, "cannot tell", f"{said}, but it nearly coincides with one class.", effect, None, likely
        )
    if judged and judged.holds and judged.matters:
        return Answer(name, "relied on", f"{said}.", effect, None, likely)
    idle = having >= 30 and trait.sharpness > 0 and effect <= NEGLIGIBLE
    return Answer(name, "not relied on" if idle else "cannot tell", f"{said}.", effect, None, likely)
