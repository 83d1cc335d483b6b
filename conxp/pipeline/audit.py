"""Audit a run's behaviours, and put what is found in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np

from conxp.engine.results import KINDS, Explanation, Kind
from conxp.pipeline.case import Case
from conxp.pipeline.run import ExplainedBehavior, Run
from conxp.queries.asking import indices, require_count
from conxp.queries.auditing import REFUTED, Audit, audit
from conxp.queries.diagnosis import diagnose
from conxp.queries.monotonicity import Violation
from conxp.queries.relaxation import EXPLANATIONS
from conxp.vision import progress

MOST_BLAMED = 5
FINDINGS = ("violated", "monotone", "no violation found", "not checked")
DIAGNOSIS_SECONDS = 0.2


def audit_run(
    run: Run,
    erasers: Sequence[str] = (),
    time_limit: float | None = None,
    *,
    top: int | None = 2,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """One entry, as JSON, for each eraser and behaviour.

    erasers: by default the run's own. For another, the images are explained again with the same words.
    time_limit: seconds for each search of a behaviour's audit.
    top: how many refuted explanations of each kind to diagnose in each behaviour. None is all.
    """
    if top is not None:
        require_count("top", top, 0)
    variants = [replace(run, settings=replace(run.settings, eraser=name)) for name in dict.fromkeys(erasers)]
    entries = []
    with progress.bar("Auditing images", sum(map(len, run.behaviors)) * max(len(variants), 1)) as advance:
        for variant in variants or [run]:
            for behavior in run.behaviors:
                if variant.settings != run.settings:
                    behavior = variant.explain(behavior, behavior.vocabulary, engine="auto")
                entries.append(_entry(variant, behavior, time_limit, top, seed))
                advance(len(behavior))
    return entries


def _entry(
    run: Run, behavior: ExplainedBehavior, time_limit: float | None, top: int | None, seed: int
) -> dict[str, Any]:
    oracles, words = run.oracles(behavior), behavior.words
    commonest = {kind: behavior.histogram(kind).members(EXPLANATIONS) for kind in KINDS}
    report = audit(oracles, behavior.results, time_limit, seed, top=commonest)

    def case(place: int) -> Case:
        return Case(run, int(behavior.rows[place]), words, behavior.signs[place], oracles[place])

    found = report.monotonicity
    violations = [(place, pair) for place, pair in enumerate(found.violations) if pair is not None]
    simplest = max(violations, key=lambda item: item[1].changed.sum(), default=None)
    return {
        "name": behavior.name,
        "label": behavior.label,
        "predicted": behavior.predicted,
        "eraser": run.settings.eraser,
        "vocabulary": list(words),
        "images": len(behavior),
        "o_a": report.rates["axp"] and asdict(report.rates["axp"]),
        "o_c": report.rates["cxp"] and asdict(report.rates["cxp"]),
        "monotonicity": {
            **{finding.replace(" ", "_"): found.count(finding) for finding in FINDINGS},  # type: ignore[arg-type]
            "affected": found.affected,
            "example": simplest and _violation(case(simplest[0]), simplest[1]),
            "blame": [{"concept": words[j], "images": count} for j, count in found.blame[:MOST_BLAMED]],
        },
        "axps": report.counts("axp"),
        "cxps": report.counts("cxp"),
        "refuted": [
            _diagnosis(
                case(place),
                behavior.results[place].of(kind)[position],
                DIAGNOSIS_SECONDS if time_limit is None else min(DIAGNOSIS_SECONDS, time_limit),
                report.counterexamples.get((place, position)) if kind == "axp" else None,
            )
            for kind in KINDS
            for place, position in islice(_refuted(behavior, report, kind), top)
        ],
    }


def _violation(case: Case, pair: Violation) -> dict[str, Any]:
    erased = indices(~pair.changed)
    return {
        "image": case.image,
        "predicted": case.predicted,
        "erased": case.signed(erased),
        "becomes": case.after_erasing(erased),
        "restored_by": case.signed([pair.concept])[0],
    }


def _refuted(behavior: ExplainedBehavior, report: Audit, kind: Kind) -> Iterator[tuple[int, int]]:
    """Shortest first, as those are the ones that people read."""
    places, positions, sizes = [], [], []
    for place, (verdicts, result) in enumerate(zip(report.verdicts[kind], behavior.results, strict=True)):
        positions.append(np.flatnonzero(verdicts == REFUTED))
        places.append(np.full(len(positions[-1]), place))
        sizes.append(result.of(kind).sizes[positions[-1]])
    order = np.argsort(np.concatenate(sizes), kind="stable")
    return zip(np.concatenate(places)[order].tolist(), np.concatenate(positions)[order].tolist(), strict=True)


def _diagnosis(
    case: Case, explanation: Explanation, seconds: float, known: np.ndarray | None
) -> dict[str, Any]:
    found = diagnose(case.oracle, explanation.kind, explanation.concepts, seconds, known=known)
    counterexample = None
    if found.counterexample is not None:
        erased = indices(~found.counterexample)
        counterexample = {
            "erased": case.signed(erased),
            "becomes": case.after_erasing(erased),
            "least": found.least,
        }
    return {
        "image": case.image,
        "predicted": case.predicted,
        "kind": explanation.kind,
        "concepts": case.signed(explanation.concepts),
        "fault": found.fault,
        "counterexample": counterexample,
        "precision": found.precision and asdict(found.precision),
        "nearest": case.describe(found.nearest),
    }
