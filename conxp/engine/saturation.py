"""Try other images' explanations on one image: XpSatEnum (the paper's Algorithm 2), and coverage."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from conxp.engine import lockstep, masks
from conxp.engine.checks import Checks
from conxp.engine.lockstep import Task
from conxp.engine.plan import Clock
from conxp.engine.results import KINDS, Kind, Result
from conxp.engine.shrink import shrink_block
from conxp.engine.tested import SearchingChecks

SharedSets = Mapping[Kind, np.ndarray]
"""The distinct explanations of each kind that any image has, as rows of bits."""


def shared_sets(results: Sequence[Result], clock: Clock) -> SharedSets:
    shared = {}
    for kind in KINDS:
        distinct: dict[bytes, None] = {}
        for result in results:
            clock.check()
            bits = np.ascontiguousarray(result.of(kind).bits)
            distinct.update(dict.fromkeys(bits.view(f"V{8 * bits.shape[1]}").ravel().tolist()))
        shared[kind] = np.frombuffer(b"".join(distinct), np.uint64).reshape(-1, bits.shape[1])
    return shared


def _blocks(bits: np.ndarray, n: int, block: int) -> Iterator[np.ndarray]:
    for start in range(0, len(bits), block):
        yield masks.unpack(bits[start : start + block], n)


def saturate(checks: Checks, shared: SharedSets, clock: Clock, block: int) -> Task[None]:
    found = checks.found
    if not (yield from checks.prepare()):
        return
    if not isinstance(checks, SearchingChecks):
        for kind in KINDS:
            for sets in _blocks(shared[kind], checks.n, block):
                bits = masks.pack((yield from shrink_block(kind, sets)))
                for members in masks.to_ints(bits[masks.distinct_in_order(bits)]):
                    found.add(kind, members, checks.code)
        return

    for sets in _blocks(shared["cxp"], checks.n, block):
        for flip in masks.to_ints(masks.pack((yield from shrink_block("cxp", sets)))):
            clock.check()
            found.observe(flip)
            yield from checks.add_cxp(flip)
    for sets in _blocks(shared["axp"], checks.n, block):
        safe = yield from lockstep.kept(sets)
        for seed, passed in zip(masks.to_ints(masks.pack(sets)), safe.tolist(), strict=True):
            clock.check()
            if not passed:
                found.observe(checks.everything ^ seed)
            elif found.within("axp", seed) is None and (yield from checks.suffices(seed)):
                yield from checks.add_axp(seed)
    yield from checks.settle()


def judge(checks: Checks, kind: Kind, sets: np.ndarray, codes: np.ndarray, block: int) -> Task[None]:
    """Where a row of bool[M, n] is a minimal explanation of this image, set its guarantee in `codes`."""
    for start in range(0, len(sets), block):
        part = sets[start : start + block]
        kept = yield from lockstep.kept(part if kind == "axp" else ~part)
        weak = start + np.flatnonzero(kept == (kind == "axp"))
        if isinstance(checks, SearchingChecks):
            if start == 0 and not (yield from checks.prepare()):
                codes[:] = checks.code * (~sets.any(1) & (kind == "cxp"))
                return
            for index in weak:
                codes[index] = yield from _judge_one(checks, kind, masks.to_int(sets[index]))
            continue
        codes[weak] = checks.code
        owners, members = sets[weak].nonzero()
        for first in range(0, len(owners), block):
            rows = weak[owners[first : first + block]]
            one_less = sets[rows]
            one_less[np.arange(len(rows)), members[first : first + block]] = False
            kept = yield from lockstep.kept(one_less if kind == "axp" else ~one_less)
            codes[rows[kept == (kind == "axp")]] = 0


def _judge_one(checks: SearchingChecks, kind: Kind, members: int) -> Task[int]:
    if kind == "cxp":
        smaller, code = yield from checks.smaller_flip(members)
        return code if smaller is None else 0
    if not (yield from checks.survives(members)):
        return 0
    for concept in masks.indices(members):
        if (yield from checks.survives(members ^ 1 << concept)):
            return 0
    # A witness found just now may refute the set itself.
    return checks.cleared[checks.everything ^ members] if (yield from checks.survives(members)) else 0
