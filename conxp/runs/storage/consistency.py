"""A manifest of format 1 has no checksum, so it is compared with the files that have one."""

import numpy as np

from conxp.behaviors.cells import behavior_of
from conxp.behaviors.coverage import Finding
from conxp.engine.masks import pack
from conxp.engine.results import GUARANTEES, KINDS
from conxp.runs.run import ExplainedBehavior, Run


def disagreement(run: Run, results: int, outputs: int | None) -> str | None:
    """The first part that does not fit, given how many results and outputs the files hold.

    Nothing is computed again, so rounding cannot shut a run out.
    """
    subject, words = run.subject, run.pool.concepts.words
    if outputs not in (None, len(subject.classes)) or len(subject.outputs) != len(subject.images.classes):
        return "the classes"
    if len(words) != len(run.pool.concepts.vectors):
        return "the pool"
    if sum(map(len, run.behaviors)) != results:
        return "the behaviours"
    for behavior in run.behaviors:
        cell = behavior_of(behavior.rows, subject.labels, subject.predictions, subject.classes)
        if not (
            behavior.label in (None, cell.label)
            and behavior.predicted in (None, cell.predicted)
            and all(f.kind == kind and _fits(f, behavior) for kind in KINDS for f in behavior.findings(kind))
        ):
            return repr(behavior.name)
    return None


def _fits(finding: Finding, behavior: ExplainedBehavior) -> bool:
    alike = np.flatnonzero((behavior.signs[:, list(finding.concepts)] == finding.signs).all(1))
    bits = pack(np.isin(np.arange(len(behavior.words)), finding.concepts)[None])
    listed = [behavior.results[row].of(finding.kind) for row in alike.tolist()]
    assumed = all(GUARANTEES[of.codes.max()] == "assumed" for of in listed if of)
    return (
        any((of.bits == bits).all(1).any() for of in listed)
        and finding.words == tuple(behavior.words[j] for j in finding.concepts)
        and finding.covered <= len(alike)
        and (finding.flipped or 0) <= finding.images == len(behavior)
        and not (assumed and finding.guarantee == "proved")
    )
