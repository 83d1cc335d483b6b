"""An image's question in the formats that other solvers read."""

from collections.abc import Iterable
from typing import Any

from conxp.deciders import decider_of
from conxp.deciders.cheapest import Wanted
from conxp.encodings.inequalities import explanation_with
from conxp.engine.oracle import Oracle, as_members, concepts_of, family_of
from conxp.engine.results import KINDS, Kind
from conxp.errors import ConxpError, require_choice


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
    if (weak := decider_of(family_of(oracle)).inequalities(oracle.row, kind)) is None:
        raise ConxpError("WCNF needs a linear head and an affine eraser. For a ReLU head, use SMT-LIB.")
    wanted = Wanted.of(oracle.n, weights, include, exclude)
    return wcnf(explanation_with(weak, wanted.include, wanted.exclude), wanted.costs).to_dimacs() + "\n"
