"""Options that several commands share, and the forms in which people type them."""

import os
from pathlib import Path
from typing import Annotated

import typer

from conxp.errors import ConxpError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object. Progress goes to stderr.")]
Out = Annotated[Path | None, typer.Option(metavar="RUN", help="Save the run in this folder.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished run in that folder.")]


def listing(value: str | None) -> Path | list[str] | None:
    """A file with one item to a line, or the items themselves between commas."""
    if value is None:
        return None
    return value.split(",") if "," in value and not os.path.exists(value) else Path(value)


def captions(value: str | None) -> Path | list[str] | None:
    """A file with one template to a line, or a single template."""
    if value is None:
        return None
    return [value] if "{}" in value else Path(value)


def renaming(value: str | None) -> Path | dict[str, str] | None:
    """A table's file, or `OLD=NEW` pairs between commas."""
    if value is None:
        return None
    if "=" not in value or os.path.exists(value):
        return Path(value)
    pairs = [pair.partition("=") for pair in value.split(",") if pair.strip()]
    return {old.strip(): new for old, _, new in pairs}


def limit(value: str | None) -> int | str | None:
    if value is None:
        return "auto"
    if value.lower() in ("all", "none"):
        return None
    if not value.isdecimal():
        raise ConxpError(f"--limit is a whole number or 'all', not {value!r}.")
    return int(value)
