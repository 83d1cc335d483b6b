"""Tables of results: how they are named, and how they are saved."""

from __future__ import annotations

import csv
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conxp.errors import ConxpError
from conxp.files import user_path, write_output

if TYPE_CHECKING:
    from pandas import DataFrame

FORMULA_STARTS = ("=", "+", "-", "@")


def table(metric: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> DataFrame:
    """`conxp.plot` knows a table by its `attrs["metric"]`."""
    import pandas

    frame = pandas.DataFrame(list(rows), columns=list(columns))
    frame.attrs["metric"] = metric
    return frame


def records(frame: DataFrame) -> list[dict[str, Any]]:
    """The rows as JSON has them, with null for NaN."""
    return json.loads(frame.to_json(orient="records"))


def write_csv(frame: DataFrame, path: str | os.PathLike[str]) -> Path:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return write_output(path, _csv(frame))


def _csv(frame: DataFrame) -> bytes:
    safe = frame.rename(columns=_as_text)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(_as_text)
    content = safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    return content.encode("utf-8-sig", "backslashreplace")


def write_tables(frames: Sequence[DataFrame], folder: str | os.PathLike[str], beside: str = "") -> list[Path]:
    """Each as METRIC.csv. The user did not choose these names, so only conxp's own files are replaced.

    `beside` is the suffix of a file that the caller will write next to each.
    """
    paths = [user_path(folder) / f"{frame.attrs['metric']}.csv" for frame in frames]
    for frame, path in zip(frames, paths, strict=True):
        taken = [each for each in (path, path.with_suffix(beside or ".csv")) if os.path.exists(each)]
        if taken and not _starts_with(path, _csv(frame.head(0))):
            raise ConxpError(
                f"{taken[0]} is not a file that conxp wrote, so it stays. Choose another folder."
            )
    return [write_csv(frame, path) for frame, path in zip(frames, paths, strict=True)]


def _starts_with(path: Path, header: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(header)) == header
    except OSError:
        return False


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS) else cell
