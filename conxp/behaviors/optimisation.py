"""One set of concepts for a whole behaviour: the smallest that suffices, and the one that changes the most.

A quick search finds a good set. With a closed form, or few live concepts in each image, CP-SAT then improves
it or proves it best. Its integer rows are rounded so that no true solution is lost, and the oracles recheck
whatever it returns.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from conxp.behaviors.erasures import KeptCounts, kept_after, score_subsets
from conxp.deciders import decider_of, explain_all
from conxp.deciders.decider import Decider
from conxp.deciders.table import Table
from conxp.encodings import cpsat
from conxp.engine import masks
from conxp.engine.oracle import Linear, concepts_of
from conxp.engine.plan import Clock
from conxp.engine.results import GUARANTEES, Guarantee, Result
from conxp.errors import ConxpError, require_count
from conxp.oracles.heads import HeadOracles

SEARCH_LOGITS = 50_000_000
UNIT = 1 << 20
"""A whole margin, as an integer."""
Improved = tuple[np.ndarray | None, float]


@dataclass(frozen=True)
class ConceptSet:
    concepts: tuple[int, ...]
    count: int
    """The images for which it does its job."""
    images: int
    guarantee: Guarantee
    optimal: bool
    """It is proved that no other set does better."""


def smallest_sufficient(
    oracles: HeadOracles, share: float = 0.8, time_limit: float | None = 3, results: Sequence[Result] = ()
) -> ConceptSet:
    """While these concepts stay, no erasure of the others changes the answer, for `share` of the images.

    With neither a closed form nor few live concepts, every mask is tried up to 16 concepts. Past that, or if
    `time_limit` is 0, the set is built from the AXps in `results`, and has their guarantee.
    """
    if not (isinstance(share, int | float | np.floating) and 0 < share <= 1):
        raise ConxpError(f"share must be above 0 and at most 1, not {share!r}.")
    clock, rows = Clock(time_limit), np.arange(len(oracles))
    needed = math.ceil(share * len(rows) - 1e-9)
    if (standing := int(kept_after(oracles, rows, np.zeros(oracles.n, bool)).sum())) < needed:
        raise ConxpError(
            f"Only {standing:,} of the {len(rows):,} images keep their answer with nothing erased, so no set "
            f"suffices for {share:.0%} of them. Ask for a smaller share."
        )
    if oracles.is_sparse:
        return _sufficient_from_everything(oracles, needed, standing, clock)
    decider = decider_of(oracles)
    if isinstance(decider, Table) and (time_limit != 0 or not results or oracles.linear is not None):
        return _sufficient_by_table(decider, needed)
    if decider.linear is not None:
        return _sufficient_in_closed_form(decider, decider.linear, needed, clock)
    return _sufficient_from_axps(results, oracles.n, needed, standing)


def _found(
    members: np.ndarray, count: int, images: int, optimal: bool, guarantee: Guarantee = "proved"
) -> ConceptSet:
    return ConceptSet(concepts_of(members), int(count), images, guarantee, bool(optimal))


def _sufficient_by_table(table: Table, needed: int) -> ConceptSet:
    table.prepare(np.arange(len(table)))
    counts = np.zeros(1 << table.n, np.int32)
    for row in range(len(table)):
        counts += np.unpackbits(table.tables[row], count=len(counts), bitorder="little")
    enough = np.flatnonzero(counts >= needed)
    best = int(enough[np.lexsort((-counts[enough], np.bitwise_count(enough)))[0]])
    return _found(masks.to_mask(best, table.n), counts[best], len(table), True)


def _sufficient_from_axps(results: Sequence[Result], n: int, needed: int, standing: int) -> ConceptSet:
    """Drops the concept that the fewest images need, while enough still have an AXp within the rest."""
    if not results:
        raise ConxpError("With no closed form and over 16 concepts, pass the images' results too.")
    bits, codes = (np.concatenate([getattr(r.axps, part) for r in results]) for part in ("bits", "codes"))
    owners = np.repeat(np.arange(len(results)), [len(result.axps) for result in results])
    kept = np.ones(n, bool)
    found = _found(kept, standing, len(results), False)
    while len(bits) and kept.any():
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        lost = masks.unpack(np.bitwise_and.reduceat(bits, starts), n).sum(0)
        dropped = int(np.where(kept, lost, len(results) + 1).argmin())
        if (count := len(starts) - lost[dropped]) < needed:
            break
        kept[dropped] = False
        within = ~(bits & masks.pack(~kept[None])).any(1)
        bits, codes, owners = bits[within], codes[within], owners[within]
        strongest = np.maximum.reduceat(codes, np.flatnonzero(np.diff(owners, prepend=-1)))
        found = _found(kept, count, len(results), False, GUARANTEES[strongest.min()])
    return found


def _sufficient_from_everything(oracles: HeadOracles, needed: int, standing: int, clock: Clock) -> ConceptSet:
    """With all explanations at hand, a set suffices for the images whose every CXp it meets."""
    results = explain_all(oracles, limit=None)
    if any(result.stopped == "interrupt" for result in results):
        raise KeyboardInterrupt
    found = _sufficient_from_axps(results, oracles.n, needed, standing)
    if not (found.concepts and clock.remaining and all(result.complete for result in results)):
        return replace(found, optimal=not found.concepts)
    alike = Counter(tuple(masks.to_ints(result.cxps.bits)) for result in results)
    (model, erased), served = cpsat.new_model(oracles.n), []
    for cxps, count in alike.items():
        if not clock.remaining:
            return found
        served.append(count * (flag := model.new_bool_var("")))
        for cxp in cxps:
            model.add_bool_or([~flag, *(~erased[concept] for concept in masks.indices(cxp))])
    model.add(sum(served) >= needed)
    most, bound = cpsat.improve(model, erased, sum(erased), oracles.n - len(found.concepts), clock)
    if most is not None:
        kept = masks.to_int(~most)
        count = sum(count for cxps, count in alike.items() if all(cxp & kept for cxp in cxps))
        found = _found(~most, count, len(results), False)
    return replace(found, optimal=oracles.n - len(found.concepts) >= bound)


def _threats(linear: Linear, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A row for each image and each rival that erasing `most` concepts might let win: the image's number, and
    the share of that margin that each concept's erasure takes. Images that are already changed have none.
    """
    owners, shares = [], [np.zeros((0, linear.amounts.shape[1]))]
    for row, margins in enumerate(linear.margins):
        if margins.min() > 0:
            drops = linear.drops(row) / margins[:, None]
            harm = drops.clip(0) if most is None else -np.sort(-drops.clip(0))[:, :most]
            shares.append(drops[harm.sum(1) >= 1 - 1e-9])
            owners += [row] * len(shares[-1])
    return np.array(owners, int), np.concatenate(shares)


def _sufficient_in_closed_form(decider: Decider, linear: Linear, needed: int, clock: Clock) -> ConceptSet:
    rows = np.arange(len(decider))

    def count(kept: np.ndarray) -> int:
        return int(decider.kept(rows, np.tile(kept, (len(rows), 1))).sum())

    owners, drops = _threats(linear)
    harm, spare = drops.clip(0, 1), count(np.ones(decider.n, bool)) - needed
    kept = next(kept for kept in reversed(_eliminate(owners, harm, spare)) if count(kept) >= needed)
    optimal = kept.sum() == 0 or (kept.sum() == 1 and count(np.zeros_like(kept)) < needed)
    if not optimal and clock.remaining:
        erased, bound = _erase_most(owners, harm, spare, int((~kept).sum()), clock)
        if erased is not None and count(~erased) >= needed:
            kept = ~erased
        optimal = (~kept).sum() >= bound
    return _found(kept, count(kept), len(rows), optimal)


def _eliminate(owners: np.ndarray, harm: np.ndarray, spare: int) -> list[np.ndarray]:
    """Ever smaller kept sets that lose at most `spare` images. Each step drops the least harmful concept."""
    steps, used = [np.ones(harm.shape[1], bool)], np.zeros(len(harm))
    while (kept := np.flatnonzero(steps[-1])).size:
        if not len(harm):
            return [*steps, np.zeros_like(steps[-1])]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        worst = np.maximum.reduceat(used[:, None] + harm[:, kept], starts).clip(max=1)
        lost = (worst == 1).sum(0)
        if lost.min() > spare:
            break
        best = int(np.where(lost <= spare, (worst * worst).sum(0), np.inf).argmin())
        steps.append(steps[-1] & (np.arange(len(steps[-1])) != kept[best]))
        safe = np.repeat(worst[:, best] < 1, np.diff(starts, append=len(owners)))
        used, spare = (used + harm[:, kept[best]])[safe], spare - lost[best]
        owners, harm = owners[safe], harm[safe]
    return steps


def _erase_most(owners: np.ndarray, harm: np.ndarray, spare: int, known: int, clock: Clock) -> Improved:
    model, x = cpsat.new_model(harm.shape[1])
    lost = {owner: model.new_bool_var("") for owner in np.unique(owners).tolist()}
    for owner, row in zip(owners.tolist(), np.floor(harm * UNIT), strict=True):
        model.add(cpsat.dot(x, row) < UNIT).only_enforce_if(~lost[owner])
    model.add(sum(lost.values()) <= spare)
    return cpsat.improve(model, x, sum(x), known, clock)


def most_changing(oracles: HeadOracles, k: int = 3, time_limit: float | None = 3) -> ConceptSet:
    """Up to `k` concepts whose erasure, all together, changes the most answers. The count is always exact."""
    require_count("k", k)
    clock, everything = Clock(time_limit), np.arange(len(oracles))
    rows = everything[kept_after(oracles, everything, np.zeros(oracles.n, bool))]
    kept = KeptCounts(oracles, rows, k)

    def changed(erased: np.ndarray) -> np.ndarray:
        return len(rows) - kept(erased)

    sets, counts, exhaustive = score_subsets(changed, oracles.n, k, kept.affordable(SEARCH_LOGITS))
    best, count = sets[0] & (counts[0] > 0), int(counts[0])
    optimal = exhaustive or count == len(rows)
    if not optimal and clock.remaining:
        erased, bound = None, math.inf
        if kept.terms is not None:
            erased, bound = _change_most_by_terms(kept.terms, oracles.n, k, count, clock)
        elif oracles.linear is not None:
            erased, bound = _change_most(*_threats(oracles.linear, k), k, count, clock)
        if erased is not None and (actual := int(changed(erased[None])[0])) > count:
            best, count = erased, actual
        optimal = count >= bound
    return _found(best, count, len(oracles), optimal)


def _change_most(owners: np.ndarray, drops: np.ndarray, k: int, known: int, clock: Clock) -> Improved:
    model, x = cpsat.new_model(drops.shape[1])
    wins: dict[int, list] = {}
    for owner, row in zip(owners.tolist(), drops, strict=True):
        scale = UNIT / max(1.0, np.abs(row).max())
        wins.setdefault(owner, []).append(win := model.new_bool_var(""))
        model.add(cpsat.dot(x, np.ceil(row * scale)) >= int(scale)).only_enforce_if(win)
    for flags in wins.values():
        model.add_at_most_one(flags)
    model.add(sum(x) <= k)
    return cpsat.improve(model, x, sum(flag for flags in wins.values() for flag in flags), known, clock)


def _change_most_by_terms(terms: Mapping[int, int], n: int, k: int, known: int, clock: Clock) -> Improved:
    (model, x), score = cpsat.new_model(n), []
    for members, term in terms.items():
        if members and term:
            erased, own = model.new_bool_var(""), [x[concept] for concept in masks.indices(members)]
            model.add_min_equality(erased, own)
            score.append(-term * erased)
    model.add(sum(x) <= k)
    return cpsat.improve(model, x, sum(score), known, clock)
