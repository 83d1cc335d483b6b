"""A run's findings as plain data."""

from collections import Counter
from typing import Any

import numpy as np

from conxp.behaviors.cells import confusion_counts
from conxp.behaviors.coverage import Finding
from conxp.engine import masks
from conxp.engine.results import KINDS, Kind
from conxp.models.subject import Subject
from conxp.runs import sentences
from conxp.runs.cause import Cause
from conxp.runs.erasure import fitting
from conxp.runs.run import ExplainedBehavior, Run
from conxp.runs.selection import ENOUGH_EXPLAINED

WORST, EXAMPLES = 6, 4


def summarize(run: Run) -> dict[str, Any]:
    subject = run.subject
    right, judged = subject.accuracy
    classes, confusion = _class_scores(subject), _confusion(subject)
    cells = [_cell(run, cell) for cell in [c for c in confusion if c["label"] != c["predicted"]][:WORST]]
    return {
        **subject.about,
        "eraser": run.settings.eraser,
        "method": run.settings.method,
        "paper": run.settings.paper,
        "classes": list(subject.classes),
        "images": len(subject.images),
        "accuracy": right / judged if judged else None,
        "right": right,
        "judged": judged,
        "folder": subject.images.root and str(subject.images.root),
        "by_class": classes,
        "confusion": confusion,
        "worst_cells": cells,
        "said": {
            "images": sentences.images(subject),
            "accuracy": sentences.accuracy(subject),
            "worst": sentences.worst(classes[0], cells[0], judged - right) if cells and judged > 1 else None,
        },
        "skipped": dict(subject.images.skipped),
        "conflicts": [list(names) for names in subject.images.conflicts()],
        "causes": [_cause(cause, subject) for cause in run.causes],
        "no_clear_cause": None if run.found is None else sentences.unexplained(run.causes, subject),
        "other_mistakes": sentences.other_mistakes(run.causes, subject),
        "advice": _advice(run),
        "behaviors": [_behavior(run, behavior) for behavior in run.behaviors],
    }


def _class_scores(subject: Subject) -> list[dict[str, Any]]:
    """Each class's held-out images and right answers, worst first."""
    labels, predictions = subject.labels[subject.judged], subject.predictions[subject.judged]
    images = np.bincount(labels)
    right = np.bincount(labels[labels == predictions], minlength=len(images))
    # As if each had one more right and one more wrong, so that 5 of 110 comes before 0 of 1.
    order = sorted(
        np.flatnonzero(images), key=lambda c: (right[c] == images[c], (right[c] + 1) / (images[c] + 2))
    )
    return [{"label": subject.classes[c], "images": int(images[c]), "right": int(right[c])} for c in order]


def _confusion(subject: Subject) -> list[dict[str, Any]]:
    """The cells that hold any held-out image, the fullest first."""
    counts = confusion_counts(subject.labels[subject.judged], subject.predictions[subject.judged])
    return [
        {"label": subject.classes[label], "predicted": subject.classes[predicted], "images": int(images)}
        for (label, predicted), images in counts.items()
    ]


def _cell(run: Run, cell: dict[str, Any]) -> dict[str, Any]:
    """With some of its images, and how many each cause is behind."""
    subject = run.subject
    label, predicted = map(subject.classes.index, (cell["label"], cell["predicted"]))
    inside = subject.judged & (subject.labels == label) & (subject.predictions == predicted)
    blamed = {cause.words[0]: int(inside[cause.mistakes].sum()) for cause in run.causes}
    return cell | {
        "causes": {word: count for word, count in blamed.items() if count},
        "examples": _paths(subject, np.flatnonzero(inside)),
    }


def _paths(subject: Subject, rows: np.ndarray) -> list[str]:
    return [subject.images.names[row] for row in rows[:EXAMPLES].tolist()]


def _examples(cause: Cause, subject: Subject) -> np.ndarray:
    """Two whose map the run keeps; then its mistakes, the answers that it decides, and the clearest."""
    rows, donors = cause.rows, cause.experiment.donors if cause.experiment else ()
    mapped = np.array([subject.images.keys[row] in donors for row in rows.tolist()], bool)
    answers = subject.predictions[rows]
    merits = (
        np.isin(rows, cause.changed),
        subject.images.held_out[rows],
        (answers == cause.output) | (answers == subject.labels[rows]),  # no mistake of another kind
        mapped,
        np.isin(rows, cause.mistakes),
    )
    order = np.lexsort((cause.trait.read(subject.features[rows]).round(4), *merits))[::-1]
    first = order[mapped[order]][:2]
    return rows[np.r_[first, order[~np.isin(order, first)]]]


def _cause(cause: Cause, subject: Subject) -> dict[str, Any]:
    tried = cause.experiment and cause.turned
    return {
        "words": list(cause.words),
        "toward": cause.toward,
        "evidence": cause.evidence,
        "shortcut": sentences.is_shortcut(cause),
        "images": len(cause.rows),
        "changed": len(cause.changed),
        "mistakes": len(cause.mistakes),
        "examples": _paths(subject, _examples(cause, subject)),
        "examples_missed": _paths(subject, np.setdiff1d(cause.mistakes, cause.rows)),
        "test": tried and dict(zip(("images", "turned", "control"), tried, strict=True)),
        "edit": cause.experiment.manner if cause.experiment and tried else None,
        "in_training": {name: list(counts) for name, counts in sentences.spread(cause, subject).items()},
        "said": {
            "finding": sentences.finding(cause, subject),
            "evidence": sentences.evidence(cause),
            "in_training": sentences.in_training(cause, subject),
        },
    }


def _advice(run: Run) -> dict[str, Any]:
    names, advice = run.subject.images.names, run.advice
    return {
        "said": sentences.about_data(advice),
        "wrong_labels": [names[row] for row in advice.wrong_labels.tolist()],
        "duplicates": [[names[row] for row in pair] for pair in advice.duplicates.tolist()],
        "shifts": [
            {"label": s.label, "more": list(s.more), "less": list(s.less), "images": len(s.rows)}
            for s in advice.shifts
        ],
    }


def falls_short(run: Run, behavior: ExplainedBehavior) -> bool:
    """The vocabulary reached its cap while too many answers still withstood every erasure."""
    unchangeable = sum(result.outcome == "unchangeable" for result in behavior.results)
    selected = not (run.pool.exact or behavior.settings.size or behavior.settings.eraser_kind.takes_traits)
    return selected and (len(behavior) - unchangeable) / len(behavior) < ENOUGH_EXPLAINED


def share_removed(run: Run, behavior: ExplainedBehavior) -> np.ndarray | None:
    return behavior.settings.eraser_kind.removed(fitting(run.subject, behavior.vocabulary, behavior.settings))


def _behavior(run: Run, behavior: ExplainedBehavior) -> dict[str, Any]:
    removed, quality = share_removed(run, behavior), behavior.vocabulary.quality
    return {
        "name": behavior.name,
        "label": behavior.label,
        "predicted": behavior.predicted,
        "images": len(behavior),
        "explained": behavior.explained,
        "survive_erasing_all": behavior.survivors,
        "outcomes": dict(Counter(result.outcome for result in behavior.results)),
        "stopped": dict(Counter(result.stopped for result in behavior.results if result.stopped)),
        "listed": {kind: _listed(behavior, kind) for kind in KINDS},
        "median_shortest_axp": behavior.median_shortest("axp"),
        "median_shortest_cxp": behavior.median_shortest("cxp"),
        "vocabulary": list(behavior.words),
        "quality": None if quality is None else quality.tolist(),
        "removed": None if removed is None else removed.tolist(),
        "vocabulary_capped": falls_short(run, behavior),
        "axps": [_finding(finding) for finding in behavior.axps],
        "cxps": [_finding(finding) for finding in behavior.cxps],
    }


def _listed(behavior: ExplainedBehavior, kind: Kind) -> dict[str, int]:
    """The explanations of all its images together. An empty one does not count."""
    sizes = masks.sizes(np.concatenate([result.of(kind).bits for result in behavior.results]))
    return {"all": int((sizes > 0).sum()), "up_to_three": int(((sizes > 0) & (sizes <= 3)).sum())}


def _finding(finding: Finding) -> dict[str, Any]:
    names = ["guarantee", "coverage", "covered"]
    names += ["flips", "flipped", "becomes", "became", "corrected"] * (finding.kind == "cxp")
    return {"concepts": finding.signed_words} | {name: getattr(finding, name) for name in names}
