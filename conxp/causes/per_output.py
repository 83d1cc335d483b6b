"""`fix`, `ask` and `compare` for any run. For a multi-label one, they go output by output."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from conxp import progress
from conxp.causes import asking, comparing, fixing
from conxp.causes.asking import Answer
from conxp.causes.comparing import Comparison
from conxp.causes.fixing import Fix, Score
from conxp.causes.given import is_phrase
from conxp.data.classes import class_matcher
from conxp.data.images import UNLABELLED
from conxp.data.textfiles import fold
from conxp.errors import ConxpError
from conxp.models.answers.thresholds import last_of, one_output
from conxp.models.reopening import reopened
from conxp.models.subject import Subject
from conxp.runs.cause import Cause
from conxp.runs.multi_label import MultiLabelRun
from conxp.runs.run import Run
from conxp.wording import abridged


def _at_hand(run: Run) -> tuple[Subject, dict[str, Run]]:
    """The whole model, loaded once for all its outputs."""
    whole = run.subject.whole or run.subject
    if whole.classifier.kind != "features" and not whole.outside_reference:
        whole = reopened(whole)
    parts = (
        replace(p, subject=replace(p.subject, classifier=whole.classifier, whole=whole)) for p in run.parts
    )
    return whole, {part.subject.classes[1]: part for part in parts}


def fix(run: Run, causes: Any = None, *, held_out: bool = True) -> Fix:
    """causes: some of the run's, their names, or answers of `ask`. By default, confirmed harmful ones.
        In a multi-label run, "OUTPUT: NAME" is the cause of one output alone.
    held_out: False uses none of the held-out images' labels, but to measure the result.
    """
    if not run.parts[0].subject.whole:
        return fixing.fix(run, causes, held_out=held_out)
    chosen = None if causes is None else _by_output(run, causes)
    whole, parts = _at_hand(run)
    last = last_of(whole.head)[1]
    weight, bias, fixes = last.weight.numpy().copy(), last.bias.numpy().copy(), dict[str, Fix]()
    judged = [name for name, part in parts.items() if part.subject.judged.any()]
    for name in (judged or parts) if chosen is None else chosen:
        own, output = (
            fixing.fix(parts[name], chosen and chosen[name], held_out=held_out),
            parts[name].subject.output,
        )
        if own.causes:
            weight[output] = own.weight[1] - own.weight[0]
            bias[output] = own.bias[1] - own.bias[0] + logit(whole.thresholds[output])
        if own.scores:
            fixes[name] = own
    if not fixes:
        return Fix(whole, (), weight, bias, False, fixing.nothing_chosen(run), "None.", {})
    applied = [own for own in fixes.values() if own.causes]
    scores: dict[str, dict[str, Score]] = {"overall": {}, "by class": {}, "by cause": {}}
    for name, own in fixes.items():
        scores["overall"][f"{name}: all images"] = own.scores["overall"]["all images"]
        scores["by class"] |= own.scores["by class"]
        scores["by cause"] |= own.scores["by cause"]
    reasons = (f"{name}{', left as it was' * (not own.causes)}: {own.reason}" for name, own in fixes.items())
    return Fix(
        whole,
        tuple(cause for own in applied for cause in own.causes),
        weight,
        bias,
        bool(applied) and all(own.recommended for own in applied),
        " ".join(reasons),
        next(iter(fixes.values())).labels,
        scores,
    )


def _by_output(run: Run, causes: Any) -> dict[str, list[Cause]]:
    chosen: dict[str, list[Cause]] = {}
    for given in [causes] if isinstance(causes, str | Cause | Answer) else causes:
        found = _called(run.causes, given) if isinstance(given, str) else [getattr(given, "cause", given)]
        for cause in found:
            if not isinstance(cause, Cause) or cause.output_name not in [
                p.subject.classes[1] for p in run.parts
            ]:
                raise ConxpError(f"Give causes of this run, their names or answers of `ask`, not {given!r}.")
            chosen.setdefault(str(cause.output_name), []).append(cause)
    return chosen


def _called(causes: Sequence[Cause], name: str) -> list[Cause]:
    def spelt(text: str) -> list[str]:
        return [*map(fold, text.split(":"))]

    for rank in range(3):
        named = [(cause, cause.words[rank]) for cause in causes if rank < len(cause.words)]
        if found := [
            c for c, word in named if spelt(name) in (spelt(word), spelt(f"{c.output_name}:{word}"))
        ]:
            return found
    known = abridged([f"{cause.output_name}: {cause.words[0]}" for cause in causes]) or "none"
    raise ConxpError(f"The run has no cause {name!r}. It has: {known}.")


def ask(run: Run, concept: Any, name: str | None = None) -> Answer:
    """concept: a phrase; a folder or a list of example images; a `Column`, or the name of a column of
    the run's table, perhaps with =VALUE; a number for each image; or a function that edits a picture.

    A multi-label run answers for the output that relies on it most. There, the name of another output
    stands for the images that have that label.
    """
    if not run.parts[0].subject.whole:
        return asking.ask(run, concept, name)
    whole, parts = _at_hand(run)
    other = class_matcher(whole.spellings)(concept) if is_phrase(concept) else None
    if other is not None:
        name, marks = name or whole.classes[other], whole.labels[:, other]
        concept = np.where(marks == UNLABELLED, whole.predictions[:, other], marks)
        if not (parts := {own: part for own, part in parts.items() if part.subject.output != other}):
            raise ConxpError(f"{name} is the only output here, and cannot explain itself. Ask about another.")
    answers = {}
    for own, part in parts.items():
        progress.note(f"Asking the output {own}")
        answers[own] = asking.ask(part, concept, name)
    order = ["not relied on", "cannot tell", "relied on"]
    ranked = sorted(answers, key=lambda o: (order.index(answers[o].verdict), answers[o].excess), reverse=True)
    first, said = answers[ranked[0]], []
    for verdict in reversed(order):
        if alike := [own for own in ranked[1:] if answers[own].verdict == verdict]:
            said.append(f"For {abridged(alike)}: {verdict}.")
    if unasked := len(whole.classes) - len(parts) - (other is not None):
        said.append(f"Outputs that were not asked: {unasked:,}.")
    return replace(first, reason=" ".join([f"For {ranked[0]}: {first.reason}", *said]))


def compare(first: Run, second: Run) -> Comparison:
    """Each cause of either run is looked for in both, as the same set of images.

    For multi-label runs, an image is right if all its answers are.
    """
    if not (isinstance(first, MultiLabelRun) or isinstance(second, MultiLabelRun)):
        return comparing.compare(first, second)
    a, b = first.subject, second.subject
    if not (a.thresholds and b.thresholds and {*a.classes} == {*b.classes}):
        raise ConxpError(
            "To compare multi-label runs, both must be such, and have the same outputs. Or compare the runs "
            "of one output."
        )
    names = dict.fromkeys(part.subject.classes[1] for part in (*first.parts, *second.parts))
    each = [comparing.compare(_part(first, name), _part(second, name)) for name in names]
    places = {key: row for row, key in enumerate(b.images.keys)}
    rows = (
        np.arange(len(a.images)) if a.images.keys == b.images.keys else [places[key] for key in a.images.keys]
    )
    theirs, held = (
        b.predictions[rows][:, [*map(b.classes.index, a.classes)]],
        a.images.held_out & b.images.held_out[rows],
    )
    right = [
        ((of == a.labels) | (a.labels == UNLABELLED)).all(1) & held & a.judged
        for of in (a.predictions, theirs)
    ]
    sets = right[1] & ~right[0], right[0] & ~right[1], held & (theirs != a.predictions).any(1)
    mended, broken, changed = (tuple(a.images.names[row] for row in np.flatnonzero(of)) for of in sets)
    causes, counts = (
        tuple(cause for one in each for cause in one.causes),
        (int(right[0].sum()), int(right[1].sum())),
    )
    return Comparison(int((held & a.judged).sum()), counts, causes, mended, broken, changed)


def _part(run: Run, name: str) -> Run:
    """An output that the run has not explained has no causes, but the other run's can be measured in it."""
    output, other = run.subject.classes.index(name), run.parts[0]
    if own := [part for part in run.parts if part.subject.output == output]:
        return own[0]
    return Run(
        one_output(run.subject, output),
        replace(other.pool, captions=None),
        other.order,
        other.settings,
        found=other.found,
    )
