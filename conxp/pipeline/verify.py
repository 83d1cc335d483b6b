"""Verify a run: each image's explanations, and the counts behind each finding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from conxp.analysis.histograms import Finding
from conxp.engine.results import GUARANTEES, KINDS, PROVED, Guarantee, Kind
from conxp.errors import ConxpError
from conxp.pipeline.run import ExplainedBehavior, Run
from conxp.queries.verification import NOT_MINIMAL, NOT_WEAK, TRUE, UNDECIDED, Z3_SAMPLE, Verification, verify
from conxp.vision import progress

MOST_NAMED = 10


@dataclass(frozen=True)
class Falsehood:
    image: str
    kind: Kind
    concepts: tuple[str, ...]
    guarantee: Guarantee
    fault: Literal["insufficient", "no-flip", "not-minimal"]


@dataclass(frozen=True)
class VerifiedBehavior:
    name: str
    method: str
    true: int
    false: int
    undecided: int
    unconfirmed: int
    """The undecided ones that the run calls proved."""
    by_z3: int
    examples: tuple[Falsehood, ...]
    """The first false ones."""
    false_findings: tuple[str, ...]


def verify_run(
    run: Run, time_limit: float | None = None, *, z3: int | None = Z3_SAMPLE
) -> list[VerifiedBehavior]:
    """`z3` and `time_limit` are shared among the behaviours."""
    if z3 is not None and z3 < 0:
        raise ConxpError(f"z3 must be 0 or more, or None for all, not {z3}.")
    verified, count = [], len(run.behaviors)
    with progress.bar("Verifying images", sum(map(len, run.behaviors))) as advance:
        for index, behavior in enumerate(run.behaviors):
            quota = None if z3 is None else (z3 + count - 1 - index) // count
            verified.append(_verify(run, behavior, time_limit and time_limit / count, quota))
            advance(len(behavior))
    return verified


def _verify(
    run: Run, behavior: ExplainedBehavior, time_limit: float | None, z3: int | None
) -> VerifiedBehavior:
    oracles, signs, n = run.oracles(behavior), run.signs(behavior), len(behavior.words)
    shared = {
        kind: np.array([np.isin(range(n), f.concepts) for f in behavior.findings(kind)], bool).reshape(-1, n)
        for kind in KINDS
    }
    checked = verify(oracles, behavior.results, time_limit, z3=z3, shared=shared)
    words, problems = run.concepts(behavior).words, []
    for kind in KINDS:
        for finding, members, verdicts in zip(
            behavior.findings(kind), shared[kind], checked.shared[kind].T, strict=True
        ):
            flipped = (
                None
                if kind == "axp"
                else int((~oracles.kept_grid(np.arange(len(oracles)), ~members[None])).sum())
            )
            if problem := _problem(finding, members, words, signs, verdicts, flipped):
                problems.append(f"The {'AXp' if kind == 'axp' else 'CXp'} {finding} {problem}.")
    unconfirmed = sum(
        int(((verdicts == UNDECIDED) & (result.of(kind).codes == PROVED)).sum())
        for kind in KINDS
        for verdicts, result in zip(checked.verdicts[kind], behavior.results, strict=True)
    )
    return VerifiedBehavior(
        behavior.name,
        checked.method,
        checked.count(TRUE),
        checked.false,
        checked.undecided,
        unconfirmed,
        checked.by_z3,
        tuple(islice(_falsehoods(run, behavior, checked), MOST_NAMED)),
        tuple(problems),
    )


def _problem(
    finding: Finding,
    members: np.ndarray,
    words: tuple[str, ...],
    signs: np.ndarray,
    verdicts: np.ndarray,
    flipped: int | None,
) -> str | None:
    concepts = np.flatnonzero(members).tolist()
    named = tuple(concepts), tuple(words[j] for j in concepts), len(concepts)
    if (finding.concepts, finding.words, len(finding.signs)) != named:
        return "does not match its concepts' numbers"
    verdicts = verdicts[(signs[:, concepts] == finding.signs).all(1)]
    sure, possible = int((verdicts == TRUE).sum()), int(np.isin(verdicts, (TRUE, UNDECIDED)).sum())
    if not sure <= finding.covered <= possible or finding.images != len(signs):
        really = sure if sure == possible else f"{sure} to {possible}"
        return f"covers {really} of {len(signs)} images, not {finding.covered} of {finding.images}"
    if finding.flipped != flipped:
        return f"flips {flipped} images, not {finding.flipped}"
    return None


def _falsehoods(run: Run, behavior: ExplainedBehavior, checked: Verification) -> Iterator[Falsehood]:
    for place, (row, result) in enumerate(zip(behavior.rows, behavior.results, strict=True)):
        for kind in KINDS:
            verdicts, listed = checked.verdicts[kind][place], result.of(kind)
            for index in np.flatnonzero((verdicts == NOT_WEAK) | (verdicts == NOT_MINIMAL)).tolist():
                yield Falsehood(
                    run.subject.images.names[row],
                    kind,
                    tuple(behavior.words[j] for j in listed[index].concepts),
                    GUARANTEES[listed.codes[index]],
                    "not-minimal"
                    if verdicts[index] == NOT_MINIMAL
                    else "insufficient"
                    if kind == "axp"
                    else "no-flip",
                )
