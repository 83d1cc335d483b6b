"""Is an oracle monotone: once an erasure has changed the prediction, can erasing more bring it back?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from conxp.deciders import explain_all
from conxp.encodings.inequalities import leads, violation
from conxp.engine.lockstep import Meter
from conxp.engine.masks import all_masks
from conxp.engine.oracle import MAX_TABLE, Linear, Oracle, Oracles, by_family, require_one_each
from conxp.engine.plan import Clock
from conxp.engine.results import PROVED, Result
from conxp.errors import ConxpError, require_count

Conclusion = Literal["violated", "monotone", "no violation found", "not checked"]
STARTS = 4
"""Known CXps to which each other concept is added in turn."""
CHAIN_MASKS = 4096


@dataclass(frozen=True, eq=False)
class Violation:
    """Two masks, True = kept. `restored` erases one concept more than `changed`, yet keeps the prediction."""

    changed: np.ndarray
    restored: np.ndarray

    @property
    def concept(self) -> int:
        return int((self.changed ^ self.restored).argmax())


@dataclass(frozen=True, eq=False)
class Monotonicity:
    findings: tuple[Conclusion, ...]
    """For each oracle. `violated` and `monotone` are proved."""
    violations: tuple[Violation | None, ...]
    blame: tuple[tuple[int, int], ...]
    """Concepts, with the number of oracles in which erasing each was seen to undo a change. Worst first."""

    def count(self, finding: Conclusion) -> int:
        return self.findings.count(finding)

    @property
    def affected(self) -> float:
        """The share of the oracles that are proved not to be monotone."""
        return self.count("violated") / max(len(self.findings), 1)


def monotonicity(
    oracles: Oracle | Sequence[Oracle],
    results: Result | Sequence[Result] | None = None,
    time_limit: float | None = None,
    seed: int = 0,
) -> Monotonicity:
    """Exact with a closed form or up to 16 live concepts, and otherwise a search. `results` help it."""
    require_count("seed", seed, 0)
    family, rows, results = one_family(oracles, results)
    # True CXps only just flip, so they are the easiest to undo.
    if family.linear is not None and not family.is_sparse:
        results = explain_all([Oracle(family, row) for row in rows.tolist()], limit=2 * STARTS)
    meter, rng = Meter(family, clock := Clock(time_limit)), np.random.default_rng(seed)
    findings: list[Conclusion] = ["monotone" if family.is_monotone else "not checked"] * len(rows)
    violations: list[Violation | None] = [None] * len(rows)
    blame: Counter[int] = Counter()

    def record(position: int, changed: np.ndarray, restored: np.ndarray, exact: bool = False) -> None:
        findings[position] = "violated" if len(changed) else "monotone" if exact else "no violation found"
        if len(changed):
            fewest = changed.sum(1).argmax()
            violations[position] = Violation(changed[fewest].copy(), restored[fewest].copy())
            blame.update(set((changed ^ restored).argmax(1).tolist()))

    with clock:
        for position, result in enumerate(results if results and not family.is_monotone else ()):
            if result.outcome == "unchangeable" and result.axps.codes[0] == PROVED:
                findings[position] = "monotone"
            elif len(result.cxps) and not family.is_sparse:
                record(position, *_beyond(meter, int(rows[position]), ~result.cxps[:STARTS].masks()))
        undecided = np.flatnonzero([finding not in ("violated", "monotone") for finding in findings])
        if family.is_sparse:
            for place, changed, restored in _by_table(meter, rows[undecided]):
                record(undecided[place], changed, restored, True)
        else:
            for position in undecided.tolist():
                record(position, *_look_closely(meter, int(rows[position]), rng))
    if clock.stopped == "interrupt":
        raise KeyboardInterrupt
    worst_first = sorted(blame.items(), key=lambda item: (-item[1], item[0]))
    return Monotonicity(tuple(findings), tuple(violations), tuple(worst_first))


def one_family(
    oracles: Oracle | Sequence[Oracle], results: Result | Sequence[Result] | None
) -> tuple[Oracles, np.ndarray, Sequence[Result] | None]:
    """The oracles' family and their rows in it, with a result for each if there are any."""
    groups = by_family([oracles] if isinstance(oracles, Oracle) else oracles)
    if len(groups) != 1:
        raise ConxpError("An audit takes a run, one oracle, or oracles from one call of head_oracles.")
    results = [results] if isinstance(results, Result) else results
    if results is not None:
        require_one_each(groups, results)
    return *groups[0][:2], results


def _beyond(meter: Meter, row: int, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The violations that erase one concept more than one of these masks."""
    owners, concepts = starts.nonzero()
    further = starts[owners]
    further[np.arange(len(further)), concepts] = False
    kept = meter.kept(row, np.vstack([starts, further]))
    undone = ~kept[owners] & kept[len(starts) :]
    return starts[owners[undone]], further[undone]


def _along(meter: Meter, row: int, chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The violations in chains of masks [chains, length, n], each of which erases one more at every step."""
    kept = meter.kept(row, chains.reshape(-1, chains.shape[2])).reshape(chains.shape[:2])
    undone = ~kept[:, :-1] & kept[:, 1:]
    return chains[:, :-1][undone], chains[:, 1:][undone]


def _look_closely(meter: Meter, row: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, bool]:
    """Violations as two arrays of masks, and whether finding none is a proof."""
    family, n = meter.oracles, meter.oracles.n
    if family.linear is not None and (answer := _by_solver(family.linear, meter, row)) is not None:
        return *answer, True
    if family.widths[row] <= MAX_TABLE:
        return *next(_by_table(meter, np.array([row])))[1:], True
    places = rng.random((max(2, CHAIN_MASKS // n), n))
    if family.graded:  # half of the chains erase first what harms one of the closest rivals
        margins = meter.ask_row(family.margins, row, ~np.eye(n + 1, n, -1, dtype=bool))
        harmful = (margins[1:] < margins[0]).T[np.argsort(margins[0])[: len(places) // 2]]
        places[: len(harmful)] -= harmful
    return *_along(meter, row, places.argsort(1).argsort(1)[:, None] >= np.arange(n + 1)[:, None]), False


def _by_table(meter: Meter, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each place in `rows`, with all its violations."""
    family = meter.oracles
    for places, width in family.alike(rows):
        masks = all_masks(width)
        tables = np.hstack([*meter.live_batches(rows[places], masks)])
        for place, kept, columns in zip(places, tables, family.columns(rows[places]), strict=True):
            changed = np.flatnonzero(~kept)
            owners, concepts = kept[changed[:, None] & ~(1 << np.arange(width))].nonzero()
            pair = np.ones((2, len(owners), family.n), bool)
            pair[:, :, columns] = masks[changed[owners]], masks[changed[owners] ^ 1 << concepts]
            yield place, *pair


def _by_solver(linear: Linear, meter: Meter, row: int) -> tuple[np.ndarray, np.ndarray] | None:
    """None if time ran out, or if the head does not confirm a pair that hangs on the last digit."""
    n = meter.oracles.n
    meter.clock.check()
    kept, nothing = leads(linear, row, linear.predictions[row]), np.zeros((0, n), bool)
    if all((weights <= 0).all() for weights, _ in kept.rows()):  # no erasure helps against a live rival
        return nothing, nothing
    from conxp.encodings import cpsat

    optimum = cpsat.minimize(violation(kept), None, meter.clock)
    if optimum.x is None:
        return (nothing, nothing) if optimum.finished else None
    first, second = optimum.x[:n], optimum.x[n:]
    more = np.vstack([np.zeros(n, bool), np.eye(n, dtype=bool)[second & ~first]])
    changed, restored = _along(meter, row, ~(first | np.logical_or.accumulate(more))[None])
    return (changed, restored) if len(changed) else None
