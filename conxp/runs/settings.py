"""The choices that decide a run's results. They are checked before any image is embedded."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from conxp.deciders.dispatch import ENGINES
from conxp.engine.plan import METHODS
from conxp.errors import ConxpError, require_choice, require_count
from conxp.oracles import ERASERS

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
    """Seconds of enumeration for each behaviour. Ranking by coverage gets as long again for each kind."""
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
        not_counts = {"size": (None,), "limit": (None, "auto")}
        for name in "size", "depth", "top", "limit", "seed":
            if (count := getattr(self, name)) not in not_counts.get(name, ()):
                require_count(name, count, 0 if name == "seed" else 1)
                object.__setattr__(self, name, int(count))  # the manifest's JSON takes none of NumPy's
        if self.time_limit is not None and not self.time_limit > 0:
            raise ConxpError(f"time_limit must be above 0 seconds, not {self.time_limit!r}.")

    @property
    def enumeration(self) -> dict[str, Any]:
        """The arguments for `explain_all`."""
        names = ("method", "engine", "limit", "depth", "time_limit", "assume_monotone", "seed")
        strategy = "paper" if self.paper and self.assume_monotone else None
        return {name: getattr(self, name) for name in names} | {"strategy": strategy}
