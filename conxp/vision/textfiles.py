"""Lists and tables as people and spreadsheets save them. Every such file is read here."""

from __future__ import annotations

import csv
import io
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from conxp.errors import ConxpError
from conxp.vision import progress, titles
from conxp.vision.files import user_path

MAX_BYTES = 256 * 2**20
MAX_LIST_BYTES = 16 * 2**20
MAX_ITEMS = 500_000
MAX_ROWS = 2_000_000
MAX_HEADER = 100_000
"""The characters of a line in which columns are looked for."""
SEPARATORS = ",;\t|"
# Pasting from a page, or joining files, leaves these behind.
INVISIBLE = re.compile("[\ufeff\u200b\u2060\xad]")
YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)

Listing = str | os.PathLike[str] | Iterable[str]
"""A file with one item to a line, or the items themselves."""


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def tidy(text: str) -> str:
    """Without stray spaces, and with accents composed however the system stored them."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", text)).split())


def fold(text: str) -> str:
    """What two spellings of one name have in common."""
    plain = unicodedata.normalize("NFKC", text).replace("_", " ").replace("-", " ")
    return tidy(plain).casefold().removesuffix(".") or text


def squeezed(text: str) -> str:
    """Folded, and without spaces: `SeaLake` is `sea lake`."""
    return fold(text).replace(" ", "")


def plain_answer(text: str) -> str:
    """As YES_OR_NO spells it: in lower case, with 1.0 as 1. `fold` would also make a yes of -1."""
    try:
        return f"{float(text.replace(',', '.')):g}"
    except ValueError:
        return tidy(text).casefold().replace("_", " ").removesuffix(".")


def read_text(path: str | os.PathLike[str], most_bytes: int = MAX_BYTES) -> str:
    path = user_path(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            # A pipe has no size until it is read.
            if path.stat().st_size > most_bytes or len(text := file.read(most_bytes + 1)) > most_bytes:
                raise ConxpError(f"{path} is over {most_bytes >> 20} MiB, the limit for a file of its kind.")
    except OSError as error:
        raise ConxpError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ConxpError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8').")
    return text


def read_list(
    source: Listing, *, phrases: bool = False, distinct: bool = True, known: Iterable[str] | None = None
) -> list[str]:
    """The items in order, without blank lines, `#` comments, a title or (if `distinct`) repeats.

    A file of a single line is split at commas or semicolons. With `phrases`, items may hold commas
    (templates, ImageNet's class names); otherwise several cells to a line are refused as ambiguous.
    Give `known`, the items that are surely no title, where a title taken for an item would go unnoticed:
    any other first line that might be one is then refused.
    """
    if isinstance(source, str | os.PathLike):
        items, where = _listed_in(source, phrases, known), str(source)
    else:
        items, where = [item for item in (tidy(str(item)) for item in source) if item], "The list"
    if not items:
        raise ConxpError(f"{where} is empty. Give one item to a line.")
    first: dict[str, str] = {}
    for item in items:
        first.setdefault(fold(item), item)
    return list(first.values()) if distinct else items


def _listed_in(path: str | os.PathLike[str], phrases: bool, known: Iterable[str] | None) -> list[str]:
    text = INVISIBLE.sub("", read_text(path, MAX_LIST_BYTES))
    if max(map(text.count, "\n,;\t")) > MAX_ITEMS:
        raise ConxpError(f"{path} has over {MAX_ITEMS:,} items, the limit for a list.")
    if text.startswith("{\\rtf"):
        raise ConxpError(f"{path} is rich text (RTF). Save it as plain text.")
    if Path(path).suffix.lower() == ".json":
        return _json_list(path, text)
    lines = [
        titles.Line(number, bare)
        for number, line in enumerate(_lines(text), 1)
        if (bare := line.strip().strip(SEPARATORS + " \xa0")) and not bare.startswith("#")
    ]
    lines = [line for line in _below_title(path, lines, known) if not titles.RULE.fullmatch(line.text)]
    if all(titles.BULLET.match(line.text) for line in lines):
        lines = [titles.Line(number, titles.BULLET.sub("", line)) for number, line in lines]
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


def _below_title(path: object, lines: list[titles.Line], known: Iterable[str] | None) -> list[titles.Line]:
    if not lines or titles.is_marked_as_item(lines) or squeezed(lines[0].text) in map(squeezed, known or ()):
        return lines
    above = titles.title_length(lines)
    for _, line in lines[:above]:
        progress.note(f"{path}: taking {line!r} as a title.")
    if not above and known is not None and (doubt := titles.doubt_about_first(lines)):
        raise ConxpError(
            f"{path}, line {lines[0].number}: {lines[0].text[:80]!r} {doubt}, so it may be a title. If it "
            "is, put # before it. If it is an item, put it in double quotes."
        )
    return lines[above:]


def _json_list(path: object, text: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        items = json.loads(text)
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return list(filter(None, map(tidy, items)))
    raise ConxpError(f"{path} is not a JSON list of strings. Give that, or text with one item to a line.")


def read_table(
    path: str | os.PathLike[str], columns: Mapping[str, Collection[str]], optional: Collection[str] = ()
) -> list[Row]:
    """The rows below the header, which is the first line that names every column not in `optional`.

    `columns` maps each wanted column to its other accepted names. Rows hold those columns under their wanted
    names, and every other column under its folded heading.
    """
    text = read_text(path)
    if text.count("\n") > MAX_ROWS + 100:  # the header and a title are no rows
        raise ConxpError(f"{path} has over {MAX_ROWS:,} rows, the limit for a table. Give a sample of them.")
    lines = _lines(text)
    names = {fold(name): column for column, others in columns.items() for name in (column, *others)}
    required = [column for column in columns if column not in optional]
    for top, line in enumerate(line[:MAX_HEADER] for line in lines[:50]):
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
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise ConxpError(f"{path} has two columns named {repeated[0]!r}. Remove or rename one.")
    (_, heading), *body = _cells(path, lines[top:], separator)
    rows = []
    for number, raw in body:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or raw == heading or (cells[0].startswith("#") and not any(cells[1:])):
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


def _lines(text: str) -> list[str]:
    return ["" if line.startswith("```") else line for line in text.split("\n")]


def _cells(path: object, lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO("\n".join(lines) + "\n"), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise ConxpError(f"{path} cannot be read as a table: {error}. Check its quotes.") from error
