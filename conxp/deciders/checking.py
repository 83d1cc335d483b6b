"""Ask about given sets of concepts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from conxp.deciders.dispatch import (
    closed_form_of,
    decider_of,
    general_engine,
)
from conxp.engine import masks
from conxp.engine.general import Searched
from conxp.engine.lockstep import Meter
from conxp.engine.oracle import Oracle, Oracles, as_masks, as_members, by_family
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import KINDS, Kind
from conxp.engine.table import Table
from conxp.errors import require_choice


def monotone(oracle: Any) -> Any:
    """An oracle for "does every erasure outside this mask keep the prediction?", or a sequence of them.

    It is exact with a closed form or up to 16 concepts. Otherwise a search answers: False is then certain,
    and True is only tested.
    """
    if isinstance(oracle, Oracles):
        decider = decider_of(oracle, Plan())
        return decider if decider.is_monotone else Searched(general_engine(decider, Plan(), Clock()))
    if isinstance(oracle, Oracle):
        return Oracle(monotone(oracle.family), oracle.row)
    oracles = list(oracle) if isinstance(oracle, Iterable) else [oracle]
    questions = {id(family): monotone(family) for family, _, _ in by_family(oracles)}
    return [Oracle(questions[id(each.family)], each.row) for each in oracles]


def refute(oracle: Oracle, concepts: Iterable[int], *, effort: int = 1, seed: int = 0) -> np.ndarray | None:
    """A mask, bool[n], that keeps these concepts yet changes the prediction, or None.

    None is a proof with a closed form, or if at most 16 concepts are left to erase.
    """
    ((family, rows, _),) = by_family([oracle])
    kept = as_members(concepts, family.n)
    if (closed_form := closed_form_of(family)) is not None:
        return closed_form.counterexample(oracle.row, kept)
    source = family.source if isinstance(family, Table | Searched) else family
    (flip,) = general_engine(source, Plan(effort=effort, seed=seed), Clock()).flips_within(rows, ~kept[None])
    return None if flip is None else ~masks.to_mask(flip, family.n)


def explainable(oracles: Oracles) -> np.ndarray:
    """bool[N]: some erasure changes the prediction."""
    return ~monotone(oracles).kept(np.arange(len(oracles)), np.zeros((len(oracles), oracles.n), bool))


def needs_search(oracles: Oracles, assume_monotone: bool) -> bool:
    """Each check takes thousands of calls: there is no closed form, no table and no assumption."""
    return not (assume_monotone or decider_of(oracles, Plan()).is_monotone)


def is_explanation(
    oracles: Oracles,
    members: Any,
    kind: Kind,
    assume_monotone: bool = False,
    *,
    where: np.ndarray | None = None,
    clock: Clock | None = None,
) -> np.ndarray:
    """uint8[N, M]: the guarantee's code where a row of bool[M, n] is a minimal explanation, and else 0.

    Pairs outside `where`, bool[N, M], get 0. `clock` stops tables and searches, by raising.
    """
    require_choice("kind", kind, KINDS)
    members, rows = as_masks(members, oracles.n), np.arange(len(oracles))
    where = np.ones((len(rows), len(members)), bool) if where is None else where
    clock = Clock() if clock is None or assume_monotone else clock
    plan = Plan(assume_monotone=assume_monotone)
    decider = decider_of(oracles, plan)
    if not assume_monotone and (closed_form := closed_form_of(decider)) is not None:
        return closed_form.judge(rows, kind, members) * where
    if isinstance(decider, Table):
        decider.fill(rows[where.any(1)], Meter(decider.source, clock))
    return general_engine(decider, plan, clock).judge(rows, kind, members, where)
