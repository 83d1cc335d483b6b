"""Options that several commands share, and the forms in which people type them."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from conxp.errors import ConxpError

TEXT_FILES = (".txt", ".csv", ".tsv", ".json", ".md")

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object. Progress goes to stderr.")]
Out = Annotated[Path | None, typer.Option(metavar="RUN", help="Save the run in this folder.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished run in that folder.")]


def listing(value: str | None) -> Path | list[str] | None:
    """A file with one item to a line, or the items themselves between commas."""
    if value is None:
        return None
    if _names_a_file(value):
        return Path(value)
    if len(items := re.split("[,;]", value)) == 1:
        raise ConxpError(f"There is no file {value!r}. If it is the only item, end it with a comma.")
    return items


def captions(value: str | None) -> Path | list[str] | None:
    """A file with one template to a line, or a single template."""
    if value is None:
        return None
    return Path(value) if _names_a_file(value) else [value]


def renaming(value: str | None) -> Path | dict[str, str] | None:
    """A table's file, or `OLD=NEW` pairs between commas."""
    if value is None:
        return None
    if "=" not in value or _names_a_file(value):
        return Path(value)
    pairs = [pair.partition("=") for pair in re.split("[,;]", value) if pair.strip()]
    names: dict[str, str] = {}
    for old, equals, new in pairs:
        if not equals:
            raise ConxpError(
                f"{old!r} has no =. Give pairs such as a=b,c=d; one with a comma needs a CSV file."
            )
        if names.setdefault(old.strip(), new) != new:
            raise ConxpError(f"{old.strip()!r} is given two values. Keep one.")
    return names


def _names_a_file(value: str) -> bool:
    """Even a missing one, whose name must not be taken for the words themselves."""
    return os.path.exists(os.path.expanduser(value)) or value.lower().endswith(TEXT_FILES)


def limit(value: str | None) -> int | str | None:
    if value is None:
        return "auto"
    if value.lower() in ("all", "none"):
        return None
    if not value.isdecimal():
        raise ConxpError(f"--limit is a whole number or 'all', not {value!r}.")
    return int(value)
