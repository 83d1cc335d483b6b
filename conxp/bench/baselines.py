"""The contenders that are not conxp: the paper's pseudocode, PySAT's Hitman and CPMpy's MARCO.

They share no code with the engine. Sets are boolean rows, so that a call costs them as little as it can.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from pysat.examples.hitman import Hitman
from pysat.solvers import Solver

from conxp.bench.dimacs import Formula
from conxp.deciders import decider_of
from conxp.deciders.enumerators import Budget, Found
from conxp.engine.oracle import Oracle, Oracles
from conxp.engine.results import KINDS, Kind

DEPTH = 2
MARCO_DIGITS = 26
"""With 40 binary digits, CP-SAT called some satisfiable subsets unsatisfiable."""


def _row(n: int, members: Iterable[int]) -> np.ndarray:
    row = np.zeros(n, bool)
    row[list(members)] = True
    return row


def _is_weak(oracle: Oracle, kind: Kind, members: np.ndarray) -> bool:
    """Theorem 3.1's single check."""
    return bool(oracle(members[None])[0] if kind == "axp" else not oracle(~members[None])[0])


def _shrunk(oracle: Oracle, kind: Kind, members: np.ndarray) -> list[int]:
    members = members.copy()
    for concept in np.flatnonzero(members).tolist():
        members[concept] = False
        members[concept] = not _is_weak(oracle, kind, members)
    return np.flatnonzero(members).tolist()


def shrunk_if_weak(oracle: Oracle, kind: Kind, members: Iterable[int]) -> tuple[int, ...] | None:
    weak = _row(oracle.n, members)
    return tuple(_shrunk(oracle, kind, weak)) if _is_weak(oracle, kind, weak) else None


def algorithm_1(oracle: Oracle, budget: Budget) -> Iterator[Found]:
    """NaiveEnum, once for each kind. A candidate is tried if all its subsets of one concept fewer failed."""
    for kind in ("cxp", "axp"):
        candidates: list[tuple[int, ...]] = [()]
        for size in range(DEPTH + 1):
            failed = []
            for candidate in candidates:
                if _is_weak(oracle, kind, _row(oracle.n, candidate)):
                    yield kind, candidate
                else:
                    failed.append(candidate)
            candidates = _extended(failed, oracle.n) if size < DEPTH else []


def _extended(failed: list[tuple[int, ...]], n: int) -> list[tuple[int, ...]]:
    known = set(failed)
    longer = ((*old, new) for old in failed for new in range(max(old, default=-1) + 1, n))
    return [new for new in longer if all(new[:i] + new[i + 1 :] in known for i in range(len(new) - 1))]


def algorithm_4(oracle: Oracle, budget: Budget) -> Iterator[Found]:
    """XpEnum. FindMHS is a SAT solver that prefers false, whose models are therefore minimal."""
    with Solver(name="mgh") as solver:
        solver.set_phases([-variable for variable in range(1, oracle.n + 1)])
        while solver.solve():
            seed = _row(oracle.n, (literal - 1 for literal in solver.get_model() or () if literal > 0))
            kind: Kind = "axp" if _is_weak(oracle, "axp", seed) else "cxp"
            members = _shrunk(oracle, kind, seed if kind == "axp" else ~seed)
            yield kind, members
            solver.add_clause([-concept - 1 if kind == "axp" else concept + 1 for concept in members])


def algorithm_2(oracles: Oracles, budget: Budget) -> Iterator[tuple[int, Found]]:
    """XpSatEnum, from XpEnum's explanations."""
    known: list[set[tuple[Kind, tuple[int, ...]]]] = [set() for _ in oracles]
    for row, oracle in enumerate(oracles):
        for kind, members in islice(algorithm_4(oracle, budget), budget.limit):
            known[row].add((kind, tuple(members)))
            yield row, (kind, members)
    pool = sorted(set().union(*known))
    for row, oracle in enumerate(oracles):
        for kind, members in pool:
            if (kind, members) in known[row] or (shrunk := shrunk_if_weak(oracle, kind, members)) is None:
                continue
            if (found := (kind, shrunk)) not in known[row]:
                known[row].add(found)
                yield row, found


def hitman(oracle: Oracle, budget: Budget) -> Iterator[Found]:
    """The usual loop around PySAT's enumerator. A minimal hitting set that suffices needs no shrinking."""
    with Hitman(htype="sat", solver="mgh") as sets:
        while (candidate := sets.get()) is not None:
            seed = _row(oracle.n, candidate)
            if _is_weak(oracle, "axp", seed):
                yield "axp", candidate
                if not candidate:
                    return
                sets.block(candidate)
            else:
                yield "cxp", (cxp := _shrunk(oracle, "cxp", ~seed))
                if not cxp:
                    return
                sets.hit(cxp)


def can_be_stated(oracles: Oracles) -> bool:
    """MARCO takes constraints, not an oracle."""
    return isinstance(oracles, Formula) or oracles.linear is not None


def marco(oracle: Oracle, budget: Budget) -> Iterator[Found]:
    """With a soft constraint for each concept, MUSes are the AXps and MCSes the CXps."""
    import cpmpy
    from cpmpy.tools.explain import marco as enumerate_subsets

    kept = cpmpy.boolvar(shape=(oracle.n,))
    hard, solver = _constraints(oracle, kept)
    concept_of = {variable.name: concept for concept, variable in enumerate(kept)}
    kinds = dict(zip(("MUS", "MCS"), KINDS, strict=True))
    for kind, subset in enumerate_subsets(list(kept), hard, solver=solver, map_solver="pysat"):
        yield kinds[kind], [concept_of[variable.name] for variable in subset]


def _constraints(oracle: Oracle, kept: Sequence) -> tuple[list, str]:
    """They hold where the prediction can change. Returns them with the solver that suits them."""
    import cpmpy

    if isinstance(formula := oracle.family, Formula):
        x = cpmpy.boolvar(shape=(int(formula.selectors[0]),))
        erased = [[], *([~keep] for keep in kept)]  # group 0 never is
        return [
            cpmpy.any([*erased[group], *(x[literal] if literal > 0 else ~x[-literal] for literal in clause)])
            for group, clause in zip(formula.groups, formula.clauses, strict=True)
        ], "pysat"
    rivals, flips = [], decider_of(oracle.family).inequalities(oracle.row, "cxp")
    assert flips is not None
    for harms, margin in flips.rows():
        shift = max(margin.bit_length() - MARCO_DIGITS, 0)
        terms = [(harm >> shift) * ~keep for harm, keep in zip(harms.tolist(), kept, strict=True) if harm]
        rivals.append(cpmpy.sum(terms) >= margin >> shift)
    return [cpmpy.any(rivals)], "ortools"
