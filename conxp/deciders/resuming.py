"""Earlier results, handed back to be resumed or saturated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conxp.deciders.dispatch import advance, decider_of
from conxp.deciders.search import Search
from conxp.engine import masks
from conxp.engine.oracle import Groups, Oracle, Oracles, by_family, require_one_each
from conxp.engine.plan import Clock, Plan
from conxp.engine.results import ASSUMED, KINDS, PROVED, Result
from conxp.errors import ConxpError

SPOT_CHECKS = 8


def any_assumed(results: Sequence[Result]) -> bool:
    return any(ASSUMED in result.of(kind).codes for result in results for kind in KINDS)


def check_results(groups: Groups, results: Sequence[Result]) -> None:
    """Replay a few of each, in case they were sorted or filtered on the way."""
    require_one_each(groups, results)
    for family, rows, positions in groups:
        own = [results[position] for position in positions]
        oracles = family.source if type(family) is Search else family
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


def adopted(groups: Groups, results: Sequence[Result], plan: Plan) -> tuple[list[Result], Plan]:
    """Of a result that these very oracles did not give, only what holds when it is decided again.

    Also gives the plan by which to go on from them.
    """
    check_results(groups, results)
    if not plan.assume_monotone and any_assumed(results):
        raise ConxpError("A result with `assumed` explanations can only resume with assume_monotone=True.")
    own = list(results)
    for family, rows, positions in groups:
        for row, position in zip(rows.tolist(), positions.tolist(), strict=True):
            if own[position].origin != family.identities[row]:
                going_on = _going_on(plan, [own[position]] * (family.linear is None))
                own[position] = _decided_again(family[row], own[position], going_on)
    return own, _going_on(
        plan, [own[at] for family, _, some in groups if family.linear is None for at in some]
    )


def _going_on(plan: Plan, results: Sequence[Result]) -> Plan:
    """A table proves AXps without noting the flips that a search would need, to go on from them."""
    lacking = not plan.table and any(
        PROVED in r.axps.codes and not r.flips and not r.complete for r in results
    )
    return replace(plan, table=True) if lacking else plan


def _decided_again(oracle: Oracle, result: Result, plan: Plan) -> Result:
    plan, clock = replace(plan, method="xpenum", engine="auto", strategy=None, weights=None), Clock()
    decider, bits = decider_of(oracle.family, plan, clock), masks.from_ints(result.flips, oracle.n)
    axps, cxps = (decider.confirmed(oracle.row, result.of(kind)) for kind in KINDS)
    flips = masks.to_ints(bits[~oracle(~masks.unpack(bits, oracle.n))]) if len(bits) else []
    true = Result(axps, cxps, result.stopped or "limit", result.engine, flips=tuple(flips)).costing(
        result, 0, 0, 0
    )
    if result.stopped is None:  # that nothing is left is a claim too
        (true,) = advance(by_family([oracle]), [true], replace(plan, limit=true.count + 1), clock)
    if clock.stopped:
        raise KeyboardInterrupt
    return true


def stamped(groups: Groups, results: list[Result]) -> list[Result]:
    for family, rows, positions in groups:
        for position, origin in zip(positions.tolist(), family.identities[rows].tolist(), strict=True):
            results[position] = results[position].about(origin)
    return results
