"""Who competes, and what each is allowed to see."""

import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal, get_args

from conxp.bench import baselines
from conxp.deciders import decider_of, explain_all, iter_explanations
from conxp.deciders.enumerators import Budget, Enumerator, Found
from conxp.engine.oracle import Oracle, Oracles
from conxp.engine.plan import Method, Strategy
from conxp.engine.results import Result
from conxp.errors import ConxpError, require_choice

Sight = Literal["oracle", "margins", "shortcut", "all masks", "weights"]
"""The monotone oracle; that with its margins; the model's own answer; every such answer; the model itself."""
Needs = Callable[[Oracles], bool]
"""Whether a contender can run on these oracles."""


@dataclass(frozen=True)
class Contender:
    name: str
    function: Callable[..., Any]
    """An `Enumerator`. If `together`, it takes all the oracles and gives results, or (row, found) pairs."""
    sees: Sight = "oracle"
    together: bool = False
    needs: Needs = bool


def _one_image(oracle: Oracle, budget: Budget, strategy: Strategy) -> Iterator[Found]:
    with suppress(TimeoutError):
        for event in iter_explanations(oracle, strategy=strategy, time_limit=budget.seconds):
            yield event.explanation.kind, event.explanation.concepts


def _all_images(oracles: Oracles, budget: Budget, method: Method) -> list[Result]:
    if oracles.tables:  # filled for the monotone oracle, off this contender's clock
        oracles.tables = {}
    return explain_all(oracles, method, budget.limit, budget.seconds)


def _decided_by(name: str) -> Needs:
    return lambda oracles: decider_of(oracles).name == name


def _suits_marco(oracles: Oracles) -> bool:
    if not (baselines.can_be_stated(oracles) and find_spec("cpmpy")):
        return False
    pkgutil.resolve_name("cpmpy.tools.explain")  # seconds that its trial should not pay
    return True


def _ours(name: str, sees: Sight = "oracle", method: Method = "xpenum", needs: Needs = bool) -> Contender:
    return Contender(name, partial(_all_images, method=method), sees, True, needs)


BUILT_IN = {
    contender.name: contender
    for contender in (
        _ours("closed-form", "weights", needs=_decided_by("closed-form")),
        _ours("closed-form-naive", "weights", "naive", needs=_decided_by("closed-form")),
        _ours("closed-form-xpsatenum", "weights", "xpsatenum", needs=_decided_by("closed-form")),
        _ours("table", "all masks", needs=_decided_by("table")),
        _ours("engine"),
        _ours("engine-margins", "margins", needs=lambda oracles: oracles.graded),
        _ours("engine-naive", method="naive", needs=lambda oracles: oracles.n <= 10_000),
        _ours("engine-xpsatenum", method="xpsatenum", needs=lambda oracles: len(oracles) > 1),
        *(Contender(f"single-{name}", partial(_one_image, strategy=name)) for name in get_args(Strategy)),
        Contender("pseudocode", baselines.algorithm_4),
        Contender(
            "pseudocode-shortcut", baselines.algorithm_4, "shortcut", needs=lambda o: not o.is_monotone
        ),
        Contender("pseudocode-naive", baselines.algorithm_1),
        Contender("pseudocode-xpsatenum", baselines.algorithm_2, together=True, needs=lambda o: len(o) > 1),
        Contender("hitman", baselines.hitman),
        Contender("marco", baselines.marco, "weights", needs=_suits_marco),
    )
}


def contenders_of(
    names: Iterable[str] | None, own: Mapping[str, Enumerator] | Iterable[Enumerator | str]
) -> list[Contender]:
    """The built-in ones of these names, by default all, and then the user's."""
    asked = None if names is None else list(dict.fromkeys(name.strip().lower() for name in names))
    if asked and "marco" in asked and not find_spec("cpmpy"):
        raise ConxpError("The contender marco needs CPMpy: pip install cpmpy.")
    names = list(BUILT_IN) if asked is None else asked
    for name in names:
        require_choice("A contender", name, BUILT_IN)
    chosen = [BUILT_IN[name] for name in names]
    if callable(own) or isinstance(own, str):
        own = [own]
    for label, function in own.items() if isinstance(own, Mapping) else ((None, each) for each in own):
        loaded = _load(function) if isinstance(function, str) else function
        if not callable(loaded):
            raise ConxpError(f"{function!r} is not a function. A contender is one of (oracle, budget).")
        name = label or getattr(loaded, "__name__", "own")
        if name in (contender.name for contender in chosen):
            raise ConxpError(f"Two contenders are called {name!r}. Rename one.")
        chosen.append(Contender(name, loaded))
    if not chosen:
        raise ConxpError("There are no contenders. Name some, or give a function of your own.")
    return chosen


def _load(reference: str) -> Any:
    """`file.py:function` or `package.module:function`."""
    file, _, name = reference.rpartition(":")
    if not file:
        raise ConxpError(f"Name the function too, as in {reference}:enumerate.")
    if not file.endswith(".py"):
        from conxp.models.loading.libraries import imported

        return imported(reference)
    file = os.path.expanduser(file)
    if (folder := os.path.dirname(os.path.abspath(file))) not in sys.path:
        sys.path.append(folder)  # it may import its neighbours, as a script can
    try:
        namespace = runpy.run_path(file)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise ConxpError(f"Cannot load {file}: {type(error).__name__}: {error}") from error
    if name not in namespace:
        raise ConxpError(f"{file} defines no {name!r}.")
    return namespace[name]
