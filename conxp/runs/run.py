"""A run: everything that was explained, with all it takes to ask further questions without the model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from conxp import cluster
from conxp.behaviors.cells import Behavior, behavior_of, select_behaviors
from conxp.behaviors.coverage import Finding, top_findings
from conxp.behaviors.histograms import Histogram, histogram
from conxp.concepts.words import Concepts
from conxp.data.classes import find_class, find_classes
from conxp.deciders import explain_all
from conxp.engine.plan import Clock
from conxp.engine.results import KINDS, Kind, Result
from conxp.errors import ConxpError, require_choice
from conxp.models.subject import Subject
from conxp.progress import note
from conxp.runs import erasure
from conxp.runs.cause import Advice, Cause
from conxp.runs.selection import Pool, choose_vocabulary, found_vocabulary, order_pool
from conxp.runs.settings import Settings
from conxp.wording import KIND_NAMES

if TYPE_CHECKING:
    from conxp.oracles.heads import HeadOracles

Rows = np.ndarray | Sequence[int]
LEAST_RANKING_SECONDS = 2
"""For each kind, after Ctrl-C or under a shorter time limit, so that there is something to show."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExplainedBehavior(Behavior):
    settings: Settings
    vocabulary: Concepts
    """Explanations number their concepts by place in it."""
    results: Sequence[Result]
    """One for each of `rows`."""
    signs: np.ndarray
    """int8[len(rows), n]: the sign of each concept's strength."""
    axps: tuple[Finding, ...]
    cxps: tuple[Finding, ...]
    """The top ones by coverage."""
    survivors: int
    """The images that keep their answer when every concept is erased."""

    @property
    def words(self) -> tuple[str, ...]:
        return self.vocabulary.words

    def findings(self, kind: Kind) -> tuple[Finding, ...]:
        return self.axps if kind == "axp" else self.cxps

    def histogram(self, kind: Kind) -> Histogram:
        return histogram(self.results, self.signs, kind)

    @property
    def explained(self) -> int:
        """The images that have a non-empty explanation."""
        return sum(result.outcome == "explained" for result in self.results)

    def median_shortest(self, kind: Kind) -> float | None:
        """The length of each explained image's shortest explanation, at the median."""
        firsts = [r.of(kind).bits[0] for r in self.results if r.outcome == "explained" and r.of(kind)]
        return float(np.median(np.bitwise_count(np.array(firsts)).sum(1))) if firsts else None

    def _repr_html_(self) -> str:
        from conxp.runs.tables import notebook_table

        return notebook_table(self)

    def __repr__(self) -> str:
        return (
            f"<{self.name}: {self.explained:,} of {len(self):,} images explained in {len(self.words)} words>"
        )


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during enumeration. `run` holds what had been found."""

    def __init__(self, run: Run) -> None:
        self.run = run


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    subject: Subject
    pool: Pool
    order: np.ndarray
    """The pool's best words, best first. Ortho, SpLiCE and LEACE cut their vocabularies from it."""
    settings: Settings
    behaviors: tuple[ExplainedBehavior, ...] = ()
    found: Concepts | None = None
    """The concepts that are present or absent, where the run has looked for them."""
    causes: tuple[Cause, ...] = ()
    """Best first. Those behind mistakes come before those behind right answers."""
    advice: Advice = field(default_factory=Advice)

    @property
    def parts(self) -> tuple[Run, ...]:
        """The runs that each choose one class: itself, or for a multi-label model, those of its outputs."""
        return (self,)

    def owner(self, behavior: Behavior) -> Run:
        """The part that has this behaviour."""
        return self

    def single(self) -> Run:
        """Itself. A multi-label run refuses, and says how to choose an output."""
        return self

    def behavior(self, label: str | None = None, predicted: str | None = None) -> ExplainedBehavior:
        """The one with this label and prediction. A label alone means its correctly classified images."""
        subject = self.subject
        wanted = [
            n and subject.classes[find_class(n, subject.spellings)] for n in (label, predicted or label)
        ]
        for behavior in self.behaviors:
            if [behavior.label, behavior.predicted] == wanted:
                return behavior
        raise ConxpError(f"The run has no such behaviour, only: {'; '.join(b.name for b in self.behaviors)}.")

    def concepts(self, behavior: ExplainedBehavior) -> Concepts:
        """Its vocabulary, with the vectors in CLIP's space."""
        return behavior.vocabulary

    def oracles(self, behavior: ExplainedBehavior, rows: Rows | None = None) -> HeadOracles:
        """Under the behaviour's vocabulary and eraser, for its own images or for any rows of the run."""
        rows = behavior.rows if rows is None else np.asarray(rows)
        return erasure.build_oracles(self.subject, behavior.vocabulary, rows, behavior.settings)

    def strengths(self, behavior: ExplainedBehavior, rows: Rows | None = None) -> np.ndarray:
        """float64[len(rows), n], likewise."""
        rows = behavior.rows if rows is None else np.asarray(rows)
        return erasure.strengths(self.subject, behavior.vocabulary, rows, behavior.settings)

    def signs(self, behavior: ExplainedBehavior, rows: Rows | None = None) -> np.ndarray:
        return np.sign(self.strengths(behavior, rows)).astype(np.int8)

    def behavior_of(self, rows: Rows | Behavior, name: str | None = None) -> Behavior:
        """Any images of the run as a behaviour, from their rows or from a mask."""
        if isinstance(rows, Behavior):
            return rows
        return behavior_of(rows, self.subject.labels, self.subject.predictions, self.subject.classes, name)

    def select_behaviors(
        self, label: str | None = None, predicted: str | None = None, **filters: Any
    ) -> list[Behavior]:
        """Cells of the confusion matrix, by the classes' names. They are not explained yet."""
        subject = self.subject
        wanted = find_classes(subject.spellings, label, predicted)
        images = subject.labels, subject.predictions, subject.classes, subject.images.held_out
        return select_behaviors(*images, label=wanted[0], predicted=wanted[1], **filters)

    def select_vocabulary(self, behavior: Rows | Behavior) -> Concepts:
        subject, pool, settings = self.subject, self.pool, self.settings
        if settings.eraser_kind.takes_traits:
            return found_vocabulary(subject, pool, settings) if self.found is None else self.found
        order = self.order if len(self.order) else order_pool(subject, pool, settings)
        return choose_vocabulary(subject, pool, order, self.behavior_of(behavior), settings)

    def where(self, concept: str, row: int) -> np.ndarray | None:
        """`Cause.where`, for any of the run's concepts."""
        traits = self.found.traits if self.found else ()
        require_choice("concept", concept, [trait.words[0] for trait in traits])
        none = np.zeros(0, np.int64)
        others = (Cause(trait, -1, "", none, none, none, subject=self.subject) for trait in traits)
        return next(cause for cause in (*self.causes, *others) if cause.words[0] == concept).where(row)

    def explain(
        self, behavior: Rows | Behavior, vocabulary: Concepts | None = None, **changes: Any
    ) -> ExplainedBehavior:
        """Explains any images of the run, leaving the run as it is.

        `changes` override its settings, or those of a behaviour that was explained before.
        """
        subject, behavior = self.subject, self.behavior_of(behavior)
        settings = getattr(behavior, "settings", self.settings).changed(**changes)
        concepts = (
            replace(self, settings=settings).select_vocabulary(behavior) if vocabulary is None else vocabulary
        )
        oracles = erasure.build_oracles(subject, concepts, behavior.rows, settings)
        results = explain_all(oracles, **settings.enumeration, client=cluster.current())
        signs = erasure.signs(subject, concepts, behavior.rows, settings)
        interrupted, findings = any(result.stopped == "interrupt" for result in results), {}
        for kind in KINDS:
            seconds = 0 if interrupted else settings.time_limit
            clock = Clock(None if seconds is None else max(seconds, LEAST_RANKING_SECONDS))
            findings[kind] = top_findings(
                oracles,
                results,
                signs,
                kind,
                words=concepts.words,
                classes=subject.classes,
                labels=subject.labels[behavior.rows],
                top=settings.top,
                assume_monotone=settings.assume_monotone,
                clock=clock,
            )
            interrupted |= clock.stopped == "interrupt"
            if clock.stopped:
                note(f"{behavior.name}: ranking stopped early, so other {KIND_NAMES[kind]}s may cover more.")
        nothing_kept = np.zeros((1, len(concepts)), bool)
        explained = ExplainedBehavior(
            behavior.name,
            behavior.rows,
            behavior.label,
            behavior.predicted,
            settings=settings,
            vocabulary=concepts,
            results=results,
            signs=signs,
            axps=findings["axp"],
            cxps=findings["cxp"],
            survivors=int(oracles.kept_grid(np.arange(len(behavior)), nothing_kept).sum()),
        )
        if interrupted:
            raise Interrupted(replace(self, behaviors=(explained,)))
        return explained

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        from conxp.runs.storage.saving import save_run

        save_run(self, folder, overwrite)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        from conxp.runs.summary import summarize

        return summarize(self)

    def _repr_html_(self) -> str:
        from conxp.report.page import report_html

        return report_html(self, framed=True)

    def __repr__(self) -> str:
        return "\n".join(
            [f"Run of {self.subject!r}", *(f"  {part!r}" for part in self.causes + self.behaviors)]
        )
