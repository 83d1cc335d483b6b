"""The choices that decide a run's results. They are checked before any image is embedded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from conxp.errors import ConxpError, require_choice

ERASERS = ("ortho", "splice", "leace")
METHODS = ("xpenum", "naive", "xpsatenum")
ENGINES = ("auto", "solver", "closed-form")
ORDERS = ("forward", "strength", "frequency")
MAPS_BACK = ("learned", "lstsq")


@dataclass(frozen=True)
class Settings:
    eraser: str = "ortho"
    size: int | None = None
    """The number of words to select. None lets each behaviour's share of explained images decide."""
    method: str = "xpenum"
    engine: str = "auto"
    limit: int | Literal["auto"] | None = "auto"
    """Explanations for each image: None is all, and "auto" is 250, or all for the naive method."""
    depth: int = 2
    time_limit: float | None = None
    """Seconds of enumeration for each behaviour."""
    assume_monotone: bool = False
    seed: int = 0
    top: int = 10
    """How many explanations of each kind to keep as a behaviour's findings."""
    order: str = "forward"
    """How the pool is ordered before a vocabulary is cut from it."""
    paper: bool = False
    """Follow the paper wherever the defaults depart from it."""
    map_back: str = "learned"
    """With `paper`, the way back from CLIP's space to the model's features."""

    @classmethod
    def of(cls, **options: Any) -> Settings:
        """The user's options; with `paper` among them, over the paper's."""
        if options.get("map_back") and not options.get("paper"):
            raise ConxpError("--map-back needs --paper. By default, nothing is mapped back.")
        papers: dict[str, Any] = (
            {"assume_monotone": True, "order": "strength"} if options.get("paper") else {}
        )
        return cls(**(papers | options))

    def __post_init__(self) -> None:
        require_choice("eraser", self.eraser, ERASERS)
        require_choice("method", self.method, METHODS)
        require_choice("engine", self.engine, ENGINES)
        require_choice("order", self.order, ORDERS)
        require_choice("map_back", self.map_back, MAPS_BACK)
        counts = {"size": self.size, "depth": self.depth, "top": self.top, "limit": self.limit}
        for name, count in counts.items():
            if count not in (None, "auto") and not (isinstance(count, int) and count > 0):
                raise ConxpError(f"{name} must be a whole number above 0, not {count!r}.")
        if self.time_limit is not None and not self.time_limit > 0:
            raise ConxpError(f"time_limit must be above 0 seconds, not {self.time_limit!r}.")
        if self.seed < 0:
            raise ConxpError(f"seed must be 0 or more, not {self.seed!r}.")

    @property
    def enumeration(self) -> dict[str, Any]:
        """The arguments for `explain_all`."""
        names = ("method", "engine", "limit", "depth", "time_limit", "assume_monotone", "seed")
        strategy = "paper" if self.paper and self.assume_monotone else None
        return {name: getattr(self, name) for name in names} | {"strategy": strategy}
