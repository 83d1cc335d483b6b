"""Where a behaviour's findings hold: on which of its images, and how often on the run's other images."""

from collections.abc import Sequence

import numpy as np
from pandas import DataFrame

from conxp.behaviors.coverage import Finding, agreeing, signed_sets
from conxp.behaviors.frames import table
from conxp.deciders import decider_of
from conxp.engine.oracle import MAX_TABLE
from conxp.engine.plan import Plan
from conxp.engine.results import KINDS
from conxp.runs.erasure import has_closed_form
from conxp.runs.run import ExplainedBehavior, Run


def holds(run: Run, behavior: ExplainedBehavior, rows: np.ndarray, findings: Sequence[Finding]) -> np.ndarray:
    """bool[rows, findings]: it is a minimal explanation of the image, with these signs."""
    found = np.zeros((len(rows), len(findings)), bool)
    if not found.size:
        return found
    decider = decider_of(run.oracles(behavior, rows), Plan(assume_monotone=behavior.settings.assume_monotone))
    members, signs = signed_sets(findings, len(behavior.words))
    alike = agreeing(run.signs(behavior, rows), members, signs)
    for kind in KINDS:
        if (own := np.array([finding.kind == kind for finding in findings])).any():
            found[:, own] = decider.judge(np.arange(len(rows)), kind, members[own], alike[:, own]) > 0
    return found


def _affordable(run: Run, behavior: ExplainedBehavior) -> int:
    """The images to check by default, by what a check costs."""
    assumed = behavior.settings.assume_monotone
    if has_closed_form(run.subject, behavior.settings) and not assumed:
        return 2000
    return 300 if assumed or len(behavior.words) <= MAX_TABLE or behavior.vocabulary.traits else 40


def specificity_table(run: Run, behavior: ExplainedBehavior, sample: int | None) -> DataFrame:
    """On one seeded sample of the run's images."""
    findings, most = behavior.axps + behavior.cxps, sample or _affordable(run, behavior)
    held_out = np.flatnonzero(run.subject.images.held_out)
    shuffled = np.random.default_rng(run.settings.seed).permutation(held_out)
    inside = np.isin(shuffled, behavior.rows)
    # A large behaviour would crowd the others out.
    rows = shuffled[~inside][: most if inside[:most].mean() > 0.5 else (~inside[:most]).sum()]
    counts, of = holds(run, behavior, rows, findings).sum(0).tolist(), len(rows)
    lines = (
        (f.kind, str(f), f.guarantee, f.covered, f.images, f.coverage, count, of, count / (of or np.nan))
        for f, count in zip(findings, counts, strict=True)
    )
    columns = "kind", "explanation", "guarantee", "covered", "images", "coverage"
    return table("specificity", (*columns, "covered_outside", "images_outside", "coverage_outside"), lines)
