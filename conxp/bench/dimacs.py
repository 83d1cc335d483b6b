"""A CNF formula as an oracle. Its AXps are the MUSes, and its CXps the minimal correction sets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pysat.solvers import Solver

from conxp.data.textfiles import read_text
from conxp.engine.oracle import MAX_CONCEPTS, Oracles
from conxp.engine.plan import Clock
from conxp.errors import ConxpError

LITERAL = re.compile(r"-?[0-9]{1,18}")
HEADER = re.compile(r"p\s+cnf\s+[0-9]+\s+([0-9]{1,18})", re.I)
PACKED = (".gz", ".bz2", ".xz", ".lzma", ".zip")
CONFLICTS = 2000
"""Between looks at the clock."""
CHECKING_SECONDS = 1.0


class Formula(Oracles):
    """One oracle, whose concepts are the clauses: are those that are kept unsatisfiable?"""

    is_monotone = True

    def __init__(self, clauses: Sequence[Sequence[int]]) -> None:
        variables = sorted({abs(literal) for clause in clauses for literal in clause})
        number = {sign * old: sign * new for new, old in enumerate(variables, 1) for sign in (1, -1)}
        self.clauses = [[number[literal] for literal in clause] for clause in clauses]
        self.n = len(clauses)
        self.selectors = len(variables) + 1 + np.arange(self.n)
        self.solver = Solver(name="m22")
        for clause, selector in zip(self.clauses, self.selectors.tolist(), strict=True):
            self.solver.add_clause([*clause, -selector])

    def __len__(self) -> int:
        return 1

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        satisfiable = [self.solver.solve(self.selectors[mask].tolist()) for mask in masks]
        return np.where(satisfiable, -1.0, 1.0).reshape(-1, 1)

    def satisfiable(self, mask: np.ndarray, clock: Clock) -> bool | None:
        """Whether the clauses that are kept have a model. None if the time runs out first."""
        answer = None
        while answer is None and clock.remaining:
            self.solver.conf_budget(CONFLICTS)
            answer = self.solver.solve_limited(self.selectors[mask].tolist())
        return answer


def read_dimacs(path: Path) -> Formula:
    if path.suffix.lower() in PACKED:
        raise ConxpError(f"{path} is compressed. Unpack it first.")
    clauses: list[list[int]] = [[]]
    promised = None
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if line == "%":  # SATLIB's files end so, before a stray 0
            break
        if header := HEADER.fullmatch(line):
            promised = int(header[1])
        elif line[:1].lower() == "p":
            raise ConxpError(
                f"{path}, line {number}: {line[:40]!r} is not 'p cnf VARIABLES CLAUSES'. Only plain CNF is "
                "read, with no weights or groups."
            )
        elif line[:1].lower() != "c":
            for token in line.split():
                if not LITERAL.fullmatch(token):
                    raise ConxpError(
                        f"{path}, line {number}: {token[:20]!r} is not a literal. A DIMACS file has comments "
                        "that start with c, a line 'p cnf VARIABLES CLAUSES', and clauses that end in 0."
                    )
                if literal := int(token):
                    clauses[-1].append(literal)
                else:
                    clauses.append([])
        if len(clauses) > MAX_CONCEPTS + 1:
            raise ConxpError(f"{path} has more than {MAX_CONCEPTS:,} clauses, which is the limit.")
    if not clauses[-1]:
        clauses.pop()
    elif promised != len(clauses):
        raise ConxpError(f"The last clause of {path} does not end in 0, as each must. Is the file cut short?")
    if not clauses:
        raise ConxpError(f"{path} holds no clauses.")
    if promised not in (None, len(clauses)):
        raise ConxpError(f"{path} has {len(clauses):,} clauses, but its 'p cnf' line says {promised:,}.")
    # On a copy, so that the contenders' solver starts with nothing learnt.
    if Formula(clauses).satisfiable(np.ones(len(clauses), bool), Clock(CHECKING_SECONDS)):
        raise ConxpError(
            f"{path} is satisfiable, so there is nothing to enumerate. Give an unsatisfiable one."
        )
    return Formula(clauses)
