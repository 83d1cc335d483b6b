"""Each concept's part in an image's explanations: necessary, relevant, and its share of the AXps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from conxp.deciders import decider_of, explain
from conxp.engine.oracle import Oracle, as_members, concepts_of, family_of
from conxp.engine.plan import QUERY_SECONDS, Clock, Plan
from conxp.engine.results import GUARANTEES, PROVED, TESTED, Explanation, Guarantee, Result

FIRST_LOOK = 250
MOST_LISTED = {"closed-form": 200_000, "solver": 2_000}


@dataclass(frozen=True)
class Roles:
    """Every claim is proved. A concept in no list but `undecided` may be relevant or not."""

    necessary: tuple[int, ...]
    """In every AXp, as erasing it alone changes the prediction."""
    relevant: tuple[int, ...]
    """In some AXp, and so in some CXp. The necessary ones are among them."""
    irrelevant: tuple[int, ...]
    undecided: tuple[int, ...]
    witnesses: Mapping[int, Explanation]
    """For each relevant concept, an explanation that holds it."""


@dataclass(frozen=True, eq=False)
class Attribution:
    """Formal feature attribution (Yu, Ignatiev and Stuckey, 2023)."""

    shares: np.ndarray
    """float[n]: the share of the AXps that hold each concept."""
    weighted: np.ndarray
    """The same, with each AXp counting 1 / its size."""
    axps: int
    exact: bool
    """Every AXp was counted. Otherwise these are the shares among the first listed, which are the shorter."""
    guarantee: Guarantee | None
    """The weakest among those counted."""


def relevance(
    oracle: Oracle, concepts: Iterable[int] | None = None, time_limit: float | None = QUERY_SECONDS
) -> Roles:
    """Which of these concepts, by default all, are necessary, relevant or irrelevant."""
    n = family_of(oracle).n
    asked = np.ones(n, bool) if concepts is None else as_members(concepts, n)
    kept = oracle(~np.eye(n + 1, n, -1, dtype=bool))
    necessary = kept[0] & ~kept[1:]
    witnesses = {j: Explanation("cxp", (j,), "proved") for j in concepts_of(necessary)}
    listed = explain(oracle, limit=None if oracle.family.is_small else FIRST_LOOK, time_limit=time_limit)
    clock = Clock(None if time_limit is None else max(0, time_limit - listed.seconds))
    for found in listed.cxps, listed.axps:
        members = found.masks() & (found.codes == PROVED)[:, None]
        for concept in concepts_of(members.any(0)):
            witnesses.setdefault(concept, found[int(members[:, concept].argmax())])
    open_ = [j for j in concepts_of(asked) if j not in witnesses]
    irrelevant = open_ if listed.complete else []
    if not listed.complete and listed.stopped != "interrupt":
        with clock:
            # One hard concept must not starve the others, so each first gets a short turn.
            for turn in 0.2, 1.0, np.inf:
                for concept in open_:
                    if concept not in witnesses and concept not in irrelevant:
                        clock.check()
                        decider = decider_of(oracle.family, Plan(), Clock(min(turn, clock.remaining)))
                        cxp, sure = decider.cxp_with(oracle.row, concept)
                        if cxp is not None:
                            witnesses = dict.fromkeys(cxp, Explanation("cxp", cxp, "proved")) | witnesses
                        elif sure:
                            irrelevant.append(concept)
                if turn == 1 and not decider_of(oracle.family).exact:
                    break  # a search that can only test would never end
    relevant = tuple(j for j in concepts_of(asked) if j in witnesses)
    return Roles(
        concepts_of(necessary & asked),
        relevant,
        tuple(sorted(irrelevant)),
        tuple(j for j in open_ if j not in witnesses and j not in irrelevant),
        {j: witnesses[j] for j in relevant},
    )


def attribution(
    source: Oracle | Result, time_limit: float | None = QUERY_SECONDS, *, limit: int | None = None
) -> Attribution:
    """From a result, or from an oracle by listing up to `limit` explanations."""
    if isinstance(source, Result):
        result = source
    else:
        family = family_of(source)
        if limit is None and not family.is_small:
            limit = MOST_LISTED[decider_of(family).name]
        result = explain(source, limit=limit, time_limit=time_limit, aim="axp")
    axps = result.axps
    shares, weighted = np.zeros((2, axps.n))
    for start in range(0, len(axps), 4096):
        block = axps[start : start + 4096]
        shares += block.masks().sum(0)
        weighted += 1 / block.sizes.clip(1) @ block.masks()
    exact = result.complete or (0 < axps.n <= result.shortest_through and TESTED not in axps.codes)
    count, weakest = max(len(axps), 1), GUARANTEES[axps.codes.min()] if len(axps) else None
    return Attribution(shares / count, weighted / count, len(axps), exact, weakest)
