"""A model that no longer relies on chosen causes: its head, refitted with them and without."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from conxp import progress
from conxp.causes.asking import Answer
from conxp.causes.finding import PAIRS_COUNT_AS
from conxp.causes.refitting import last_layer, refit
from conxp.concepts.scenes import TRAINED_ON
from conxp.concepts.splits import one_blas_thread, within
from conxp.data.images import UNLABELLED
from conxp.data.textfiles import fold
from conxp.errors import ConxpError
from conxp.files import user_path
from conxp.models.reopening import reopened
from conxp.models.subject import Subject
from conxp.models.writing import with_head, write_model
from conxp.pixels.experiments import cast_for, experiment
from conxp.pixels.lab import Lab
from conxp.runs.cause import Cause
from conxp.runs.run import Run
from conxp.runs.sentences import is_shortcut, the_rest
from conxp.wording import abridged, plural

FOLDS = 4
REAL = 0.2
"""The weight of the edited pictures beside all the others, where those have few exceptions."""
MOST_FITTED = 8000
EDITED = 96
"""Pictures that are given each cause. A pattern alone misses how it mingles with a picture."""


class Score(NamedTuple):
    """Right answers among some held-out images, none of which had a part in the fit that answers it."""

    images: int
    before: int
    after: int
    plain: int
    """After a plain refit on the same labels."""
    interval: tuple[float, float]
    """95%, of the change in accuracy."""


class _Edited(NamedTuple):
    rows: np.ndarray
    features: np.ndarray
    pairs: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Fix:
    subject: Subject
    causes: tuple[Cause, ...]
    weight: np.ndarray
    bias: np.ndarray
    """The new last layer. With no causes, it is the old one."""
    recommended: bool
    reason: str
    labels: str
    """Which labels it used, in words."""
    scores: dict[str, dict[str, Score]]
    """Under "overall", "by class" and "by cause"."""

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The whole model's, under the user's own keys. For a run from features, the last layer's."""
        return with_head(self.subject.classifier, self.weight, self.bias)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """As safetensors or .pt, or in an exported model's own format. No file is ever replaced."""
        write_model(self.subject.classifier, self.weight, self.bias, path)
        return user_path(path)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        scores = {
            title: {name: s._asdict() for name, s in group.items()} for title, group in self.scores.items()
        }
        said = {name: getattr(self, name) for name in ("recommended", "reason", "labels")}
        return {"causes": [cause.words[0] for cause in self.causes], **said, "scores": scores}

    def __repr__(self) -> str:
        return f"<{'Recommended' if self.recommended else 'Not recommended'}: {self.reason}>"


@one_blas_thread()
def fix(run: Run, causes: Any = None, *, held_out: bool = True) -> Fix:
    """causes: some of the run's, their names, or answers of `ask`. By default, confirmed harmful ones.
    held_out: False uses none of the held-out images' labels, but to measure the result.
    """
    subject = run.subject
    if subject.centered or subject.outside_reference:
        raise ConxpError("A fix takes a run of its own images, made without --paper or --from.")
    trained = ~subject.images.held_out & (subject.labels != UNLABELLED)
    if not subject.judged.any() or not (held_out or trained.any()):
        lacking = "training split, so it must use held-out labels" if subject.judged.any() else "labels"
        raise ConxpError(f"A fix is fitted on labelled images, and this run has no {lacking}.")
    chosen = _chosen(run, causes)
    subject = subject if subject.classifier.kind == "features" else reopened(subject)
    last = last_layer(subject.head)[1]
    unchanged = Fix(subject, (), last.weight.numpy(), last.bias.numpy(), False, "", "None.", {})
    if not chosen:
        return replace(unchanged, reason=nothing_chosen(run))
    usable = trained | (subject.judged & held_out)
    usable[run.advice.wrong_labels] &= not held_out
    fixed = _fixed(subject, chosen, usable, trained)
    if causes is None and not fixed.recommended:
        return replace(fixed, causes=(), weight=unchanged.weight, bias=unchanged.bias)
    return fixed


def nothing_chosen(run: Run) -> str:
    """Why there is no fix by default."""
    if likely := list(dict.fromkeys(cause.words[0] for cause in run.causes if len(cause.mistakes))):
        return f"No confirmed cause does harm. To try a likely one, name it (--cause): {abridged(likely)}."
    return "No confirmed cause does harm, so there is nothing to fix."


def _chosen(run: Run, causes: Any) -> tuple[Cause, ...]:
    if causes is None:
        return tuple(cause for cause in run.causes if cause.evidence == "confirmed" and is_shortcut(cause))
    chosen = []
    for given in [causes] if isinstance(causes, str | Cause | Answer) else causes:
        if isinstance(given, str):
            named = [
                c
                for rank in range(3)
                for c in run.causes
                if fold(given) in map(fold, c.words[rank : rank + 1])
            ]
            if not named:
                known = abridged([cause.words[0] for cause in run.causes]) or "none"
                raise ConxpError(f"The run has no cause {given!r}. It has: {known}.")
            given = named[0]
        cause = given.cause if isinstance(given, Answer) else given
        if not isinstance(cause, Cause) or len(cause.trait.reader) != run.subject.features.shape[1]:
            raise ConxpError(f"Give causes of this run, their names or answers of `ask`, not {given!r}.")
        chosen.append(cause)
    return tuple(dict.fromkeys(chosen))


def _fixed(subject: Subject, causes: tuple[Cause, ...], usable: np.ndarray, trained: np.ndarray) -> Fix:
    edited = [_edit_more(subject, cause, trained if trained.any() else usable) for cause in causes]
    judged, first = np.flatnonzero(subject.judged), {key: row for row, key in enumerate(subject.images.keys)}
    copies = np.array([first[key] for key in subject.images.keys])
    folds = np.random.default_rng(0).permutation(len(copies))[copies] % (FOLDS if usable[judged].any() else 1)
    answers = np.tile(subject.predictions, (2, 1))
    with progress.bar("Refitting the head", len(set(folds[judged])) + 1) as advance:
        for fold_number in set(folds[judged]):
            rows = judged[folds[judged] == fold_number]
            others = usable & ~np.isin(copies, copies[rows])
            for answer, layer in zip(
                answers, (_fit(subject, causes, edited, others), _fit(subject, (), (), others)), strict=True
            ):
                answer[rows] = (_hidden(subject, subject.features[rows]) @ layer[0].T + layer[1]).argmax(1)
            advance(1)
        weight, bias = _fit(subject, causes, edited, usable)
    right = np.stack([subject.predictions, *answers]) == subject.labels
    classes = {subject.classes[c]: subject.labels == c for c in np.unique(subject.labels[judged])}
    sides: dict[str, np.ndarray] = {}
    for cause in causes:
        has, own = cause.trait.has(subject.features), subject.labels == cause.output
        for whose, among in (cause.toward, own), (the_rest(cause, subject), ~own):
            sides |= {
                f"{whose} with {cause.words[0]}": among & has,
                f"{whose} without {cause.words[0]}": among & ~has,
            }
    groups = {"overall": {"all images": subject.judged}, "by class": classes, "by cause": sides}
    scores = {
        title: {
            name: _score(right[:, rows])
            for name, among in group.items()
            if (rows := among & subject.judged).any()
        }
        for title, group in groups.items()
    }
    held = int((usable & ~trained).sum())
    taught = int((usable & trained).sum())
    labels = f"Those of {plural(taught, 'training image')} and {plural(held, 'held-out image')}."
    labels += f" Each held-out image is scored by a fit on the other {FOLDS - 1} parts of {FOLDS}." * bool(
        held
    )
    return Fix(subject, causes, weight, bias, *_judgement(causes, scores), labels, scores)


def _edit_more(subject: Subject, cause: Cause, among: np.ndarray) -> _Edited | None:
    if subject.classifier.encoder is None or cause.evidence != "confirmed":
        return None
    cast = cast_for(subject, cause.trait, cause.output, EDITED, among=among)
    if cast:
        progress.note(f"Giving {cause.words[0]!r} to {len(cast.recipients)} more pictures")
        found = experiment(Lab(subject), cause.trait, cast)
        if found.features is not None:
            return _Edited(cast.recipients, found.features[1], found.pairs)
    return None


def _hidden(subject: Subject, features: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return last_layer(subject.head)[0](torch.tensor(features).double()).numpy()


def _fit(
    subject: Subject, causes: Sequence[Cause], edited: Sequence[_Edited | None], usable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """On these rows alone. With no causes, it is a plain refit."""
    random, (before, last) = np.random.default_rng(0), last_layer(subject.head)
    rows = np.sort(random.permutation(np.flatnonzero(usable))[:MOST_FITTED])
    features, labels, weight = (
        subject.features[rows].astype(np.float64),
        subject.labels[rows],
        last.weight.numpy(),
    )
    haves = [cause.trait.has(features) for cause in causes]
    # Rare combinations of a class and a cause are the telling ones.
    _, groups, sizes = np.unique(np.c_[(labels, *haves)], axis=0, return_inverse=True, return_counts=True)
    counts = sizes[groups] ** -0.5 if causes else np.ones(len(rows))
    counts = counts / counts.mean() / (1 + len(causes))
    parts = [(features, labels, counts)]
    for cause, has, more in zip(causes, haves, edited, strict=True):
        more = more and _Edited(*(of[usable[more.rows]] for of in more))
        pattern = _pattern(subject, cause, rows, has, more)
        parts.append((features + np.where(has, -1, 1)[:, None] * pattern, labels, counts))
        if more and len(more.rows):
            share = np.full(
                len(more.rows), REAL * len(rows) / len(more.rows) * cause.trait.tied + 0.5 * counts.mean()
            )
            parts += [(more.features - step * pattern, subject.labels[more.rows], share) for step in (0, 1)]
        if not len(before):  # type: ignore[arg-type]
            weight = weight - np.outer(weight @ pattern, cause.trait.reader) / max(
                cause.trait.reader @ pattern, 0.5
            )
    inputs, labels, counts = map(np.concatenate, zip(*parts, strict=True))
    if subject.whole:  # an output's threshold keeps its meaning: the two sides weigh as their costs do
        threshold = subject.whole.thresholds[subject.output]
        shares = np.bincount(subject.labels[rows], minlength=2) * [threshold, 1 - threshold]
        counts *= (shares / shares.sum() * counts.sum())[labels] / np.bincount(labels, counts)[labels]
    return refit(_hidden(subject, inputs), labels, counts, last, weight)


def _pattern(
    subject: Subject, cause: Cause, rows: np.ndarray, has: np.ndarray, more: _Edited | None
) -> np.ndarray:
    """Estimated again, so that it owes nothing to labels that this fit may not use."""
    trait, features = cause.trait, subject.features[rows]
    weights = np.where(subject.images.held_out[rows], 1, TRAINED_ON)
    amounts = has * 1.0 if trait.sharpness else trait.read(features)
    news = within(amounts[:, None], subject.labels[rows], weights)[:, 0] * weights
    if more and len(more.rows):
        return (news @ features + PAIRS_COUNT_AS * more.pairs.mean(0)) / (news @ amounts + PAIRS_COUNT_AS)
    return news @ features / (news @ amounts) if news @ amounts > 0.1 else trait.pattern


def _score(right: np.ndarray) -> Score:
    """From bool[3, n]. The interval is Agresti and Min's, for paired shares."""
    before, after, plain = right.sum(1).tolist()
    count = right.shape[1]
    gained, lost = (right[1] & ~right[0]).sum() + 0.5, (right[0] & ~right[1]).sum() + 0.5
    middle, half = (
        (gained - lost) / (count + 2),
        1.96 * math.sqrt(gained + lost - (gained - lost) ** 2 / (count + 2)) / (count + 2),
    )
    return Score(count, before, after, plain, (max(float(middle - half), -1), min(float(middle + half), 1)))


def _judgement(causes: Sequence[Cause], scores: dict[str, dict[str, Score]]) -> tuple[bool, str]:
    overall, classes = scores["overall"]["all images"], scores["by class"]
    change = (
        f"accuracy goes from {overall.before / overall.images:.1%} to {overall.after / overall.images:.1%}"
    )
    for cause in causes:
        own, name = classes.get(cause.toward), cause.words[0]
        confirmed = cause.evidence == "confirmed" and cause.trait.sharpness > 0 and not cause.is_class
        if own is None or not (confirmed or (len(cause.mistakes) and not cause.trait.tied)):
            return (
                False,
                f'Nothing shows that "{name}" does harm, or is other than real evidence for {cause.toward}.',
            )
        rest = (overall.after - own.after) / max(overall.images - own.images, 1)
        gains = overall.interval[0] > 0 and not cause.trait.tied
        if own.after < min(0.5 * rest * own.images, own.before) and not gains:
            return False, (
                f'Without "{name}", only {own.after} of {own.images} images of {cause.toward} are '
                "recognised. It is that class's real evidence, or the training images have no other."
            )
    if overall.interval[0] > 0:
        return True, f"On the held-out images, {change}."
    if all(cause.evidence == "confirmed" for cause in causes):
        if any(cause.trait.tied for cause in causes):
            return True, (
                f"The held-out images share the shortcut, so they cannot show the gain: on them, {change}. "
                "It pays where the shortcut does not hold."
            )
        if overall.after > overall.before and any(len(cause.mistakes) for cause in causes):
            return True, f"On the held-out images, {change}, though they are too few to rule out chance."
    return False, f"It does not clearly help: {change}."
