"""Causes and advice in plain sentences, which the terminal, the JSON and the report share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conxp.behaviors.cells import FEW_IMAGES
from conxp.data.images import UNLABELLED
from conxp.models.subject import Subject
from conxp.pixels.experiments import MANNERS
from conxp.runs.cause import Advice, Cause
from conxp.wording import percent, plural


def images(subject: Subject) -> str:
    """Accounts for every image, since the figures count only some."""
    total, judged = len(subject.images), subject.accuracy[1]
    if not judged:
        return f"{plural(total, 'image')}, with no label{'s' * (total > 1)}."
    said = f"{plural(total, 'image')} in {plural(len(subject.outputs), 'class')}"
    unlabelled = int((subject.labels == UNLABELLED).sum())
    others = {"for training": total - judged - unlabelled, "with no label": unlabelled}
    parts = "".join(f"{count:,} {kind}, " for kind, count in others.items() if count)
    return f"{said}: {parts}and {judged:,} held out to judge the model by." if parts else f"{said}."


def accuracy(subject: Subject) -> str | None:
    right, judged = subject.accuracy
    noun = "held-out image" if judged < len(subject.images) else "image"
    share = f" ({percent(right, judged, 1)})" * (judged >= FEW_IMAGES)
    return f"The model is right on {right:,} of {plural(judged, noun)}{share}." if judged else None


def worst(score: Mapping[str, Any], cell: Mapping[str, Any], mistakes: int) -> str:
    return (
        f"Its worst class is {score['label']}, with {score['right']:,} of {score['images']:,} right. Its "
        f"commonest mistake is to take {cell['label']} for {cell['predicted']}: {cell['images']:,} of the "
        f"{plural(mistakes, 'mistake')}."
    )


def title(cause: Cause) -> str:
    first, *others = cause.words
    said = [f"or {', '.join(others)}"] * bool(others)
    said += [f"nearly the images labelled {cause.other_label}"] * bool(cause.other_label)
    return f'"{first}"' + f" ({'; '.join(said)})" * bool(said)


def finding(cause: Cause, subject: Subject) -> str:
    """What it does. Only the held-out images count."""
    right, judged = subject.accuracy
    if len(cause.mistakes):
        missed = len(np.setdiff1d(cause.mistakes, cause.rows))
        taken = len(cause.mistakes) - missed
        parts = [f"{plural(taken, 'image')} with it wrongly called {cause.toward}"] * bool(taken)
        parts += [f"{plural(missed, 'image')} of {cause.toward} missed for lack of it"] * bool(missed)
        share = f"{len(cause.mistakes):,} of the {plural(judged - right, 'mistake')}"
        if len(cause.mistakes) == judged - right:
            share = "the mistake" if judged - right == 1 else f"all {judged - right:,} mistakes"
        return f"{title(cause)} is behind {share}: {', and '.join(parts)}."
    if subject.outside_reference:
        changed, total = len(cause.changed), len(subject.images)
        having = "the image" if total == 1 else f"{len(cause.rows):,} of the {total:,} images"
        one = "changes the answer" if changed else "alone does not change the answer"
        effect = one if total == 1 else f"changes {plural(changed, 'answer')}"
        return f"{title(cause)}, which pushes towards {cause.toward}, is in {having}. Erasing it {effect}."
    answers = subject.images.held_out & (subject.predictions == cause.output)
    answers &= (subject.labels == cause.output) | (not judged)
    kind = "right answer" if judged else "answer"
    # A word is a matter of degree: CLIP finds bare horses like "saddle".
    named = title(cause) if cause.trait.sharpness else f"A likeness to {title(cause)}"
    return (
        f"{named} supports {cause.toward}: of {plural(int(answers.sum()), kind)}, "
        f"{answers[cause.rows].sum():,} have it, and erasing it changes {answers[cause.changed].sum():,}."
    )


def trial(manner: str, toward: str, images: int, turned: int, control: int) -> str:
    how, other = MANNERS[manner]
    return f"{how} {plural(images, 'other image')}, it turns {turned} into {toward}; {other} turns {control}"


def evidence(cause: Cause) -> str:
    tried = cause.experiment and cause.turned and trial(cause.experiment.manner, cause.toward, *cause.turned)
    if cause.evidence == "confirmed":
        return f"Confirmed: {tried}."
    return f"Likely, but not confirmed: {tried or cause.doubt}."


def spread(cause: Cause, subject: Subject) -> dict[str, tuple[int, int]]:
    """For each class, the training images that have it, and all its training images."""
    trained = ~subject.images.held_out & (subject.labels != UNLABELLED)
    having = np.bincount(subject.labels[cause.rows[trained[cause.rows]]], minlength=len(subject.classes))
    counts = np.bincount(subject.labels[trained], minlength=len(subject.classes))
    return {subject.classes[c]: (int(having[c]), int(counts[c])) for c in np.flatnonzero(counts)}


def in_training(cause: Cause, subject: Subject) -> str | None:
    """How the training images taught it, and which to collect."""
    shares = spread(cause, subject)
    if cause.toward not in shares or len(shares) < 2:
        return None
    having, count = shares.pop(cause.toward)
    others, rest = map(sum, zip(*shares.values(), strict=True))
    elsewhere = f"{percent(others, rest)} of the others do" if others else "no other class does"
    said = f"{percent(having, count)} of the training images of {cause.toward} have it, and {elsewhere}"
    if not (is_shortcut(cause) and having / count > others / rest + 0.2):
        return f"{said}."
    wanted = [f"{cause.toward} without it"] * (having > 0.6 * count) + [
        f"{the_rest(cause, subject)} with it"
    ] * (others < 0.4 * rest)
    return f"{said}: add images of {', and of '.join(wanted or ['every class with it and without'])}."


def the_rest(cause: Cause, subject: Subject) -> str:
    """The classes that it does not push towards."""
    return subject.classes[1 - cause.output] if cause.output_name else "other classes"


def is_shortcut(cause: Cause) -> bool:
    """It causes mistakes, or is a thing apart that turns other pictures. Any other may be real evidence."""
    apart = cause.trait.sharpness > 0 and not cause.other_label
    if cause.trait.tied and cause.experiment:  # a faint likeness of the class itself turns pictures too
        apart &= cause.experiment.carried >= 0.5
    return bool(len(cause.mistakes)) or (cause.evidence == "confirmed" and apart)


def unexplained(causes: tuple[Cause, ...], subject: Subject) -> str | None:
    right, judged = subject.accuracy
    if right < judged and not any(len(cause.mistakes) for cause in causes):
        return f"No clear cause for the {plural(judged - right, 'mistake')}."
    return None if causes else "No clear cause."


def unblamed(causes: tuple[Cause, ...], subject: Subject) -> np.ndarray:
    wrong = subject.judged & (subject.labels != subject.predictions)
    for cause in causes:
        wrong[cause.mistakes] = False
    return np.flatnonzero(wrong)


def other_mistakes(causes: tuple[Cause, ...], subject: Subject) -> str | None:
    """Where the causes are behind some mistakes, but not all."""
    left = len(unblamed(causes, subject)) if any(len(cause.mistakes) for cause in causes) else 0
    right, judged = subject.accuracy
    return f"Left with no clear cause: {left:,} of the {judged - right:,} mistakes." if left else None


def about_data(advice: Advice) -> list[str]:
    said = []
    for shift in advice.shifts:
        ways = [
            f"{way} often show {', '.join(words)}"
            for way, words in (("more", shift.more), ("less", shift.less))
            if words
        ]
        failing = f"The {len(shift.rows):,} failing images of {shift.label} are unlike its training images"
        said.append(f"{failing}: they {', and '.join(ways)}.")
    if count := len(advice.wrong_labels):
        said.append(
            f"{plural(count, 'label')} may be wrong: the model and similar images agree on another class."
        )
    if count := len(advice.duplicates):
        said.append(f"For {plural(count, 'held-out image')}, a training image is nearly the same.")
    return said
