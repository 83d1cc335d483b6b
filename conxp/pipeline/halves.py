"""Explaining several sets of images in one vocabulary: a behaviour's halves, and a mixture of behaviours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conxp.analysis.behaviors import Behavior
from conxp.engine.results import Result
from conxp.enumeration import explain_all, saturate
from conxp.pipeline import erasure
from conxp.pipeline.holdout import Holdout
from conxp.pipeline.run import Run


@dataclass(frozen=True, eq=False)
class Listed:
    """Some images' explanations, as the metrics read them."""

    rows: np.ndarray
    words: tuple[str, ...]
    results: Sequence[Result]
    signs: np.ndarray


def listed(run: Run, rows: np.ndarray, vocabulary: np.ndarray, saturated: bool, **changes: Any) -> Listed:
    """`changes` override the run's settings. Saturation draws on these images' explanations alone."""
    settings, concepts = replace(run.settings, **changes), run.pool.concepts.take(vocabulary)
    oracles = erasure.build_oracles(run.subject, concepts, rows, settings)
    results = explain_all(oracles, **settings.enumeration)
    if saturated and settings.method != "xpsatenum" and not _interrupted(results):
        results = saturate(oracles, results, settings.time_limit, assume_monotone=settings.assume_monotone)
    if _interrupted(results):
        raise KeyboardInterrupt
    signs = np.sign(erasure.strengths(run.subject, concepts, rows)).astype(np.int8)
    return Listed(rows, concepts.words, results, signs)


def _interrupted(results: Sequence[Result]) -> bool:
    return any(result.stopped == "interrupt" for result in results)


def explain_halves(
    holdout: Holdout, behavior: Behavior, saturated: bool = True, most: int | None = None, **changes: Any
) -> tuple[Listed, Listed]:
    """Each half on its own, in words that were chosen without the second. `most` caps a half's images."""
    run, random = holdout.run, np.random.default_rng(holdout.run.settings.seed)
    run = replace(run, settings=replace(run.settings, **changes))
    halves = holdout.halves(behavior)
    vocabulary = run.select_vocabulary(halves[0])
    first, second = (
        listed(run, np.sort(random.permutation(half.rows)[:most]), vocabulary, saturated) for half in halves
    )
    return first, second


def explain_mixture(
    run: Run, behaviors: Sequence[Behavior], **changes: Any
) -> tuple[Listed, list[tuple[str, np.ndarray]]]:
    """The union in one vocabulary, and each behaviour's name and mask, as `mixed_coverage` takes them."""
    run = replace(run, settings=replace(run.settings, **changes))
    rows = np.unique(np.concatenate([behavior.rows for behavior in behaviors]))
    mixed = listed(run, rows, run.select_vocabulary(rows), saturated=False)
    return mixed, [(behavior.name, np.isin(rows, behavior.rows)) for behavior in behaviors]
