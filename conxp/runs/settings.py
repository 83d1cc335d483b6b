"""The choices that decide a run's results. They are checked before any image is embedded."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NoReturn

from conxp.engine.plan import ENGINES, METHODS
from conxp.errors import ConxpError, require_choice, require_count, require_options
from conxp.oracles.registry import AS_IN_PAPER, ERASERS, EraserKind, own_eraser

ORDERS = ("forward", "strength", "frequency")
MAPS_BACK = ("learned", "lstsq")

OWN = " (your own)"
"""Ends the name of an eraser or an enumerator that is the user's code. A saved run keeps only the name."""
PAPER: dict[str, Any] = {"eraser": "ortho", "assume_monotone": True, "order": "strength"}


@dataclass(frozen=True)
class Settings:
    eraser: str = "presence"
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
    top: int = 5
    """How many explanations of each kind to keep as a behaviour's findings."""
    order: str = "forward"
    """How the pool is ordered before a vocabulary is cut from it."""
    paper: bool = False
    """Follow the paper wherever the defaults depart from it."""
    map_back: str = "learned"
    """With `paper`, the way back from CLIP's space to the model's features."""
    own_eraser: EraserKind | None = None
    own_method: Callable[..., Any] | None = None

    @classmethod
    def of(cls, **options: Any) -> Settings:
        """The user's options; with `paper` among them, over the paper's."""
        if options.get("map_back") and not options.get("paper"):
            raise ConxpError("--map-back needs --paper. By default, nothing is mapped back.")
        # An order of words means nothing where the concepts are found in the images.
        preset = PAPER if options.get("paper") else {"eraser": "ortho"} if "order" in options else {}
        settings = cls().changed(**preset | options)
        if settings.eraser == "presence" and preset:
            raise ConxpError("--paper and --order go with the erasers ortho, splice and leace.")
        return settings

    def changed(self, **options: Any) -> Settings:
        require_options(options, OPTIONS)
        if "eraser" in options:
            kind = None if isinstance(options["eraser"], str) else own_eraser(options["eraser"])
            options |= {"eraser": kind.name + OWN if kind else options["eraser"], "own_eraser": kind}
        if "method" in options:
            own = options["method"] if callable(options["method"]) else None
            name = getattr(own, "__name__", "enumerator") + OWN if own else options["method"]
            options |= {"method": name, "own_method": own}
        return replace(self, **options)

    def __post_init__(self) -> None:
        for name, choices in ("eraser", ERASERS), ("method", METHODS):
            if not str(getattr(self, name)).endswith(OWN):
                require_choice(name, getattr(self, name), choices)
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
    def eraser_kind(self) -> EraserKind:
        if not self.eraser.endswith(OWN):
            return (ERASERS | AS_IN_PAPER if self.paper else ERASERS)[self.eraser]
        return self.own_eraser or EraserKind(self.eraser, lambda fitting: _unsaved("eraser"))

    @property
    def enumeration(self) -> dict[str, Any]:
        """The arguments for `explain_all`."""
        names = ("engine", "limit", "depth", "time_limit", "assume_monotone", "seed")
        method = self.own_method or _unsaved("method") if self.method.endswith(OWN) else self.method
        strategy = "paper" if self.paper and self.assume_monotone else None
        return {name: getattr(self, name) for name in names} | {"method": method, "strategy": strategy}


OPTIONS = [field.name for field in fields(Settings) if not field.name.startswith("own_")]


def _unsaved(option: str) -> NoReturn:
    raise ConxpError(
        f"This run's {option} is code, so it was not saved. Pass it: load_run(folder, {option}=...)."
    )
