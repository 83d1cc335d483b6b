"""What the page reads off the formal explanations. Nothing here searches."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from conxp.behaviors.coverage import Finding, after_erasing
from conxp.engine.results import KINDS, Explanation, Kind
from conxp.errors import ConxpError
from conxp.report.graph import cooccurrence
from conxp.runs.run import ExplainedBehavior, Run

PAIRS, PAIRED = 3, 10

Signed = list[tuple[str, int]]


def lead(behavior: ExplainedBehavior) -> Finding | None:
    """The CXp that changes the most answers, where each further word must add a quarter.

    An absent concept counts as two words, since it often says only that the answer was close.
    """

    def worth(finding: Finding) -> float:
        return (finding.flipped or 0) / 1.25 ** (len(finding.signs) + finding.signs.count(-1))

    return max(behavior.cxps[:5], key=worth, default=None)


def pairs(behavior: ExplainedBehavior) -> list[tuple[Signed, int]]:
    """The concepts that most often share a short explanation, and in how many images."""
    edges = cooccurrence(behavior, PAIRED).edges(data="images") if behavior.words else ()
    return [([a, b], count) for a, b, count in sorted(edges, key=lambda e: -e[2])[:PAIRS] if count > 1]


@dataclass(frozen=True)
class Single:
    """One image's shortest explanation of each kind."""

    row: int
    outcome: str
    shortest: dict[Kind, tuple[Signed, str]]
    """With their guarantees."""
    becomes: str | None
    """The class that erasing the CXp gives."""


def singles(run: Run) -> list[Single]:
    found = {}
    for behavior in run.behaviors:
        for row, result, signs in zip(behavior.rows.tolist(), behavior.results, behavior.signs, strict=True):
            kinds = [kind for kind in KINDS[::-1] if result.of(kind) and result.outcome == "explained"]
            shortest = {
                e.kind: ([(behavior.words[j], int(signs[j])) for j in e.concepts], str(e.guarantee))
                for e in (result.of(kind)[0] for kind in kinds)
            }
            becomes = _becomes(run, behavior, row, result.cxps[0]) if "cxp" in kinds else None
            found[row] = Single(row, result.outcome, shortest, becomes)
    return list(found.values())


def _becomes(run: Run, behavior: ExplainedBehavior, row: int, cxp: Explanation) -> str | None:
    with suppress(ConxpError):  # a head or an eraser that is code is not saved
        erased = np.isin(range(len(behavior.words)), cxp.concepts)
        return run.subject.classes[after_erasing(run.oracles(behavior, [row]), erased)[0]]
    return None
