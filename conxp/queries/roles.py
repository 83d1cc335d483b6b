"""Each concept's part in an image's explanations: necessary, relevant, and its share of the AXps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from conxp.deciders import explain
from conxp.deciders.dispatch import closed_form_of
from conxp.encodings.inequalities import Condition, weak_explanation
from conxp.engine.oracle import Oracle, as_members, concepts_of
from conxp.engine.plan import MAX_TABLE, Clock
from conxp.engine.results import GUARANTEES, PROVED, TESTED, Explanation, Guarantee, Kind, Result
from conxp.queries.arguments import family_of
from conxp.queries.smallest import pruned, smallest

FIRST_LOOK = 250
FILLS = (32, 256, 2048)
FILL_CELLS = 1 << 22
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
    oracle: Oracle, concepts: Iterable[int] | None = None, time_limit: float | None = None
) -> Roles:
    """Which of these concepts, by default all, are necessary, relevant or irrelevant."""
    n = family_of(oracle).n
    asked = np.ones(n, bool) if concepts is None else as_members(concepts, n)
    kept = oracle(~np.eye(n + 1, n, -1, dtype=bool))
    necessary = kept[0] & ~kept[1:]
    witnesses = {j: Explanation("cxp", (j,), "proved") for j in concepts_of(necessary)}
    listed = explain(oracle, limit=None if n <= MAX_TABLE else FIRST_LOOK, time_limit=time_limit)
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
                        witness, sure = _witness(oracle, concept, min(turn, clock.remaining))
                        if witness is not None:
                            witnesses = dict.fromkeys(witness.concepts, witness) | witnesses
                        elif sure:
                            irrelevant.append(concept)
                if closed_form_of(oracle.family) is None and turn == 1:
                    break  # a search that can only test would never end
    relevant = tuple(j for j in concepts_of(asked) if j in witnesses)
    return Roles(
        concepts_of(necessary & asked),
        relevant,
        tuple(sorted(irrelevant)),
        tuple(j for j in open_ if j not in witnesses and j not in irrelevant),
        {j: witnesses[j] for j in relevant},
    )


def _witness(oracle: Oracle, concept: int, seconds: float) -> tuple[Explanation | None, bool]:
    """A proved explanation that holds the concept, or else whether there is sure to be none."""
    kind: Kind = "cxp"
    if (closed_form := closed_form_of(oracle.family)) is None:
        best = smallest(oracle, kind, seconds, include=[concept])
        proved = best.concepts is not None and best.guarantee == "proved"
        return Explanation(kind, best.concepts or (), "proved") if proved else None, best.status == "none"
    weak = weak_explanation(closed_form, oracle.row, kind)
    if not weak.weights[:, concept].any():
        return None, True
    clock = Clock(seconds)
    if (members := _tipped_by(weak, concept, clock)) is None:
        from conxp.encodings import cpsat

        # One rival at a time leaves no disjunction, so the linear relaxation often settles it.
        for rival in np.flatnonzero(weak.weights[:, concept])[:, None]:
            reached = Condition(weak.weights[rival], weak.needs[rival], every=True)
            optimum = cpsat.minimize([reached, ~weak.without(concept)], None, clock)
            if (members := optimum.x) is not None or not optimum.finished:
                break
        if members is None:
            return None, optimum.finished
    return Explanation(kind, concepts_of(pruned(weak, members, np.ones(oracle.n))), "proved"), True


def _tipped_by(weak: Condition, concept: int, clock: Clock) -> np.ndarray | None:
    """A set that flips only with the concept: fill up to just short of the margins, and add it.

    For a light concept that is a subset-sum problem, which many noisy greedy fills solve sooner than CP-SAT.
    """
    weights, rng = weak.weights.T.copy(), np.random.default_rng(0)
    tips, rivals = weights[concept].copy(), np.flatnonzero(weights[concept])
    weights[concept] = 0
    most = max(1, FILL_CELLS // weights.size)
    for fills in FILLS:
        if not clock.remaining:
            break
        fills = min(fills, most)
        keys = weights.T[rng.choice(rivals, fills)] * rng.lognormal(
            0, rng.uniform(0, 2, (fills, 1)), (fills, len(weights))
        )
        room, members = np.tile(weak.needs, (fills, 1)), np.zeros(keys.shape, bool)
        for others in np.argsort(-keys).T:
            left = room - weights[others]
            members[np.arange(fills), others] = fits = (left > 0).all(1)
            room[fits] = left[fits]
        if (tipped := (room > 0).all(1) & (room <= tips).any(1)).any():
            return members[tipped.argmax()]  # the concept weighed nothing here, so it is among them
    return None


def attribution(
    source: Oracle | Result, time_limit: float | None = None, *, limit: int | None = None
) -> Attribution:
    """From a result, or from an oracle by listing up to `limit` explanations."""
    if isinstance(source, Result):
        result = source
    else:
        family = family_of(source)
        if limit is None and family.n > MAX_TABLE:
            limit = MOST_LISTED["solver" if closed_form_of(family) is None else "closed-form"]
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
