"""Audit a run's behaviours, and put what is found in words."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, get_args

import numpy as np

from conxp import progress
from conxp.behaviors.coverage import Finding, signed_sets
from conxp.behaviors.histograms import Histogram
from conxp.checking.auditing import REFUTED, audit_oracles
from conxp.checking.diagnosis import diagnose
from conxp.checking.monotonicity import Conclusion, Violation
from conxp.checking.relaxation import EXPLANATIONS
from conxp.engine import masks
from conxp.engine.oracle import concepts_of
from conxp.engine.results import KINDS, Explanation
from conxp.errors import require_count
from conxp.queries.one_image import Case
from conxp.runs.run import ExplainedBehavior, Run

MOST_BLAMED = 5
DIAGNOSIS_SECONDS = 0.2


def audit_run(
    run: Run,
    erasers: Sequence[str] = (),
    time_limit: float | None = None,
    *,
    top: int | None = 1,
    seed: int = 0,
) -> list[dict[str, Any]]:
    """One entry, as JSON, for each eraser and behaviour.

    erasers: by default the run's own. For another, the images are explained again with the same words.
    time_limit: seconds for each search of a behaviour's audit.
    top: every refuted finding is diagnosed on one image, and then so many more refuted explanations of each
        kind in each behaviour. None is all of them, on every image.
    """
    if top is not None:
        require_count("top", top, 0)
    names: list[str | None] = [*dict.fromkeys([erasers] if isinstance(erasers, str) else erasers)] or [None]
    for other in filter(None, names):
        run.settings.changed(eraser=other)  # refuses a wrong name now
    entries = []
    with progress.bar("Auditing images", sum(map(len, run.behaviors)) * len(names)) as advance:
        for name in names:
            for behavior in run.behaviors:
                part = run.owner(behavior)
                if name not in (None, behavior.settings.eraser):
                    behavior = part.explain(behavior, behavior.vocabulary, eraser=name, engine="auto")
                entries.append(_entry(part, behavior, time_limit, top, seed))
                advance(len(behavior))
    return entries


def _entry(
    run: Run, behavior: ExplainedBehavior, time_limit: float | None, top: int | None, seed: int
) -> dict[str, Any]:
    oracles, words = run.oracles(behavior), behavior.words
    histograms = {kind: behavior.histogram(kind) for kind in KINDS}
    commonest = {kind: histograms[kind].members(EXPLANATIONS) for kind in KINDS}
    report = audit_oracles(oracles, behavior.results, time_limit, seed, top=commonest)

    def case(place: int) -> Case:
        return Case(run, int(behavior.rows[place]), words, behavior.signs[place], oracles[place])

    found = report.monotonicity
    violations = [(place, pair) for place, pair in enumerate(found.violations) if pair is not None]
    simplest = max(violations, key=lambda item: item[1].changed.sum(), default=None)
    return {
        "name": behavior.name,
        "label": behavior.label,
        "predicted": behavior.predicted,
        "eraser": behavior.settings.eraser,
        "vocabulary": list(words),
        "images": len(behavior),
        "o_a": report.rates["axp"] and asdict(report.rates["axp"]),
        "o_c": report.rates["cxp"] and asdict(report.rates["cxp"]),
        "monotonicity": {
            **{finding.replace(" ", "_"): found.count(finding) for finding in get_args(Conclusion)},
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
            | {"false_for": false_for, "listed_for": listed_for}
            for kind in KINDS
            for place, position, false_for, listed_for in _refuted(
                histograms[kind], behavior.findings(kind), report.verdicts[kind], top
            )
        ],
    }


def _violation(case: Case, pair: Violation) -> dict[str, Any]:
    erased = concepts_of(~pair.changed)
    return {
        "image": case.image,
        "predicted": case.predicted,
        "erased": case.signed(erased),
        "becomes": case.after_erasing(erased),
        "restored_by": case.signed([pair.concept])[0],
    }


def _refuted(
    listed: Histogram, findings: Sequence[Finding], verdicts: Sequence[np.ndarray], top: int | None
) -> list[list[int]]:
    """The findings first, as those are what people read; then the commonest; then these on other images.

    Each is an image's place, a position in its list, and for how many images the set is false and listed.
    """
    entries = np.flatnonzero(np.concatenate(verdicts) == REFUTED)
    if not len(entries):
        return []
    owners, ranks = listed.places[entries], np.full(len(listed), len(findings))
    members, signs = signed_sets(findings, listed.n)
    known = np.hstack([listed.bits, listed.positive, listed.negative])
    for rank, row in enumerate(np.hstack([masks.pack(sets) for sets in (members, signs > 0, signs < 0)])):
        ranks[(known == row).all(1)] = rank
    order = np.lexsort((entries, owners, ranks[owners]))
    again = np.diff(owners[order], prepend=-1) == 0
    shown = int((ranks[owners[order[~again]]] < len(findings)).sum())
    order = order[np.argsort(again, kind="stable")][: None if top is None else shown + top]
    entries, sets = entries[order], owners[order]
    starts = np.cumsum([0, *map(len, verdicts)])
    places = np.searchsorted(starts, entries, "right") - 1
    columns = places, entries - starts[places], np.bincount(owners)[sets], listed.counts[sets]
    return np.transpose(columns).tolist()


def _diagnosis(
    case: Case, explanation: Explanation, seconds: float, known: np.ndarray | None
) -> dict[str, Any]:
    found = diagnose(case.oracle, explanation.kind, explanation.concepts, seconds, known=known)
    counterexample = None
    if found.counterexample is not None:
        erased = concepts_of(~found.counterexample)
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
