"""Words' weights, as people write numbers."""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

from conxp.data.textfiles import read_table, tidy
from conxp.errors import ConxpError

Weights = Mapping[str, Any] | str | os.PathLike[str]
"""By word, or a table with the columns `concept` and `weight`."""
MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def read_weights(given: Weights) -> list[tuple[str, float]]:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        rows = read_table(given, {"concept": ("word",), "weight": ("cost",)})
        pairs = [(row.cells["concept"], row.cells["weight"]) for row in rows]
    commas = any("," in str(value) for _, value in pairs)
    return [(word, _weight(word, value, commas)) for word, value in pairs]


def _weight(word: str, value: Any, commas: bool) -> float:
    """`commas`: some weight has one, so a point need not be a decimal point either."""
    text = tidy(str(value))
    if commas and isinstance(value, str) and (found := MAYBE_THOUSANDS.fullmatch(text)):
        mark = "comma" if found[1] == "," else "point, beside weights with commas,"
        raise ConxpError(
            f"The weight of {word!r}, {text}, is ambiguous: its {mark} may mark thousands or decimals. "
            f"Write {text.replace(found[1], '')} or {text.replace('.', ',')}0."
        )
    try:
        weight = float(text.replace(",", "."))
    except ValueError:
        weight = math.nan
    if not 0 < weight < math.inf:
        raise ConxpError(f"The weight of {word!r} must be a number above 0, such as 2.5, not {value!r}.")
    return weight
