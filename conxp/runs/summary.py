"""A run's findings as plain data."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from conxp.behaviors.coverage import Finding
from conxp.models.subject import Subject
from conxp.runs import sentences
from conxp.runs.cause import Cause
from conxp.runs.erasure import fitting
from conxp.runs.run import ExplainedBehavior, Run
from conxp.runs.selection import ENOUGH_EXPLAINED


def summarize(run: Run) -> dict[str, Any]:
    subject = run.subject
    right, judged = subject.accuracy
    return {
        **subject.about,
        "eraser": run.settings.eraser,
        "method": run.settings.method,
        "paper": run.settings.paper,
        "classes": list(subject.classes),
        "images": len(subject.images),
        "accuracy": right / judged if judged else None,
        "skipped": dict(subject.images.skipped),
        "conflicts": [list(names) for names in subject.images.conflicts()],
        "causes": [_cause(cause, subject) for cause in run.causes],
        "no_clear_cause": None if run.found is None else sentences.unexplained(run.causes, subject),
        "advice": _advice(run),
        "behaviors": [_behavior(run, behavior) for behavior in run.behaviors],
    }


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
        "median_shortest_axp": behavior.median_shortest("axp"),
        "median_shortest_cxp": behavior.median_shortest("cxp"),
        "vocabulary": list(behavior.words),
        "quality": None if quality is None else quality.tolist(),
        "removed": None if removed is None else removed.tolist(),
        "vocabulary_capped": falls_short(run, behavior),
        "axps": [_finding(finding) for finding in behavior.axps],
        "cxps": [_finding(finding) for finding in behavior.cxps],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    names = ["guarantee", "coverage", "covered"]
    names += ["flips", "flipped", "becomes", "became", "corrected"] * (finding.kind == "cxp")
    return {"concepts": finding.signed_words} | {name: getattr(finding, name) for name in names}
