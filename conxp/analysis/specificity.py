"""Where a behaviour's findings hold: on which of its images, and how often on the run's other images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from conxp.behaviors.coverage import Finding, coverage
from conxp.behaviors.frames import table
from conxp.engine import masks
from conxp.engine.oracle import MAX_TABLE
from conxp.engine.results import KINDS
from conxp.runs.erasure import has_closed_form, shared_oracles
from conxp.runs.run import ExplainedBehavior, Run

if TYPE_CHECKING:
    from pandas import DataFrame

    from conxp.oracles.heads import HeadOracles

SAMPLES = {"closed-form": 2000, "table": 300, "assumed": 300, "search": 40}
"""The most images to check by default, by what a check costs."""


class Elsewhere(NamedTuple):
    covered: int
    images: int
    """The images outside the behaviour that were checked."""


def effort(run: Run, behavior: ExplainedBehavior) -> str:
    if behavior.settings.assume_monotone:
        return "assumed"
    if has_closed_form(run.subject, behavior.settings):
        return "closed-form"
    return "table" if len(behavior.words) <= MAX_TABLE or behavior.vocabulary.traits else "search"


def holds(
    behavior: ExplainedBehavior, oracles: HeadOracles, signs: np.ndarray, findings: Sequence[Finding]
) -> np.ndarray:
    """bool[images, findings]: it is a minimal explanation of the image, with these signs."""
    members = masks.from_indices([finding.concepts for finding in findings], oracles.n)
    wanted = np.zeros(members.shape, np.int8)
    wanted[members] = [sign for finding in findings for sign in finding.signs]
    found = np.zeros((len(oracles), len(findings)), bool)
    for kind in KINDS:
        if (own := np.array([finding.kind == kind for finding in findings], bool)).any():
            codes = coverage(
                oracles, signs, members[own], wanted[own], kind, behavior.settings.assume_monotone
            )
            found[:, own] = codes > 0
    return found


def elsewhere(
    run: Run, behavior: ExplainedBehavior, findings: Sequence[Finding], most: int | None = None
) -> list[Elsewhere]:
    """On one seeded sample of the run's images."""
    shuffled = np.random.default_rng(run.settings.seed).permutation(
        np.flatnonzero(run.subject.images.held_out)
    )
    rows = shuffled[: (most := most or SAMPLES[effort(run, behavior)])]
    if np.isin(rows, behavior.rows).mean() > 0.5:  # a large behaviour would crowd the others out
        rows = shuffled[~np.isin(shuffled, behavior.rows)][:most]
    if not len(rows) or not findings:
        return [Elsewhere(0, 0)] * len(findings)
    oracles = shared_oracles(run.subject, behavior.vocabulary, rows, behavior.settings)
    found = holds(behavior, oracles, run.signs(behavior, rows), findings)[~np.isin(rows, behavior.rows)]
    return [Elsewhere(count, len(found)) for count in found.sum(0).tolist()]


def specificity_table(run: Run, behavior: ExplainedBehavior, sample: int | None) -> DataFrame:
    findings = behavior.axps + behavior.cxps
    rows = (
        (f.kind, str(f), f.guarantee, f.covered, f.images, f.coverage, count, of, count / (of or np.nan))
        for f, (count, of) in zip(findings, elsewhere(run, behavior, findings, sample), strict=True)
    )
    inside = "kind", "explanation", "guarantee", "covered", "images", "coverage"
    return table("specificity", (*inside, "covered_outside", "images_outside", "coverage_outside"), rows)
