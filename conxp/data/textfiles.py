"""Lists and tables as people and spreadsheets save them. Every such file is read here."""

import ast
import csv
import io
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import NamedTuple

from conxp import progress
from conxp.data.outlines import items_among
from conxp.errors import ConxpError
from conxp.files import user_path

MAX_BYTES = 256 * 2**20
MAX_LIST_BYTES = 16 * 2**20
MAX_ITEMS = 500_000
MAX_ROWS = 2_000_000
MAX_HEADER = 100_000
"""The characters of a line in which columns are looked for."""
SEPARATORS = ",;\t|"
# Pasting from a page, or joining files, leaves these behind.
INVISIBLE = re.compile("[\ufeff\u200b\u2060\xad]")
IN_BRACKETS = re.compile(
    r"""^[ \t]*(?:\w+ *[=:] *)?(?=\[(.*\] *|[^\]\n]*)$|[\[({]\s*(\d+\s*:\s*)?["'])""", re.M
)
STRING = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')(?:\s*,)?|#.*""")
CURLY = re.compile("“(.*?)”")
FILE_NAME = re.compile(r".*\.(txt|csv|tsv|json|md)|[^,;={]*(\.[a-z]\w{,4}|[/\\][^,;={]*)", re.I)
YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)

Listing = str | os.PathLike[str] | Iterable[str]
"""A file with one item to a line, the items between commas, or the items themselves."""


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def tidy(text: str) -> str:
    """Without stray spaces, and with accents composed however the system stored them."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", text)).split())


def fold(text: str) -> str:
    """What two spellings of one name have in common. A hyphen that joins no words is a sign, as in A-."""
    plain = tidy(unicodedata.normalize("NFKC", text).replace("_", " "))
    return re.sub(r"\b( ?)-+\1\b", " ", plain).casefold().removesuffix(".") or text


def squeezed(text: str) -> str:
    """Folded, and without spaces: `SeaLake` is `sea lake`, but `1-2` is not `12`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", fold(text))


def plain_answer(text: str) -> str:
    """As YES_OR_NO spells it: in lower case, with 1.0 as 1."""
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


def names_a_file(value: object) -> bool:
    """Even a missing one, whose name must not be taken for the items themselves."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return os.path.exists(os.path.expanduser(value)) or bool(FILE_NAME.fullmatch(value))


def read_list(
    source: Listing, *, phrases: bool = False, distinct: bool = True, known: Iterable[str] | None = None
) -> list[str]:
    """The items in order, without blank lines, `#` comments, headings or (if `distinct`) repeats.

    A single line is split at commas or semicolons. With `phrases`, items may hold commas (templates,
    ImageNet's class names); otherwise several cells to a line are refused as ambiguous.
    Give `known`, the items that are surely no title, where a title taken for an item would go unnoticed:
    any other line that might be one is then refused.
    """
    if not isinstance(source, str | os.PathLike):
        items = _as_given(source, ordered=not distinct)
    elif source and names_a_file(source):
        if isinstance(source, str) and (os.path.isdir(source) or not os.path.exists(user_path(source))):
            raise ConxpError(
                f"Cannot read {source}: no such file. If it is the only item, end it with a comma."
            )
        items = _listed_in(source, phrases, known)
    else:
        line = f"{source} " if "{" in str(source) else f"{source},".replace(";", ",")
        items = _in_brackets("The list", str(source)) or _items("The list", {1: line}, phrases)
    if not (items := list(filter(None, map(tidy, items)))):
        raise ConxpError(
            f"{source if source and names_a_file(source) else 'The list'} is empty. Give some items."
        )
    first: dict[str, str] = {}
    for item in items:
        first.setdefault(fold(item), item)
    return list(first.values()) if distinct else items


def _as_given(source: Iterable[object], ordered: bool) -> list[str]:
    unfit = (
        isinstance(source, Mapping | bytes) or hasattr(source, "columns") or (ordered and type(source) is set)
    )
    items = list(source) if isinstance(source, Iterable) and not unfit else [source]
    if others := [item for item in items if not isinstance(item, str | Integral)]:
        raise ConxpError(f"Give a list of strings or a file of them, and no {type(others[0]).__name__}.")
    return list(map(str, items))


def _listed_in(path: str | os.PathLike[str], phrases: bool, known: Iterable[str] | None) -> list[str]:
    text = INVISIBLE.sub("", read_text(path, MAX_LIST_BYTES))
    if max(map(text.count, "\n,;\t")) > MAX_ITEMS:
        raise ConxpError(f"{path} has over {MAX_ITEMS:,} items, the limit for a list.")
    if text.startswith("{\\rtf"):
        raise ConxpError(f"{path} is rich text (RTF). Save it as plain text.")
    raw = dict(enumerate(_lines(text), 1))
    raw = {number: line for number, line in raw.items() if not line.lstrip().startswith("#")}
    if items := _in_brackets(path, "\n".join(raw.values())):
        return items
    sure = set(map(squeezed, known or ()))
    lines = {n: bare for n, line in raw.items() if (bare := _bare(line, phrases)).strip()}
    return _items(
        path, items_among(path, lines, lambda text: squeezed(text) in sure, known is not None), phrases
    )


def _bare(line: str, phrases: bool) -> str:
    """Its indent and its text, without empty cells or a comment."""
    indent, text = line[: len(line) - len(line.lstrip())], line.strip().strip(SEPARATORS + " \xa0")
    if not phrases:  # a class may well be called 001.Albatross
        text = re.sub(r"^(\d+[.)])(?=[^\W\d])", r"\1 ", re.split(r"\s#\s", text)[0].rstrip())
    return indent + text


def _in_brackets(where: object, text: str) -> list[str]:
    """The items of a JSON, Python or NumPy list, or none if the text holds nothing of the kind."""
    if not (found := IN_BRACKETS.search(text := CURLY.sub(r'"\1"', text))):
        return []
    end = max(map(text.rfind, "])}")) + 1
    around = [*filter(None, map(str.strip, f"{text[: found.start()]}\n{text[end:]}".split("\n")))]
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        # Python would join two strings that have no comma between them.
        literal = STRING.sub(lambda part: f"{part[1]}," if part[1] else "", text[found.end() : end])
        items = ast.literal_eval(literal.replace("\\/", "/"))
        strings = isinstance(items, list | tuple) and items and all(isinstance(item, str) for item in items)
        if strings and all(line[-1] in ":.!?;" for line in around):
            for line in around:
                progress.note(f"{where}: taking {line!r} as a remark.")
            return list(items)
    raise ConxpError(f"{where} is not a Python or JSON list of strings. Give that, or one item to a line.")


def _items(where: object, lines: Mapping[int, str], phrases: bool) -> list[str]:
    items = []
    for number, line in lines.items():
        line = line if phrases else CURLY.sub(r'"\1"', line)
        separator = max(";\t" if phrases and (len(lines) > 1 or "{" in line) else ",;\t", key=line.count)
        # Quotes inside a lone item are part of it.
        plain = separator not in line and not (line[0] == line[-1] == '"')
        cells = [cell.strip() for cell in ([line] if plain else _cells(where, [line], separator)[0][1])]
        cells = [re.sub(r"^'(.*)'$", r"\1", cell) for cell in cells if cell]
        if line[0] == '"' and line.count('"') % 2:
            raise ConxpError(f"{where}, line {number}, has a quote that is never closed: {line[:80]!r}.")
        if (len(cells) > 1 and len(lines) > 1) or (not phrases and re.search(r""": |\[["']""", line)):
            raise ConxpError(
                f"{where}, line {number}, holds several items: {line[:80]!r}. Give one to a line."
            )
        items += cells
    return items


def read_table(
    path: str | os.PathLike[str],
    columns: Mapping[str, Collection[str]],
    optional: Collection[str] = (),
    or_any: bool = False,
) -> list[Row]:
    """The rows below the header, which is the first line that names every column not in `optional`.

    `columns` maps each wanted column to its other accepted names. Rows hold those columns under their wanted
    names, and every other column under its heading. With `or_any`, if no line names them, the header is the
    first of two cells or more that is as wide as the line below.
    """
    text = read_text(path)
    if text.count("\n") > MAX_ROWS + 100:  # the header and a title are no rows
        raise ConxpError(f"{path} has over {MAX_ROWS:,} rows, the limit for a table. Give a sample of them.")
    lines = _lines(text)
    names = {fold(name): column for column, others in columns.items() for name in (column, *others)}
    required = [column for column in columns if column not in optional]
    fallback = None
    for top, line in enumerate(line[:MAX_HEADER] for line in lines[:50]):
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            header = [tidy(cell) for cell in _cells(path, [line], separator)[0][1]]
            folded = list(map(fold, header))
            for column in columns:  # of several candidates, the wanted name wins, then the first
                found = [
                    name for name in (fold(column), *folded) if name in folded and names.get(name) == column
                ]
                if found:
                    header[folded.index(found[0])] = column
            if all(column in header for column in required) and not _is_title(lines[top:], separator, header):
                return _rows(path, lines, top, separator, header, columns)
            if or_any and not fallback and sum(map(bool, header)) > 1 and not line.startswith("#"):
                below = _cells(path, [next(filter(str.strip, lines[top + 1 :]), "")[:MAX_HEADER]], separator)[
                    0
                ][1]
                fallback = (top, separator, header) if len(below) == len(header) else None
    if fallback:
        return _rows(path, lines, *fallback, columns)
    raise ConxpError(f"{path} needs a header line with the columns {', '.join(required)}.")


def _is_title(lines: list[str], separator: str, header: list[str]) -> bool:
    """A lone word above wider lines is their title, even if it is the name of a column."""
    return sum(map(bool, header)) == 1 and any(separator in line.strip(separator) for line in lines[1:4])


def _rows(
    path: object, lines: list[str], top: int, separator: str, header: list[str], wanted: Collection[str]
) -> list[Row]:
    if repeated := [name for name, count in Counter(map(fold, header)).items() if name and count > 1]:
        raise ConxpError(f"{path} has two columns named {repeated[0]!r}. Remove or rename one.")
    (_, heading), *body = _cells(path, lines[top:], separator)
    rows = []
    for number, raw in body:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or raw == heading or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        for name, cell in zip(header, raw, strict=False):
            # A remark may run over several lines, but not over what would be a whole row.
            if "\n" in cell and (
                (name in wanted and "\n" in cell.strip()) or cell.count(separator) >= len(header) - 1
            ):
                line = top + number - "".join(raw).removesuffix("\n").count("\n")
                raise ConxpError(f"{path}, line {line}, has a quote that is not closed on it: {cell[:40]!r}.")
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
