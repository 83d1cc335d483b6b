"""Which claimed explanations meet Definitions 3.2 and 3.4, by referees that no contender uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from conxp.bench.dimacs import Formula
from conxp.checking.referees import NO, UNSURE, YES
from conxp.checking.verification import NOT_WEAK, TRUE, UNDECIDED, judge, verify
from conxp.deciders import refute
from conxp.engine.oracle import Oracle, Oracles
from conxp.engine.plan import Clock
from conxp.engine.results import KINDS, Explanations, Kind, Result

Verdicts = Mapping[Kind, Sequence[np.ndarray]]
"""For each kind and image, a verdict of `conxp.verify` on each explanation."""


def verdicts_of(oracles: Oracles, results: Sequence[Result], time_limit: float) -> Verdicts:
    """What cannot be decided, or not within the time, is UNDECIDED."""
    if not oracles.is_monotone:
        verdicts = verify(oracles, results, time_limit, z3=0).verdicts
        _seek_counterexamples(oracles, results, verdicts["axp"], Clock(time_limit))
        return verdicts
    referees = [partial(_ask, oracle, Clock(time_limit)) for oracle in oracles]
    pairs = list(zip(referees, results, strict=True))
    return {kind: [judge(ask, kind, result.of(kind).masks()) for ask, result in pairs] for kind in KINDS}


def _seek_counterexamples(
    oracles: Oracles, results: Sequence[Result], verdicts: Sequence[np.ndarray], clock: Clock
) -> None:
    """An AXp that nothing can prove may still be refuted. The model itself confirms the flip."""
    for oracle, result, own in zip(oracles, results, verdicts, strict=True):
        for index in np.flatnonzero(own == UNDECIDED).tolist():
            mask = refute(oracle, result.axps[index].concepts) if clock.remaining else None
            if mask is not None and not oracle(mask[None])[0]:
                own[index] = NOT_WEAK


def _ask(oracle: Oracle, clock: Clock, erasable: np.ndarray) -> np.ndarray:
    """An oracle that is monotone by construction is its own referee."""
    if isinstance(formula := oracle.family, Formula):  # where a single call may take for ever
        codes = {True: YES, False: NO, None: UNSURE}
        return np.array([codes[formula.satisfiable(~row, clock)] for row in erasable], int)
    answers = np.full(len(erasable), UNSURE)
    for start in range(0, len(erasable), 64):
        if clock.remaining:
            answers[start : start + 64] = np.where(oracle(~erasable[start : start + 64]), NO, YES)
    return answers


def only_valid(results: Sequence[Result], verdicts: Verdicts) -> list[Result]:
    def valid(found: Explanations, row: int) -> Explanations:
        true = verdicts[found.kind][row] == TRUE
        return replace(found, bits=found.bits[true], codes=found.codes[true])

    return [replace(r, axps=valid(r.axps, row), cxps=valid(r.cxps, row)) for row, r in enumerate(results)]
