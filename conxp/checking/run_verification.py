"""Verify a run: each image's explanations, and the counts behind each finding."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import numpy as np

from conxp import progress
from conxp.behaviors.coverage import Finding, after_erasing
from conxp.checking.diagnosis import Fault
from conxp.checking.referees import with_own_ties
from conxp.checking.verification import (
    NOT_MINIMAL,
    NOT_WEAK,
    TRUE,
    UNDECIDED,
    Z3_SAMPLE,
    Verification,
    verify_oracles,
)
from conxp.engine.plan import Clock
from conxp.engine.results import GUARANTEES, KINDS, PROVED, Guarantee, Kind
from conxp.errors import require_count
from conxp.oracles.heads import HeadOracles
from conxp.runs.run import ExplainedBehavior, Run
from conxp.wording import KIND_NAMES

MOST_NAMED = 10


@dataclass(frozen=True)
class Falsehood:
    image: str
    kind: Kind
    concepts: tuple[str, ...]
    guarantee: Guarantee
    fault: Fault


@dataclass(frozen=True)
class VerifiedBehavior:
    name: str
    method: str
    true: int
    false: int
    undecided: int
    unconfirmed: int
    """The undecided explanations and findings that the run calls proved."""
    by_z3: int
    """How many of the explanations Z3 decided from scratch."""
    findings: int
    undecided_findings: int
    findings_by_z3: int
    """The findings that Z3 proved on at least one image."""
    covers: int
    """The pairs of a finding and an image that it truly covers."""
    covers_by_z3: int
    examples: tuple[Falsehood, ...]
    """The first false ones."""
    false_findings: tuple[str, ...]


def verify_run(
    run: Run, time_limit: float | Literal["auto"] | None = None, *, z3: int | None = Z3_SAMPLE
) -> list[VerifiedBehavior]:
    """`z3` and `time_limit` are shared among the behaviours. The time that one leaves goes to the rest.

    "auto" is 60 seconds, or no limit where Z3 is to decide everything.
    """
    if time_limit == "auto":
        time_limit = None if z3 is None else 60
    Clock(time_limit)
    if z3 is not None:
        require_count("z3", z3, 0)
    verified, count = {}, len(run.behaviors)
    with progress.bar("Verifying images", sum(map(len, run.behaviors))) as advance:
        for turn, index in enumerate(np.argsort([len(b) for b in run.behaviors], kind="stable").tolist()):
            quota = None if z3 is None else (z3 + turn) // count
            seconds, started = time_limit and time_limit / (count - turn), time.monotonic()
            verified[index] = _verify(run.owner(run.behaviors[index]), run.behaviors[index], seconds, quota)
            if time_limit and seconds:
                time_limit -= min(seconds, time.monotonic() - started)
            advance(len(run.behaviors[index]))
    return [verified[index] for index in range(count)]


def _verify(
    run: Run, behavior: ExplainedBehavior, time_limit: float | None, z3: int | None
) -> VerifiedBehavior:
    oracles = with_own_ties(run.oracles(behavior))
    signs, words = run.signs(behavior), run.concepts(behavior).words
    shared, alike, n = {}, {}, len(words)
    for kind in KINDS:
        findings = behavior.findings(kind)
        shared[kind] = np.array([np.isin(range(n), f.concepts) for f in findings], bool).reshape(
            len(findings), n
        )
        alike[kind] = np.zeros((len(signs), len(findings)), bool)
        for column, finding, members in zip(alike[kind].T, findings, shared[kind], strict=True):
            if members.sum() == len(finding.signs):
                column[:] = (signs[:, members] == finding.signs).all(1)
    checked = verify_oracles(oracles, behavior.results, time_limit, z3=z3, shared=shared, claimed=alike)
    problems, undecided, covers = [], [], 0
    for kind in KINDS:
        for index, finding in enumerate(behavior.findings(kind)):
            members, verdicts = shared[kind][index], checked.shared[kind][alike[kind][:, index], index]
            sure, unsure = int((verdicts == TRUE).sum()), int((verdicts == UNDECIDED).sum())
            covers += sure
            if problem := (
                _misnamed(finding, members, words)
                or _miscounted(finding, sure, sure + unsure, len(signs))
                or (kind == "cxp" and _wrong_effect(finding, members, oracles, run, behavior))
            ):
                problems.append(f"The {KIND_NAMES[kind]} {', '.join(finding.words)} {problem}.")
            elif sure < finding.covered:
                undecided.append(finding.guarantee)
    survivors = int(oracles.kept_grid(np.arange(len(oracles)), np.zeros((1, n), bool)).sum())
    if survivors != behavior.survivors:
        problems.append(f"{survivors} images survive erasing every word, not {behavior.survivors}.")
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
        unconfirmed + undecided.count("proved"),
        checked.by_z3,
        len(behavior.axps) + len(behavior.cxps),
        len(undecided),
        sum(int(done.any(0).sum()) for done in checked.shared_by_z3.values()),
        covers,
        sum(int((checked.shared_by_z3[kind] & (checked.shared[kind] == TRUE)).sum()) for kind in KINDS),
        tuple(islice(_falsehoods(run, behavior, checked), MOST_NAMED)),
        tuple(problems),
    )


def _misnamed(finding: Finding, members: np.ndarray, words: tuple[str, ...]) -> str | None:
    concepts = np.flatnonzero(members).tolist()
    named = tuple(concepts), tuple(words[j] for j in concepts), len(concepts)
    same = (finding.concepts, finding.words, len(finding.signs)) == named
    return None if same else "does not match its concepts' numbers"


def _miscounted(finding: Finding, sure: int, possible: int, images: int) -> str | None:
    if sure <= finding.covered <= possible and finding.images == images:
        return None
    really = sure if sure == possible else f"{sure} to {possible}"
    return f"covers {really} of {images} images, not {finding.covered} of {finding.images}"


def _wrong_effect(
    finding: Finding, members: np.ndarray, oracles: HeadOracles, run: Run, behavior: ExplainedBehavior
) -> str | None:
    after, labels = after_erasing(oracles, members), run.subject.labels[behavior.rows]
    flipped = after != oracles.predictions
    named = np.array([name == finding.becomes for name in run.subject.classes])[after]
    counts = {
        "flips": (flipped, finding.flipped),
        "fixes": (flipped & (after == labels), finding.corrected or 0),
        f"makes {finding.becomes} of": (flipped & named, finding.became),
    }
    for verb, (images, claimed) in counts.items():
        if images.sum() != claimed:
            return f"{verb} {images.sum()} images, not {claimed}"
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
