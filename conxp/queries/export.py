"""An image's question in the formats that other solvers read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from conxp.deciders.dispatch import closed_form_of
from conxp.encodings.inequalities import explanation_with, weak_explanation
from conxp.engine.oracle import Oracle, as_members, concepts_of
from conxp.engine.results import KINDS, Kind
from conxp.errors import ConxpError, require_choice
from conxp.queries.arguments import as_constraints, as_costs, family_of


def to_smtlib(oracle: Oracle, kept: Iterable[int] = ()) -> str:
    """Unsatisfiable exactly when no erasure outside `kept` changes the prediction. `eraseJ` is concept J."""
    from conxp.encodings.network import network_of
    from conxp.encodings.smt import smtlib

    members = concepts_of(as_members(kept, family_of(oracle).n))
    return smtlib(network_of(oracle), members)


def to_wcnf(
    oracle: Oracle,
    kind: Kind = "axp",
    *,
    weights: Any = None,
    include: Iterable[int] = (),
    exclude: Iterable[int] = (),
) -> str:
    """DIMACS WCNF whose optimum is the answer of `smallest`. Variable J + 1 stands for concept J."""
    from conxp.encodings.wcnf import wcnf

    require_choice("kind", kind, KINDS)
    if (closed_form := closed_form_of(family_of(oracle))) is None:
        raise ConxpError("WCNF needs a linear head, with Ortho or SpLiCE. For a ReLU head, use SMT-LIB.")
    weak = weak_explanation(closed_form, oracle.row, kind)
    conditions = explanation_with(weak, *as_constraints(include, exclude, oracle.n))
    return wcnf(conditions, as_costs(weights, oracle.n)).to_dimacs() + "\n"
