"""What the report says about each behaviour, as plain data for the template."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from conxp.analysis.halves import explain_halves
from conxp.analysis.holdout import Holdout, hold_out
from conxp.analysis.metrics import top_overlap
from conxp.analysis.repairs import Repair, find_repairs, is_mistake
from conxp.analysis.specificity import Elsewhere, effort, elsewhere, holds
from conxp.behaviors.cells import FEW_IMAGES
from conxp.behaviors.coverage import Finding, after_erasing
from conxp.behaviors.optimisation import ConceptSet, most_changing, smallest_sufficient
from conxp.engine import masks
from conxp.engine.results import KINDS, Kind
from conxp.engine.threads import background
from conxp.errors import ConxpError
from conxp.oracles.devices import light_work
from conxp.report import graph
from conxp.runs.run import ExplainedBehavior, Run

DETAILED = 30
"""Behaviours with a section of their own. Any others get a line in a table."""
FINDINGS, PICTURED, PICTURES, WORDS = 5, 3, 5, 6
LOGITS = 4_000_000
"""The work of the search for the erasure that changes the most, which keeps the page quick to build."""
SUFFICIENT_SHARE = 0.8
HALF, HALF_LIMIT, TOP = 200, 20, 5
"""The check on two halves: images in each, explanations of each image, and how many to compare."""

Signed = list[tuple[str, int]]


@dataclass(frozen=True)
class Shown:
    finding: Finding
    elsewhere: Elsewhere | None
    pictures: list[int]


@dataclass(frozen=True)
class Word:
    word: str
    sign: int
    pictures: list[int]
    """The run's images with the most of it; for a concept that matters by its absence too."""
    quality: float | None


@dataclass(frozen=True)
class Single:
    """One image's shortest explanation of each kind, with its guarantee."""

    row: int
    outcome: str
    shortest: dict[Kind, tuple[Signed, str]]
    becomes: str | None = None
    """The class that erasing the CXp gives."""


@dataclass(frozen=True)
class Section:
    place: int
    behavior: ExplainedBehavior
    mistake: bool
    lead: Finding | None
    """The CXp that the opening sentence quotes."""
    detailed: bool = False
    pictures: list[int] = field(default_factory=list)
    shown: dict[Kind, list[Shown]] = field(default_factory=dict)
    words: list[Word] = field(default_factory=list)
    singles: list[Single] = field(default_factory=list)
    unexplained: list[int] = field(default_factory=list)
    nodes: list[graph.Node] = field(default_factory=list)
    edges: list[graph.Edge] = field(default_factory=list)
    sufficient: ConceptSet | None = None
    counted: bool = False
    """`sufficient` was checked on every image. Otherwise it counts those that list an AXp within it."""
    changing: ConceptSet | None = None
    repairs: list[Repair] = field(default_factory=list)
    overlap: dict[Kind, tuple[int, int]] = field(default_factory=dict)
    """The explanations in the top of both halves, and in that of either."""
    notes: list[str] = field(default_factory=list)

    @cached_property
    def outcomes(self) -> Counter[str]:
        return Counter(result.outcome for result in self.behavior.results)

    @property
    def out_of_time(self) -> int:
        return sum(result.stopped == "time" for result in self.behavior.results)

    def guarantees(self) -> Iterator[str]:
        yield from (finding.guarantee for finding in self.behavior.axps + self.behavior.cxps)
        yield from (guarantee for single in self.singles for _, guarantee in single.shortest.values())
        if self.sufficient:
            yield self.sufficient.guarantee

    def rows(self) -> Iterator[int]:
        """The images that it shows."""
        yield from self.pictures
        yield from (single.row for single in self.singles)
        yield from (row for kind in self.shown.values() for shown in kind for row in shown.pictures)
        yield from (row for word in self.words for row in word.pictures)
        yield from self.unexplained


def build_sections(run: Run) -> list[Section]:
    builder = _Builder(run)
    plain = [Section(i, b, is_mistake(run, b), _lead(b)) for i, b in enumerate(run.behaviors)]
    with light_work(run.subject.head), background() as pool:
        sections, overlaps = [], []
        for section in plain[:DETAILED]:
            sections.append(builder.detail(section))
            if len(section.behavior) >= FEW_IMAGES and effort(run, section.behavior) == "closed-form":
                overlaps.append((section.place, pool.submit(builder.overlap, section.behavior)))
        for place, overlap in overlaps:
            try:
                sections[place] = replace(sections[place], overlap=overlap.result())
            except ConxpError as error:
                sections[place] = _noting(sections[place], error)
    return sections + plain[DETAILED:]


def _noting(section: Section, error: ConxpError) -> Section:
    return replace(section, notes=list(dict.fromkeys([*section.notes, str(error)])))


def _lead(behavior: ExplainedBehavior) -> Finding | None:
    """The one that changes the most answers, where each further word must add a quarter.

    An absent concept counts as two words, since it often says only that the answer was close.
    """

    def worth(finding: Finding) -> float:
        return (finding.flipped or 0) / 1.25 ** (len(finding.signs) + finding.signs.count(-1))

    return max(behavior.cxps[:FINDINGS], key=worth, default=None)


class _Builder:
    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def holdout(self) -> Holdout:
        return hold_out(self.run)

    def detail(self, section: Section) -> Section:
        behavior = section.behavior
        shown = {
            kind: [
                Shown(finding, None, _listing(behavior, finding) if rank < PICTURED else [])
                for rank, finding in enumerate(behavior.findings(kind)[:FINDINGS])
            ]
            for kind in KINDS
        }
        unexplained = behavior.rows[[result.outcome != "explained" for result in behavior.results]]
        few = len(behavior) < FEW_IMAGES
        nodes, edges = ([], []) if few else graph.lay_out(graph.cooccurrence(behavior, graph.NODES))
        section = replace(
            section,
            detailed=True,
            pictures=_opening(behavior, section.lead),
            shown=shown,
            words=self._words(behavior, section.lead) if len(self.run.subject.images) >= FEW_IMAGES else [],
            singles=[_single(behavior, index) for index in range(len(behavior) * few)],
            unexplained=unexplained[: 2 * PICTURES * (not few)].tolist(),
            nodes=nodes,
            edges=edges,
        )
        # These need the head, and some need more images than there are. The page says what is missing.
        last = [self._new_answers] if few else [self._whole, *[self._repairs] * section.mistake]
        for step in (self._elsewhere, self._more_pictures, *last):
            try:
                section = step(section)
            except ConxpError as error:
                section = _noting(section, error)
        return section

    def _elsewhere(self, section: Section) -> Section:
        findings = [shown.finding for kind in KINDS for shown in section.shown[kind]]
        counts = iter(elsewhere(self.run, section.behavior, findings))
        shown = {kind: [replace(s, elsewhere=next(counts)) for s in section.shown[kind]] for kind in KINDS}
        return replace(section, shown=shown)

    def _more_pictures(self, section: Section) -> Section:
        """The paper's enumerator lists an explanation for only a few of the images that it covers."""
        if effort(self.run, section.behavior) != "assumed":
            return section
        behavior, shown = section.behavior, {kind: list(section.shown[kind]) for kind in KINDS}
        oracles = self.run.oracles(behavior)
        for own in shown.values():
            covered = holds(behavior, oracles, behavior.signs, [each.finding for each in own[:PICTURED]])
            for rank, column in enumerate(covered.T):
                own[rank] = replace(own[rank], pictures=behavior.rows[column][:PICTURES].tolist())
        return replace(section, shown=shown)

    def _whole(self, section: Section) -> Section:
        oracles, results = self.run.oracles(section.behavior), section.behavior.results
        standing = sum(result.outcome != "already-changed" for result in results)
        reachable = standing >= SUFFICIENT_SHARE * len(results)
        return replace(
            section,
            changing=most_changing(oracles, time_limit=0, logits=LOGITS),
            sufficient=smallest_sufficient(oracles, SUFFICIENT_SHARE, 0, results) if reachable else None,
            counted=oracles.linear is not None or oracles.is_sparse,
        )

    def _repairs(self, section: Section) -> Section:
        best = find_repairs(self.holdout, section.behavior)
        same = best["fixes"].words == best["balance"].words
        return replace(section, repairs=list(best.values())[same:])

    def overlap(self, behavior: ExplainedBehavior) -> dict[Kind, tuple[int, int]]:
        halves = explain_halves(
            self.holdout, behavior, most=HALF, limit=HALF_LIMIT, method="xpenum", engine="auto"
        )
        return {kind: (both, either) for kind, k, both, either in top_overlap(*halves, TOP) if k == TOP}

    def _new_answers(self, section: Section) -> Section:
        behavior, singles = section.behavior, list(section.singles)
        oracles = self.run.oracles(behavior)
        for index, result in enumerate(behavior.results):
            if "cxp" in singles[index].shortest:
                erased = masks.unpack(result.cxps.bits[:1], oracles.n)[0]
                (answer,) = after_erasing(oracles.take(np.array([index])), erased)
                singles[index] = replace(singles[index], becomes=self.run.subject.classes[answer])
        return replace(section, singles=singles)

    def _words(self, behavior: ExplainedBehavior, lead: Finding | None) -> list[Word]:
        ranked = [
            f for rank in range(PICTURED) for kind in KINDS[::-1] for f in behavior.findings(kind)[rank:][:1]
        ]
        signs: dict[int, int] = {}
        for finding in [lead] * (lead is not None) + ranked:
            for concept, sign in zip(finding.concepts, finding.signs, strict=True) if finding else ():
                signs.setdefault(concept, sign)
        chosen, subject = behavior.vocabulary.take(list(signs)[:WORDS]), self.run.subject
        strongest = np.argsort(-chosen.among(subject).astype(np.float32) @ subject.features.T, kind="stable")
        qualities = [None] * len(chosen) if chosen.quality is None else chosen.quality.tolist()
        return list(map(Word, chosen.words, signs.values(), strongest[:, :PICTURES].tolist(), qualities))


def _opening(behavior: ExplainedBehavior, lead: Finding | None) -> list[int]:
    """Images that the quoted explanations cover, and then any of the behaviour."""
    covered = [
        row for finding in (lead, *behavior.axps[:1]) if finding for row in _listing(behavior, finding)
    ]
    return list(dict.fromkeys(covered + behavior.rows[:PICTURES].tolist()))[:PICTURES]


def _listing(behavior: ExplainedBehavior, finding: Finding) -> list[int]:
    """The first images whose results list it, with its signs. They are not picked for their looks."""
    bits = masks.pack(masks.from_indices([finding.concepts], len(behavior.words)))
    rows: list[int] = []
    for index in np.flatnonzero((behavior.signs[:, list(finding.concepts)] == finding.signs).all(1)).tolist():
        if (behavior.results[index].of(finding.kind).bits == bits).all(1).any():
            rows.append(int(behavior.rows[index]))
        if len(rows) == PICTURES:
            break
    return rows


def _single(behavior: ExplainedBehavior, index: int) -> Single:
    result, signs = behavior.results[index], behavior.signs[index].tolist()
    firsts = [result.of(kind)[0] for kind in KINDS[::-1] if result.of(kind) and result.outcome == "explained"]
    shortest = {
        e.kind: ([(behavior.words[j], signs[j]) for j in e.concepts], str(e.guarantee)) for e in firsts
    }
    return Single(int(behavior.rows[index]), result.outcome, shortest)
