"""Earlier results, handed back to be resumed or saturated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conxp.engine import masks
from conxp.engine.general import Searched
from conxp.engine.oracle import Groups, Oracles, require_one_each
from conxp.engine.plan import Plan
from conxp.engine.results import ASSUMED, KINDS, PROVED, Explanations, Result
from conxp.errors import ConxpError

SPOT_CHECKS = 8


def any_assumed(results: Sequence[Result]) -> bool:
    return any(ASSUMED in result.of(kind).codes for result in results for kind in KINDS)


def check_results(groups: Groups, results: Sequence[Result]) -> None:
    """Replay a few of each, in case they were sorted or filtered on the way."""
    require_one_each(groups, results)
    for family, rows, positions in groups:
        own = [results[position] for position in positions]
        oracles = family.source if isinstance(family, Searched) else family
        for start in range(0, len(own), 256):
            part = slice(start, start + 256)
            if (strangers := _strangers(oracles, rows[part], own[part])).any():
                raise ConxpError(
                    f"Result {positions[part][strangers.argmax()]} does not explain the oracle in its place. "
                    "Give the results in the order of the oracles that they came from."
                )


def _strangers(oracles: Oracles, rows: np.ndarray, results: Sequence[Result]) -> np.ndarray:
    asked, wrong = np.zeros(len(rows)), np.zeros(len(rows))
    for kind in KINDS:
        samples = [r.of(kind).bits[:: len(r.of(kind)) // SPOT_CHECKS + 1] for r in results]
        owners = np.repeat(np.arange(len(rows)), [len(sample) for sample in samples])
        if len(owners):
            members = masks.unpack(np.concatenate(samples), oracles.n)
            kept = oracles.kept(rows[owners], members if kind == "axp" else ~members)
            np.add.at(asked, owners, 1)
            np.add.at(wrong, owners, kept != (kind == "axp"))
    return wrong > asked / SPOT_CHECKS  # one in many may be a close call of a single-precision head


def check_resumable(groups: Groups, results: Sequence[Result], plan: Plan) -> None:
    check_results(groups, results)
    if not plan.assume_monotone and any_assumed(results):
        raise ConxpError("A result with `assumed` explanations can only resume with assume_monotone=True.")


def lacks_witnesses(results: Sequence[Result]) -> bool:
    """A table proves AXps without noting the flips that a search would need, to go on from them."""
    return any(PROVED in r.axps.codes and not r.flips and not r.complete for r in results)


def stamped(groups: Groups, results: list[Result]) -> list[Result]:
    for family, rows, positions in groups:
        for position, origin in zip(positions.tolist(), family.identities[rows].tolist(), strict=True):
            results[position] = replace(results[position], origin=origin)
    return results


def believed(result: Result, decider: Oracles, plan: Plan) -> Result:
    """An exact decider builds on what it is given and never retracts, so it gets only what is proved."""
    kept = [found.codes == PROVED for found in (result.axps, result.cxps)]
    if plan.assume_monotone or not decider.is_monotone or all(proved.all() for proved in kept):
        return result
    axps, cxps = (
        Explanations(found.kind, found.n, found.bits[proved], found.codes[proved])
        for found, proved in zip((result.axps, result.cxps), kept, strict=True)
    )
    return replace(result, axps=axps, cxps=cxps, stopped=result.stopped or "limit", shortest_through=0)


def is_finished(result: Result, plan: Plan) -> bool:
    return result.complete or (plan.limit is not None and result.count >= max(plan.limit, 1))


def joined(result: Result, earlier: Result | None, plan: Plan) -> Result:
    """The closed form and the table list afresh, which is quicker than continuing. Nothing is lost."""
    if earlier is None:
        return result
    places = {}
    for kind in KINDS:
        both = np.concatenate([earlier.of(kind).bits, result.of(kind).bits])
        places[kind] = both[np.sort(masks.distinct_in_order(both))]
    counts = plan.listed(len(places["axp"]), len(places["cxp"]), earlier)
    axps, cxps = (
        Explanations.sorted(kind, result.axps.n, places[kind][:count], PROVED)
        for kind, count in zip(KINDS, counts, strict=True)
    )
    through = result.shortest_through if len(axps) == len(places["axp"]) else 0
    cut = sum(counts) < len(places["axp"]) + len(places["cxp"])
    return replace(
        result,
        axps=axps,
        cxps=cxps,
        stopped="limit" if cut else result.stopped,
        shortest_through=max(through, earlier.shortest_through),
    ).costing(earlier, 0, 0, result.seconds)
