"""What to enumerate, and for how long."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np

from conxp.engine.oracle import to_numpy
from conxp.engine.results import Result, Stop
from conxp.errors import ConxpError, require_choice, require_count

Method = Literal["xpenum", "naive", "xpsatenum"]
Strategy = Literal["maximal", "minimal", "minimum", "paper"]
Priority = Literal["both", "axp", "cxp"]
EngineChoice = Literal["auto", "solver", "closed-form"]

METHODS: tuple[Method, ...] = get_args(Method)
ENGINES: tuple[EngineChoice, ...] = get_args(EngineChoice)
DEFAULT_LIMIT = 250
QUERY_SECONDS = 30


@dataclass(frozen=True)
class Plan:
    """The options of `explain_all`, checked once."""

    method: Method | Callable[..., Any] = "xpenum"
    limit: int | None = DEFAULT_LIMIT
    assume_monotone: bool = False
    seed: int = 0
    engine: EngineChoice = "auto"
    depth: int = 2
    strategy: Strategy | None = None
    aim: Priority = "both"
    weights: Any = None
    effort: int = 1
    table: bool = True

    def __post_init__(self) -> None:
        if not callable(self.method):
            require_choice("method", self.method, METHODS)
        require_choice("engine", self.engine, ENGINES)
        require_choice("strategy", self.seeds, get_args(Strategy))
        require_choice("aim", self.aim, get_args(Priority))
        if self.limit is not None:
            require_count("limit", self.limit, 0)
        require_count("depth", self.depth, 0)
        require_count("effort", self.effort)
        require_count("seed", self.seed, 0)
        if self.weights is not None:
            object.__setattr__(self, "weights", to_numpy(self.weights).astype(float))
            if self.seeds != "minimum":
                raise ConxpError("Concept weights need strategy='minimum'.")
            if self.weights.ndim != 1 or not (np.isfinite(self.weights) & (self.weights > 0)).all():
                raise ConxpError("weights must hold one positive, finite number per concept.")
        if self.engine == "closed-form" and self.solver:
            raise ConxpError(
                "The closed form takes no strategy, weights or assume_monotone: use engine='solver'."
            )

    @property
    def seeds(self) -> Strategy:
        return self.strategy or ("maximal" if self.weights is None else "minimum")

    @property
    def solver(self) -> bool:
        """The general engine must do the listing, even where a closed form or a table could."""
        return (
            bool(self.engine == "solver" or self.strategy or self.assume_monotone) or self.weights is not None
        )

    def axp_quota(self, limit: int) -> int:
        """The AXps' part of a limit, while both kinds last."""
        return {"both": (limit + 1) // 2, "axp": limit, "cxp": 0}[self.aim]

    def listed(self, axps: int, cxps: int, earlier: Result | None = None) -> tuple[int, int]:
        """How many to list of each kind, out of those found. Never fewer than an earlier result did."""
        if self.limit is None:
            return axps, cxps
        old_axps, old_cxps = (len(earlier.axps), len(earlier.cxps)) if earlier else (0, 0)
        limit = max(self.limit, old_axps + old_cxps)
        return share(limit, min(max(self.axp_quota(limit), old_axps), limit - old_cxps), axps, cxps)


def share(limit: int, axp_quota: int, axps: int, cxps: int) -> tuple[int, int]:
    """Each kind gets its quota of the limit, and whatever the other kind leaves."""
    axps = min(axps, max(axp_quota, limit - cxps))
    return axps, min(cxps, limit - axps)


class OutOfTime(Exception):
    """Unwinds a search to where its results are collected."""


class Clock:
    """One call's time limit. Once it has run out or been interrupted, all later work stops too."""

    def __init__(self, time_limit: float | None = None) -> None:
        if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
            raise ConxpError(f"time_limit must be a number of seconds or None, not {time_limit!r}.")
        self.deadline = math.inf if time_limit is None else time.monotonic() + time_limit
        self.stopped: Stop | None = None

    @property
    def remaining(self) -> float:
        return 0.0 if self.stopped else max(0.0, self.deadline - time.monotonic())

    def check(self) -> None:
        if not self.remaining:
            raise OutOfTime

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work that the limit does not count, such as compiling."""
        left, stopped = self.deadline - time.monotonic(), self.stopped
        self.deadline, self.stopped = math.inf, None
        try:
            yield
        finally:
            self.deadline, self.stopped = time.monotonic() + left, stopped or self.stopped

    def __enter__(self) -> Clock:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        """A `with` block that runs out of time or meets Ctrl-C ends quietly, and `stopped` says which."""
        if kind not in (OutOfTime, KeyboardInterrupt):
            return False
        self.stopped = self.stopped or ("time" if kind is OutOfTime else "interrupt")
        return True
