"""Explaining several sets of images in one vocabulary: a behaviour's halves, and a mixture of behaviours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conxp.analysis.holdout import Holdout
from conxp.behaviors.cells import Behavior
from conxp.concepts.words import Concepts
from conxp.deciders import explain_all, saturate
from conxp.engine.results import Result
from conxp.runs import erasure
from conxp.runs.run import Run


@dataclass(frozen=True, eq=False)
class Listed:
    """Some images' explanations, as the metrics read them."""

    rows: np.ndarray
    words: tuple[str, ...]
    results: Sequence[Result]
    signs: np.ndarray


def uninterrupted(results: Sequence[Result]) -> Sequence[Result]:
    """Ctrl-C keeps what an enumeration had found, but a metric of that would mislead."""
    if any(result.stopped == "interrupt" for result in results):
        raise KeyboardInterrupt
    return results


def _explain(run: Run, rows: np.ndarray, vocabulary: Concepts, saturated: bool) -> Listed:
    """Saturation draws on these images' explanations alone."""
    settings = run.settings
    oracles = erasure.build_oracles(run.subject, vocabulary, rows, settings)
    results = uninterrupted(explain_all(oracles, **settings.enumeration))
    if saturated and settings.method != "xpsatenum":
        results = saturate(oracles, results, settings.time_limit, assume_monotone=settings.assume_monotone)
    signs = erasure.signs(run.subject, vocabulary, rows, settings)
    return Listed(rows, vocabulary.words, uninterrupted(results), signs)


def explain_halves(
    holdout: Holdout, behavior: Behavior, saturated: bool = True, **changes: Any
) -> tuple[Listed, Listed]:
    """Each half on its own, in words that were chosen without the second."""
    run = replace(holdout.run, settings=holdout.run.settings.changed(**changes))
    seen, held = holdout.halves(behavior)
    vocabulary = run.select_vocabulary(seen)
    return _explain(run, seen.rows, vocabulary, saturated), _explain(run, held.rows, vocabulary, saturated)


def explain_mixture(
    run: Run, behaviors: Sequence[Behavior], vocabulary: Concepts | None = None
) -> tuple[Listed, list[tuple[str, np.ndarray]]]:
    """The union in one vocabulary, and each behaviour's name and mask, as `mixed_coverage` takes them."""
    rows, found = np.unique(np.concatenate([each.rows for each in behaviors])), dict[int, Result]()
    if vocabulary is None:
        vocabulary = run.select_vocabulary(rows)
    # Unless the method saturates, an image's results do not depend on its company, so the run's own serve.
    for own in run.behaviors * (run.settings.method != "xpsatenum"):
        if (own.vocabulary, own.settings) == (vocabulary, run.settings):
            found.update(zip(own.rows.tolist(), own.results, strict=True))
    if new := [row for row in rows.tolist() if row not in found]:
        found.update(zip(new, _explain(run, np.array(new), vocabulary, False).results, strict=True))
    signs = erasure.signs(run.subject, vocabulary, rows, run.settings)
    mixed = Listed(rows, vocabulary.words, [found[row] for row in rows.tolist()], signs)
    return mixed, [(behavior.name, np.isin(rows, behavior.rows)) for behavior in behaviors]
