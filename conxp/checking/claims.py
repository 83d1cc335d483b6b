"""Which claimed explanations meet Definitions 3.2 and 3.4, by referees that no enumerator uses."""

from collections.abc import Mapping, Sequence

import numpy as np

from conxp.checking.referees import by_asking
from conxp.checking.verification import NOT_WEAK, UNDECIDED, judge, verify_oracles
from conxp.deciders import refute
from conxp.engine.oracle import Oracles
from conxp.engine.plan import Clock
from conxp.engine.results import KINDS, Kind, Result


def verdicts_of(
    oracles: Oracles, results: Sequence[Result], time_limit: float
) -> Mapping[Kind, Sequence[np.ndarray]]:
    """As `verify` gives them. What cannot be decided, or not within the time, is UNDECIDED."""
    if oracles.is_monotone:
        pairs = [
            (by_asking(o, Clock(time_limit)), result) for o, result in zip(oracles, results, strict=True)
        ]
        return {kind: [judge(ask, kind, result.of(kind).masks()) for ask, result in pairs] for kind in KINDS}
    verdicts, clock = verify_oracles(oracles, results, time_limit, z3=0).verdicts, Clock(time_limit)
    # An AXp that nothing can prove may still be refuted. The model itself confirms the flip.
    for oracle, result, own in zip(oracles, results, verdicts["axp"], strict=True):
        for index in np.flatnonzero(own == UNDECIDED).tolist():
            mask = refute(oracle, result.axps[index].concepts) if clock.remaining else None
            if mask is not None and not oracle(mask[None])[0]:
                own[index] = NOT_WEAK
    return verdicts
