"""Every analysis of one behaviour of a run, as tables."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pandas import DataFrame

from conxp.analysis import metrics
from conxp.analysis.halves import explain_halves, explain_mixture
from conxp.analysis.holdout import Holdout, hold_out
from conxp.analysis.judgements import Relevance, given_relevance, read_relevance
from conxp.analysis.language_model import LanguageModel
from conxp.analysis.pixel_edits import Editor, pixel_edits
from conxp.analysis.repairs import AIMS, Aim, Effect, Repair, find_repairs, is_mistake
from conxp.analysis.specificity import specificity_table
from conxp.behaviors import optimisation
from conxp.behaviors.cells import Behavior
from conxp.behaviors.coverage import Finding
from conxp.behaviors.frames import table
from conxp.data.textfiles import fold
from conxp.engine.threads import background
from conxp.errors import ConxpError, require_choice, require_count
from conxp.oracles.devices import light_work
from conxp.progress import note, printable
from conxp.runs.run import ExplainedBehavior, Rows, Run

Labels = str | os.PathLike[str] | Mapping[str, bool] | LanguageModel
SECONDS, RANKED = 1, 1000
"""When all the tables are made at once: CP-SAT's time for each problem, and the length of each ranking."""
SET_COLUMNS = ("concepts", "size", "covered", "images", "coverage", "guarantee", "optimal")


@dataclass(frozen=True)
class Example:
    """What a predicate is told about an image."""

    row: int
    path: str
    label: str | None
    predicted: str


def analyze(
    run: Run, behavior: Any = None, predicted: str | None = None, *, name: str | None = None
) -> Analysis:
    """behavior: one of the run's; a label, with `predicted` for a confusion; a mask or rows; or a predicate,
    which is given an `Example`. Images that the run has not explained as a behaviour are explained now.
    """
    run = run.owner(behavior) if isinstance(behavior, Behavior) else run.single()
    if behavior is None and predicted is None and len(run.behaviors) == 1:
        behavior = run.behaviors[0]
    if behavior is None and predicted is None:
        names = "; ".join(each.name for each in run.behaviors[:20])
        raise ConxpError(f"Choose a behaviour by its label and its prediction. The run has: {names}.")
    if behavior is None or isinstance(behavior, str):
        behavior = _cell(run, behavior, predicted)
    elif predicted is not None:
        raise ConxpError("`predicted` goes with a label. A behaviour, a mask or a predicate stands alone.")
    elif callable(behavior):
        behavior = np.array([bool(behavior(example)) for example in _examples(run)])
    if not isinstance(behavior, ExplainedBehavior):
        behavior = run.explain(run.behavior_of(behavior, name))
    same = behavior.settings == run.settings
    return Analysis(run if same else replace(run, settings=behavior.settings), behavior)


def _cell(run: Run, label: str | None, predicted: str | None) -> Behavior:
    with suppress(ConxpError):
        return run.behavior(label, predicted)
    cells = run.select_behaviors(label, predicted or label, confusions=len(run.subject.images))
    return run.behavior_of(np.concatenate([cell.rows for cell in cells]))


def _examples(run: Run) -> list[Example]:
    subject = run.subject
    labels = [*subject.classes, None]
    columns = subject.images.names, subject.labels.tolist(), subject.predictions.tolist()
    return [
        Example(row, path, labels[label], subject.classes[predicted])
        for row, (path, label, predicted) in enumerate(zip(*columns, strict=True))
    ]


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """docs/reference/analysis.md describes each table. `conxp.plot` draws any of them."""

    run: Run
    behavior: ExplainedBehavior

    @cached_property
    def holdout(self) -> Holdout:
        return hold_out(self.run, self.behavior)

    def tables(self, relevance: Labels | None = None, *, held_out: bool = False) -> dict[str, DataFrame]:
        """Every table that applies, by name. The mixture is of this behaviour and the run's next one.

        held_out: specificity and mixed coverage use the words of the halves and the repairs.
        """
        frames = []
        if relevance is not None:  # first, so that a bad file is refused at once
            labels = self._relevance(relevance)
            frames += [metrics.plausibility(self.behavior, *labels), metrics.validity(self.behavior, *labels)]
        frames += [self.histogram(), self.explanations_per_image(), self.time_per_image()]
        frames += [self.individual_coverage(RANKED), self.size_against_coverage(), self.cumulative_coverage()]
        behaviors = self.run.behaviors
        place = behaviors.index(self.behavior) + 1 if self.behavior in behaviors else 0
        others = [b for b in behaviors[place:] + behaviors[:place] if b is not self.behavior][:1]
        steps: dict[str, Callable[[], DataFrame]] = {
            "specificity": lambda: self.specificity(held_out=held_out),
            "most_changing": lambda: self.most_changing(time_limit=SECONDS),
            "smallest_sufficient": lambda: self.smallest_sufficient(time_limit=SECONDS),
            "generalizability": self.generalizability,
        }
        if others:
            steps["mixed_coverage"] = lambda: self.mixed_coverage(others, RANKED, held_out=held_out)
        if is_mistake(self.run, self.behavior):
            steps["repairs"] = self.repairs
        left_out: dict[str, list[str]] = {}
        with light_work(self.run.subject.head), background() as pool:
            steps["maximum_coverage"] = pool.submit(self.maximum_coverage, time_limit=2 * SECONDS).result
            for name, step in steps.items():
                try:
                    frames.append(step())
                except ConxpError as error:
                    left_out.setdefault(str(error), []).append(name)
        for reason, names in left_out.items():
            note(f"Left out: {', '.join(names)}. {reason}")
        return {frame.attrs["metric"]: frame for frame in frames}

    def histogram(self, top: int | None = None) -> DataFrame:
        return metrics.signed_histogram(self.behavior, top)

    def explanations_per_image(self) -> DataFrame:
        return self._by_image(metrics.explanations_per_image(self.behavior))

    def time_per_image(self) -> DataFrame:
        return self._by_image(metrics.time_per_image(self.behavior))

    def _by_image(self, frame: DataFrame) -> DataFrame:
        names = self.run.subject.images.names
        frame.insert(0, "image", [printable(names[row]) for row in self.behavior.rows.tolist()])
        return frame

    def individual_coverage(self, top: int | None = None) -> DataFrame:
        return metrics.individual_coverage(self.behavior, top)

    def size_against_coverage(self) -> DataFrame:
        return metrics.size_against_coverage(self.behavior)

    def cumulative_coverage(self) -> DataFrame:
        return metrics.cumulative_coverage(self.behavior)

    def maximum_coverage(self, k: int = 10, exact: bool = True, time_limit: float | None = 4) -> DataFrame:
        return metrics.maximum_coverage(self.behavior, k, exact=exact, time_limit=time_limit)

    def generalizability(self, k: int = 5, saturated: bool = True, **settings: Any) -> DataFrame:
        """Each half is explained and saturated on its own. `settings` override the run's."""
        require_count("k", k)
        halves = explain_halves(self.holdout, self.behavior, saturated, **settings)
        return metrics.generalizability(*halves, k)

    def mixed_coverage(
        self, others: Behavior | Sequence[Behavior | Rows], top: int | None = None, *, held_out: bool = False
    ) -> DataFrame:
        """On the union of this behaviour and `others`, explained in one vocabulary."""
        others = [others] if isinstance(others, Behavior) else others
        behaviors = [self.behavior, *map(self.run.behavior_of, others)]
        if held_out:
            mixture = explain_mixture(self.holdout.run, behaviors, self.holdout.vocabulary(self.behavior))
        else:
            mixture = explain_mixture(self.run, behaviors)
        return metrics.mixed_coverage(*mixture, top)

    def specificity(self, sample: int | None = None, *, held_out: bool = False) -> DataFrame:
        """The top explanations' coverage, beside how often they hold on up to `sample` other images."""
        if sample is not None:
            require_count("sample", sample)
        if not held_out:
            return specificity_table(self.run, self.behavior, sample)
        run = self.holdout.run
        behavior = run.explain(self.behavior, self.holdout.vocabulary(self.behavior))
        return specificity_table(run, behavior, sample)

    def smallest_sufficient(self, *shares: float, time_limit: float | None = 3) -> DataFrame:
        """For each share of the images (by default 0.8), with `time_limit` seconds of CP-SAT for each."""
        oracles, results = self.run.oracles(self.behavior), self.behavior.results
        found = {
            s: optimisation.smallest_sufficient(oracles, s, time_limit, results) for s in shares or [0.8]
        }
        return self._sets("smallest_sufficient", "share", found)

    def most_changing(self, *ks: int, time_limit: float | None = 3) -> DataFrame:
        """For each number of concepts (by default 1, 2 and 3), likewise."""
        oracles = self.run.oracles(self.behavior)
        found = {k: optimisation.most_changing(oracles, k, time_limit) for k in ks or [1, 2, 3]}
        return self._sets("most_changing", "k", found)

    def _sets(self, metric: str, key: str, found: Mapping[Any, optimisation.ConceptSet]) -> DataFrame:
        rows = []
        for asked, each in found.items():
            words = [self.behavior.words[concept] for concept in each.concepts]
            counts = len(words), each.count, each.images, each.count / each.images
            rows.append((asked, ", ".join(words), *counts, each.guarantee, each.optimal))
        return table(metric, (key, *SET_COLUMNS), rows)

    def repair(self, k: int = 3, aim: Aim = "fixes") -> Repair:
        """Up to `k` concepts whose erasure "fixes" the most mistakes, or does best on "balance"."""
        require_choice("aim", aim, AIMS)
        return find_repairs(self.holdout, self.behavior, k)[aim]

    def repairs(self, k: int = 3) -> DataFrame:
        """Both aims' repairs, as measured on the held-out images."""
        counts = *Effect.__annotations__, "cost", "net", "beyond_chance"
        rows = (
            (aim, ", ".join(repair.words), *(getattr(repair.held_out, name) for name in counts))
            for aim, repair in find_repairs(self.holdout, self.behavior, k).items()
        )
        return table("repairs", ("aim", "concepts", *counts), rows)

    def plausibility(self, relevance: Labels) -> DataFrame:
        """relevance: a file, a mapping from words to True or False, or a `LanguageModel`."""
        return metrics.plausibility(self.behavior, *self._relevance(relevance))

    def validity(self, relevance: Labels, top: int | None = None) -> DataFrame:
        """The same for each explanation."""
        return metrics.validity(self.behavior, *self._relevance(relevance), top)

    def _relevance(self, given: Labels) -> Relevance:
        if isinstance(given, LanguageModel):
            return given.relevance(self.behavior, self.behavior.words)
        if isinstance(given, str | os.PathLike):
            read, name = read_relevance(given, self.behavior, self.run.behaviors), given
        elif hasattr(given, "items"):
            read, name = given_relevance(given), "The mapping"
        else:
            raise ConxpError(f"Relevance comes from a file, a mapping or a LanguageModel, not {given!r}.")
        words = self.behavior.words
        if not any(fold(word) in read.labels for word in words):
            raise ConxpError(
                f"{name} labels none of the {len(words)} words of this behaviour, such as {words[0]!r}."
            )
        return read

    def pixel_edits(
        self,
        edits: str | os.PathLike[str] | Editor,
        cxp: Finding | None = None,
        *,
        most: int = 50,
        model: Any = None,
        preprocess: Any = None,
    ) -> DataFrame:
        """A row for each edited image and each concept of `cxp`, by default the top one.

        edits: a folder of edited copies, named like the originals; or a function of a picture and a prompt,
            which is called on up to `most` of the images that the CXp covers.
        model, preprocess: needed if the run was given them as objects.
        """
        require_count("most", most)
        cxp = cxp or next(iter(self.behavior.cxps), None)
        if cxp not in self.behavior.cxps or cxp is None:
            raise ConxpError(
                f"A pixel edit needs one of the {len(self.behavior.cxps)} CXps of {self.behavior.name!r}."
            )
        return pixel_edits(self.run, self.behavior, edits, cxp, most, model, preprocess)

    def __repr__(self) -> str:
        return f"<Analysis of {self.behavior.name}>"
