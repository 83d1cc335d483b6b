"""Lists and tables as people and spreadsheets save them. Every such file is read here."""

from __future__ import annotations

import csv
import io
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from conxp.errors import ConxpError
from conxp.vision import progress

MAX_BYTES = 256 * 2**20
SEPARATORS = ",;\t|"
# A first line that is one of these names the list, and is not an item of it.
HEADINGS = frozenset(
    {"concept", "concepts", "word", "words", "term", "terms", "vocabulary", "template", "templates"}
    | {"class", "classes", "class name", "class names", "label", "labels", "name", "names"}
)
TITLE = re.compile(
    r"^[^{]*(:$|\b(concepts|words|vocabulary|classes|labels|templates|prompts|list)\b[^{]*$)", re.I
)

Listing = str | os.PathLike[str] | Iterable[str]
"""A file with one item to a line, or the items themselves."""


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def tidy(text: str) -> str:
    """Without stray spaces, and with accents composed however the system stored them."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold(text: str) -> str:
    """What two spellings of one name have in common."""
    plain = unicodedata.normalize("NFKC", text).replace("_", " ").replace("-", " ")
    return tidy(plain).casefold().removesuffix(".") or text


def read_text(path: str | os.PathLike[str]) -> str:
    path = Path(path).expanduser()
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConxpError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a list or a table.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConxpError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConxpError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8').")
    return text


def read_list(source: Listing, *, phrases: bool = False, distinct: bool = True) -> list[str]:
    """The items in order, without blank lines, `#` comments, a heading or (if `distinct`) repeats.

    A file of a single line is split at commas or semicolons. With `phrases`, items may hold commas
    (templates, ImageNet's class names); otherwise several cells to a line are refused as ambiguous.
    """
    if isinstance(source, str | os.PathLike):
        items, where = _listed_in(source, phrases), str(source)
    else:
        items, where = [item for item in (tidy(str(item)) for item in source) if item], "The list"
    if not items:
        raise ConxpError(f"{where} is empty. Give one item to a line.")
    first: dict[str, str] = {}
    for item in items:
        first.setdefault(fold(item), item)
    return list(first.values()) if distinct else items


def _listed_in(path: str | os.PathLike[str], phrases: bool) -> list[str]:
    lines = [(number, line.strip(SEPARATORS + " \xa0")) for number, line in _lines(read_text(path))]
    lines = [(number, line) for number, line in lines if line and not line.startswith("#")]
    headings = [i for i, (_, line) in enumerate(lines[:4]) if fold(line.strip('":')) in HEADINGS]
    # Below a title, a heading stands apart from it. In an unbroken list, "label" is a word like any other.
    if headings and (headings[0] == 0 or lines[headings[0]][0] > lines[0][0] + headings[0]):
        above = headings[0] + 1
    else:
        above = int(len(lines) > 1 and bool(TITLE.search(lines[0][1])))
    for _, line in lines[:above]:
        progress.note(f"{path}: taking {line!r} as a title.")
    lines = lines[above:]
    items = []
    for number, line in lines:
        separators = ";\t" if phrases and (len(lines) > 1 or "{" in line) else ",;\t"
        separator = max(separators, key=line.count)
        # Quotes inside a lone item are part of it.
        plain = separator not in line and not (line[0] == line[-1] == '"')
        cells = [tidy(cell) for cell in ([line] if plain else _cells(path, [line], separator)[0][1])]
        cells = list(filter(None, cells))
        if len(cells) > 1 and len(lines) > 1:
            raise ConxpError(f"{path}, line {number}, holds several items: {line!r}. Give one to a line.")
        items += cells
    return items


def read_table(
    path: str | os.PathLike[str], columns: Mapping[str, Collection[str]], optional: Collection[str] = ()
) -> list[Row]:
    """The rows below the header, which is the first line that names every column not in `optional`.

    `columns` maps each wanted column to its other accepted names. Rows hold those columns under their wanted
    names, and every other column under its folded heading.
    """
    lines = [line for _, line in _lines(read_text(path))]
    names = {fold(name): column for column, others in columns.items() for name in (column, *others)}
    required = [column for column in columns if column not in optional]
    for top, line in enumerate(lines[:50]):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            header = [fold(cell) for cell in _cells(path, [line], separator)[0][1]]
            for column in columns:  # of several candidates, the wanted name wins, then the first
                found = [
                    name for name in (fold(column), *header) if name in header and names.get(name) == column
                ]
                if found:
                    header[header.index(found[0])] = column
            if all(column in header for column in required) and not _is_title(lines[top:], separator, header):
                return _rows(path, lines, top, separator, header)
    raise ConxpError(f"{path} needs a header line with the columns {', '.join(required)}.")


def _is_title(lines: list[str], separator: str, header: list[str]) -> bool:
    """A lone word above wider lines is their title, even if it is the name of a column."""
    return sum(map(bool, header)) == 1 and any(separator in line.strip(separator) for line in lines[1:4])


def _rows(path: object, lines: list[str], top: int, separator: str, header: list[str]) -> list[Row]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise ConxpError(f"{path} has two columns named {repeated[0]!r}. Remove or rename one.")
    (_, titles), *body = _cells(path, lines[top:], separator)
    rows = []
    for number, raw in body:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or raw == titles or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if any("\n" in cell and separator in cell for cell in raw[-1:]) and number == len(lines) - top:
            raise ConxpError(f"{path} has a quote that is never closed, at {cells[-1][:40]!r}.")
        if any(cells[len(header) :]):
            raise ConxpError(
                f"{path}, line {top + number}, has more cells than the header. "
                f"Put quotes around a value that holds {separator!r}."
            )
        cells += [""] * len(header)
        rows.append(
            Row(top + number, {name: cell for name, cell in zip(header, cells, strict=False) if name})
        )
    if not rows:
        raise ConxpError(f"{path} has no rows below its header.")
    return rows


def _lines(text: str) -> list[tuple[int, str]]:
    return [
        (number, "" if line.startswith("```") else line) for number, line in enumerate(text.split("\n"), 1)
    ]


def _cells(path: object, lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO("\n".join(lines) + "\n"), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise ConxpError(f"{path} cannot be read as a table: {error}. Check its quotes.") from error
