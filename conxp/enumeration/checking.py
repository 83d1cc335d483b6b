"""Ask about given sets of concepts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from conxp.engine import masks
from conxp.engine.general import Searched
from conxp.engine.oracle import Oracle, Oracles, as_masks, by_family
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import KINDS, Kind
from conxp.engine.table import Table
from conxp.enumeration.dispatch import (
    closed_form_of,
    decider_of,
    general_engine,
)
from conxp.errors import ConxpError, require_choice


def monotone(oracle: Any) -> Any:
    """An oracle for "does every erasure outside this mask keep the prediction?", or a family of them.

    It is exact with a closed form or up to 16 concepts. Otherwise a search answers: False is then certain,
    and True is only tested.
    """
    if isinstance(oracle, Oracles):
        decider = decider_of(oracle, Plan())
        return decider if decider.is_monotone else Searched(general_engine(decider, Plan(), Clock()))
    ((family, _, _),) = by_family([oracle])
    return Oracle(monotone(family), oracle.row)


def refute(oracle: Oracle, concepts: Iterable[int], *, effort: int = 1, seed: int = 0) -> np.ndarray | None:
    """A mask, bool[n], that keeps these concepts yet changes the prediction, or None.

    None is a proof with a closed form, or if at most 16 concepts are left to erase.
    """
    ((family, rows, _),) = by_family([oracle])
    members = [int(concept) for concept in getattr(concepts, "concepts", concepts)]
    if not all(0 <= concept < family.n for concept in members):
        raise ConxpError(f"Concepts are numbered from 0 to {family.n - 1}, but these were given: {members}.")
    (kept,) = masks.from_indices([members], family.n)
    if (closed_form := closed_form_of(family)) is not None:
        return closed_form.counterexample(oracle.row, kept)
    source = family.source if isinstance(family, Table | Searched) else family
    (flip,) = general_engine(source, Plan(effort=effort, seed=seed), Clock()).flips_within(rows, ~kept[None])
    return None if flip is None else ~masks.to_mask(flip, family.n)


def explainable(oracles: Oracles) -> np.ndarray:
    """bool[N]: some erasure changes the prediction."""
    return ~monotone(oracles).kept(np.arange(len(oracles)), np.zeros((len(oracles), oracles.n), bool))


def is_explanation(oracles: Oracles, members: Any, kind: Kind, assume_monotone: bool = False) -> np.ndarray:
    """uint8[N, M]: the guarantee's code where a row of bool[M, n] is a minimal explanation, and else 0."""
    require_choice("kind", kind, KINDS)
    members, rows = as_masks(members, oracles.n), np.arange(len(oracles))
    plan = Plan(assume_monotone=assume_monotone)
    decider = decider_of(oracles, plan)
    if not assume_monotone and (closed_form := closed_form_of(decider)) is not None:
        return closed_form.judge(rows, kind, members)
    if isinstance(decider, Table):
        decider.fill(rows)
    return general_engine(decider, plan, Clock()).judge(rows, kind, members)
