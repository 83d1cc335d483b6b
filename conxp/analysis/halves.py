"""Explaining several sets of images in one vocabulary: a behaviour's halves, and a mixture of behaviours."""

from __future__ import annotations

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


def _listed(run: Run, rows: np.ndarray, vocabulary: Concepts, results: Sequence[Result]) -> Listed:
    return Listed(rows, vocabulary.words, results, erasure.signs(run.subject, vocabulary, rows, run.settings))


def _explain(run: Run, rows: np.ndarray, vocabulary: Concepts, saturated: bool) -> Sequence[Result]:
    """Saturation draws on these images' explanations alone."""
    settings = run.settings
    oracles = erasure.build_oracles(run.subject, vocabulary, rows, settings)
    results = explain_all(oracles, **settings.enumeration)
    if saturated and settings.method != "xpsatenum" and not _interrupted(results):
        results = saturate(oracles, results, settings.time_limit, assume_monotone=settings.assume_monotone)
    if _interrupted(results):
        raise KeyboardInterrupt
    return results


def _interrupted(results: Sequence[Result]) -> bool:
    return any(result.stopped == "interrupt" for result in results)


def explain_halves(
    holdout: Holdout, behavior: Behavior, saturated: bool = True, **changes: Any
) -> tuple[Listed, Listed]:
    """Each half on its own, in words that were chosen without the second."""
    run = replace(holdout.run, settings=holdout.run.settings.changed(**changes))
    halves = holdout.halves(behavior)
    vocabulary = run.select_vocabulary(halves[0])
    first, second = (
        _listed(run, half.rows, vocabulary, _explain(run, half.rows, vocabulary, saturated))
        for half in halves
    )
    return first, second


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
        found.update(zip(new, _explain(run, np.array(new), vocabulary, False), strict=True))
    mixed = _listed(run, rows, vocabulary, [found[row] for row in rows.tolist()])
    return mixed, [(behavior.name, np.isin(rows, behavior.rows)) for behavior in behaviors]
