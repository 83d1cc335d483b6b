"""Tables of results: how they are named, and how they are saved."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conxp.vision.files import write_output

if TYPE_CHECKING:
    from pandas import DataFrame

FORMULA_STARTS = ("=", "+", "-", "@")


def table(metric: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> DataFrame:
    """`conxp.plot` knows a table by its `attrs["metric"]`."""
    import pandas

    frame = pandas.DataFrame(list(rows), columns=list(columns))
    frame.attrs["metric"] = metric
    return frame


def write_csv(frame: DataFrame, path: str | os.PathLike[str]) -> Path:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.rename(columns=_as_text)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(_as_text)
    content = safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    return write_output(path, content.encode("utf-8-sig", "backslashreplace"))


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
