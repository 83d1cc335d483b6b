"""Explaining several sets of images in one vocabulary: a behaviour's halves, and a mixture of behaviours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from conxp.analysis.holdout import Holdout
from conxp.behaviors.cells import Behavior
from conxp.deciders import explain_all, saturate
from conxp.engine.results import Result
from conxp.errors import require_choice
from conxp.runs import erasure
from conxp.runs.run import Run


@dataclass(frozen=True, eq=False)
class Listed:
    """Some images' explanations, as the metrics read them."""

    rows: np.ndarray
    words: tuple[str, ...]
    results: Sequence[Result]
    signs: np.ndarray


def _listed(run: Run, rows: np.ndarray, vocabulary: np.ndarray, results: Sequence[Result]) -> Listed:
    concepts = run.pool.concepts.take(vocabulary)
    signs = erasure.signs(run.subject, concepts, rows)
    return Listed(rows, concepts.words, results, signs)


def _explain(run: Run, rows: np.ndarray, vocabulary: np.ndarray, saturated: bool) -> Sequence[Result]:
    """Saturation draws on these images' explanations alone."""
    settings = run.settings
    oracles = erasure.build_oracles(run.subject, run.pool.concepts.take(vocabulary), rows, settings)
    results = explain_all(oracles, **settings.enumeration)
    if saturated and settings.method != "xpsatenum" and not _interrupted(results):
        results = saturate(oracles, results, settings.time_limit, assume_monotone=settings.assume_monotone)
    if _interrupted(results):
        raise KeyboardInterrupt
    return results


def _interrupted(results: Sequence[Result]) -> bool:
    return any(result.stopped == "interrupt" for result in results)


def _with_settings(run: Run, changes: dict[str, Any]) -> Run:
    for name in changes:
        require_choice("setting", name, [field.name for field in fields(run.settings)])
    return replace(run, settings=replace(run.settings, **changes))


def explain_halves(
    holdout: Holdout, behavior: Behavior, saturated: bool = True, most: int | None = None, **changes: Any
) -> tuple[Listed, Listed]:
    """Each half on its own, in words that were chosen without the second. `most` caps a half's images."""
    run, random = _with_settings(holdout.run, changes), np.random.default_rng(holdout.run.settings.seed)
    halves = holdout.halves(behavior)
    vocabulary = run.select_vocabulary(halves[0])
    samples = (np.sort(random.permutation(half.rows)[:most]) for half in halves)
    first, second = (
        _listed(run, rows, vocabulary, _explain(run, rows, vocabulary, saturated)) for rows in samples
    )
    return first, second


def explain_mixture(
    run: Run, behaviors: Sequence[Behavior], vocabulary: np.ndarray | None = None
) -> tuple[Listed, list[tuple[str, np.ndarray]]]:
    """The union in one vocabulary, and each behaviour's name and mask, as `mixed_coverage` takes them."""
    rows, found = np.unique(np.concatenate([each.rows for each in behaviors])), dict[int, Result]()
    if vocabulary is None:
        vocabulary = run.select_vocabulary(rows)
    # Unless the method saturates, an image's results do not depend on its company, so the run's own serve.
    for own in run.behaviors * (run.settings.method != "xpsatenum"):
        if np.array_equal(own.vocabulary, vocabulary):
            found.update(zip(own.rows.tolist(), own.results, strict=True))
    if new := [row for row in rows.tolist() if row not in found]:
        found.update(zip(new, _explain(run, np.array(new), vocabulary, False), strict=True))
    mixed = _listed(run, rows, vocabulary, [found[row] for row in rows.tolist()])
    return mixed, [(behavior.name, np.isin(rows, behavior.rows)) for behavior in behaviors]
