"""The monotone question about given sets of concepts."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from conxp.deciders.dispatch import decider_of
from conxp.engine.oracle import Oracle, Oracles, as_members, by_family, family_of
from conxp.engine.plan import Plan


def monotone(oracle: Any) -> Any:
    """An oracle for "does every erasure outside this mask keep the prediction?", or a sequence of them.

    It is exact with a closed form or up to 16 concepts. Otherwise a search answers: False is then certain,
    and True is only tested.
    """
    if isinstance(oracle, Oracles):
        return oracle if oracle.is_monotone else decider_of(oracle)
    if isinstance(oracle, Oracle):
        return Oracle(monotone(oracle.family), oracle.row)
    oracles = list(oracle) if isinstance(oracle, Iterable) else [oracle]
    questions = {id(family): monotone(family) for family, _, _ in by_family(oracles)}
    return [Oracle(questions[id(each.family)], each.row) for each in oracles]


def refute(oracle: Oracle, concepts: Iterable[int], *, effort: int = 1, seed: int = 0) -> np.ndarray | None:
    """A mask, bool[n], that keeps these concepts yet changes the prediction, or None.

    None is a proof with a closed form, or if at most 16 concepts are left to erase.
    """
    decider = decider_of(family_of(oracle), Plan(effort=effort, seed=seed))
    return decider.refute(np.array([oracle.row]), as_members(concepts, oracle.n)[None])[0]


def explainable(oracles: Oracles) -> np.ndarray:
    """bool[N]: some erasure changes the prediction."""
    return ~monotone(oracles).kept(np.arange(len(oracles)), np.zeros((len(oracles), oracles.n), bool))
