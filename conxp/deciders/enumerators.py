"""An enumerator from outside: what it is given, and how its claims become results."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from conxp.deciders.decider import Decider
from conxp.engine import masks
from conxp.engine.ledger import Ledger
from conxp.engine.oracle import Oracle, Oracles, as_members, to_numpy
from conxp.engine.plan import OutOfTime, Plan
from conxp.engine.results import ASSUMED, KINDS, Explanations, Kind, Result, Stop
from conxp.engine.xpenum import Map
from conxp.errors import ConxpError
from conxp.wording import plural


@dataclass(frozen=True)
class Budget:
    limit: int
    """The most explanations to find for an image, both kinds together."""
    seconds: float


Found = tuple[Kind, Iterable[int]]
Enumerator = Callable[[Oracle, Budget], Iterable[Found]]
"""Yields ("axp", concepts) and ("cxp", concepts) for one image."""


class BlackBox(Oracles):
    """Passes on yes or no, and with `graded` the margins. It counts the calls and minds a deadline."""

    is_monotone = True
    """Enumerators are told so. The judge finds out what that was worth."""

    def __init__(self, source: Oracles, graded: bool = False) -> None:
        self._source, self.n, self.batch_size = source, source.n, source.batch_size
        self.graded, self.rivals = graded and source.graded, source.rivals if graded else 1
        self.calls = self.batches = 0
        self.deadline = math.inf

    def __len__(self) -> int:
        return len(self._source)

    def _count(self, masks: np.ndarray) -> None:
        if time.perf_counter() > self.deadline:
            raise OutOfTime
        self.calls += len(masks)
        self.batches += 1

    def kept(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        self._count(masks)
        return self._source.kept(rows, masks)

    def margins(self, rows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        if not self.graded:
            return self.kept(rows, masks)[:, None] - 0.5
        self._count(masks)
        return self._source.margins(rows, masks)


def yielded(function: Enumerator, oracle: Oracle, budget: Budget, deadline: float) -> Iterator[Found]:
    with suppress(OutOfTime):
        if not isinstance(answer := function(oracle, budget), Iterable):
            raise ConxpError(f"The enumerator returned {answer!r:.80}, but must yield its explanations.")
        for found in islice(answer, budget.limit):
            yield found
            if time.perf_counter() > deadline:
                break


def claim_of(found: Any, n: int) -> tuple[Kind, int]:
    """The kind, and the concepts as an int."""
    with suppress(TypeError, ValueError):
        kind, concepts = (found.kind, found.concepts) if hasattr(found, "kind") else found
        given = to_numpy(concepts if hasattr(concepts, "shape") else list(concepts))
        if len(given) == n > 2 and set(given.tolist()) <= {0, 1}:  # as numbers, these would repeat
            given = given.astype(bool)
        if kind in KINDS:
            return kind, masks.to_int(as_members(given, n))
    raise ConxpError(
        f"The enumerator yielded {found!r:.80}, not ('axp' or 'cxp', concepts from 0 to {n - 1})."
    )


def explain_by(
    function: Enumerator, decider: Decider, rows: np.ndarray, earlier: Sequence[Result | None]
) -> list[Result]:
    """Only the claims that the decider confirms are listed, and it alone can say that none is left."""
    plan, clock, n, shared = decider.plan, decider.clock, decider.n, decider.source.shared_rows
    results, false = [], 0
    with clock:
        for place, (row, before) in enumerate(zip(rows.tolist(), earlier, strict=True)):
            clock.check()
            decider.prepare(rows[place : place + (shared if place % shared == 0 else 0)])
            box, started = BlackBox(decider.source if plan.assume_monotone else decider), time.perf_counter()
            budget = Budget(
                sys.maxsize if plan.limit is None else plan.limit, clock.remaining / (len(rows) - place)
            )
            box.deadline, found = started + budget.seconds, Ledger(n, before)
            claims: dict[Kind, dict[int, int]] = {kind: {} for kind in KINDS}
            with clock:
                for claim in yielded(function, box[row], budget, box.deadline):
                    kind, members = claim_of(claim, n)
                    claims[kind][members] = ASSUMED
            stopped: Stop | None = clock.stopped or (
                "time" if time.perf_counter() > box.deadline else "limit"
            )
            with clock.paused():
                for kind in KINDS:
                    true = decider.confirmed(row, Explanations.from_ints(kind, n, claims[kind]))
                    false += len(claims[kind]) - len(true)
                    for members, code in zip(masks.to_ints(true.bits), true.codes.tolist(), strict=True):
                        if kind == "cxp" and not decider.exact:
                            found.observe(members)
                        found.add(kind, members, code)
                stopped = stopped if Map(found, Plan(), clock).get("axp") is not None else None
            result = found.result(plan, stopped, before, decider.name)
            results.append(result.costing(before, box.calls, box.batches, time.perf_counter() - started))
    if false:
        warnings.warn(
            f"The enumerator made {plural(false, 'claim')} that did not hold, now left out.", stacklevel=1
        )
    return results
