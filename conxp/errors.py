"""The one error that conxp raises for bad input."""

from collections.abc import Iterable


class ConxpError(ValueError):
    """Input that conxp cannot use. The message names the cause and, where there is one, the remedy."""


def require_choice(option: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise ConxpError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
