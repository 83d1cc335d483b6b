"""A CNF formula as an oracle. Its AXps are the MUSes, and its CXps the minimal correction sets."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pysat.solvers import Solver

from conxp.data.textfiles import MAX_BYTES, read_text
from conxp.engine.oracle import MAX_CONCEPTS, Oracles
from conxp.engine.plan import Clock
from conxp.errors import ConxpError

LITERAL = re.compile(r"-?[0-9]{1,18}")
HEADER = re.compile(
    r"p\s+(?:cnf\s+[0-9]+\s+([0-9]{1,18})|gcnf\s+[0-9]+\s+([0-9]{1,18})\s+([0-9]{1,18}))", re.I
)
GROUP = re.compile(r"\{([0-9]{1,18})\}")
UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".lzma": lzma.open}
MAX_CLAUSES = 2_000_000
CONFLICTS = 2000
"""Between looks at the clock."""
CHECKING_SECONDS = 1.0


class Formula(Oracles):
    """One oracle, whose concepts are the clauses, or groups of them: are those kept unsatisfiable?"""

    is_monotone = True

    def __init__(self, clauses: Sequence[Sequence[int]], groups: Sequence[int] = (), n: int = 0) -> None:
        """Each clause's group is from 1 to `n`, or 0 if it is always kept."""
        variables = sorted({abs(literal) for clause in clauses for literal in clause})
        number = {sign * old: sign * new for new, old in enumerate(variables, 1) for sign in (1, -1)}
        self.clauses = [[number[literal] for literal in clause] for clause in clauses]
        self.groups, self.n = groups or range(1, len(clauses) + 1), n or len(clauses)
        self.selectors = len(variables) + 1 + np.arange(self.n)
        self.solver = Solver(name="m22")
        for clause, group in zip(self.clauses, self.groups, strict=True):
            self.solver.add_clause([*clause, -len(variables) - group] if group else clause)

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
    """Plain CNF, or group CNF, in which each clause begins with its group, as in `{2} 1 -3 0`."""
    clauses: list[list[int]] = [[]]
    groups: list[int] = []
    promised, count = None, 0
    for number, line in enumerate(map(str.strip, _unpacked(path).splitlines()), 1):
        if line == "%":  # SATLIB's files end so, before a stray 0
            break
        if (header := HEADER.fullmatch(line)) and not (header[3] and any(clauses)):
            promised, count = int(header[1] or header[2]), int(header[3] or 0)
        elif line[:1].lower() == "p":
            raise ConxpError(
                f"{path}, line {number}: {line[:40]!r} is not 'p cnf VARIABLES CLAUSES' or 'p gcnf VARIABLES "
                "CLAUSES GROUPS'. Only plain CNF and group CNF are read, with no weights."
            )
        elif line[:1].lower() != "c":
            for token in line.replace("}", "} ").split():
                if count and len(groups) < len(clauses):
                    if not (group := GROUP.fullmatch(token)) or int(group[1]) > count:
                        raise ConxpError(
                            f"{path}, line {number}: a clause must begin with its group, from {{0}} to "
                            f"{{{count}}}, not with {token[:20]!r}."
                        )
                    groups.append(int(group[1]))
                elif not LITERAL.fullmatch(token):
                    raise ConxpError(
                        f"{path}, line {number}: {token[:20]!r} is not a literal. A DIMACS file has comments "
                        "that start with c, a line 'p cnf VARIABLES CLAUSES', and clauses that end in 0."
                    )
                elif literal := int(token):
                    clauses[-1].append(literal)
                else:
                    clauses.append([])
        if (count or len(clauses) - 1) > MAX_CONCEPTS or len(clauses) > MAX_CLAUSES + 1:
            most = f"{MAX_CONCEPTS:,} groups or {MAX_CLAUSES:,}" if count else f"{MAX_CONCEPTS:,}"
            raise ConxpError(f"{path} has more than {most} clauses, which is the limit.")
    if not clauses[-1] and len(groups) < len(clauses):
        clauses.pop()
    elif promised != len(clauses) or not clauses[-1]:
        raise ConxpError(f"The last clause of {path} does not end in 0, as each must. Is the file cut short?")
    if not clauses:
        raise ConxpError(f"{path} holds no clauses.")
    if promised not in (None, len(clauses)):
        raise ConxpError(f"{path} has {len(clauses):,} clauses, but its 'p' line says {promised:,}.")
    # On a copy, so that the contenders' solver starts with nothing learnt.
    trial = Formula(clauses, groups, count)
    if trial.satisfiable(np.ones(trial.n, bool), Clock(CHECKING_SECONDS)):
        raise ConxpError(
            f"{path} is satisfiable, so there is nothing to enumerate. Give an unsatisfiable one."
        )
    if trial.satisfiable(np.zeros(trial.n, bool), Clock(CHECKING_SECONDS)) is False:
        raise ConxpError(f"Group 0 of {path} is unsatisfiable by itself, so there is nothing to enumerate.")
    return Formula(clauses, groups, count)


def _unpacked(path: Path) -> str:
    if path.suffix.lower() == ".zip":
        raise ConxpError(f"{path} is an archive. Unpack it first.")
    if not (unpacker := UNPACKERS.get(path.suffix.lower())):
        return read_text(path)
    try:
        with unpacker(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, UnicodeDecodeError, lzma.LZMAError, zlib.error) as error:
        raise ConxpError(f"Cannot unpack {path} as text: {error}.") from error
    if len(text) > MAX_BYTES:
        raise ConxpError(f"{path} unpacks to over {MAX_BYTES >> 20} MiB, the limit for a formula.")
    return text
