"""The one error that conxp raises for bad input, and the commonest checks that raise it."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral


class ConxpError(ValueError):
    """Input that conxp cannot use. The message names the cause and, where there is one, the remedy."""


def require_choice(option: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise ConxpError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_options(given: Iterable[str], known: Iterable[str]) -> None:
    known = list(known)
    if unknown := sorted(set(given) - set(known)):
        hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(unknown[0], known, 1))
        raise ConxpError(f"There is no option {unknown[0]!r}.{hint}")


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        floor = " above 0" if least == 1 else f", {least} or more"
        span = floor if most == math.inf else f" from {least} to {most:,}"
        raise ConxpError(f"{name} must be a whole number{span}, not {value!r}.")
