"""Options that several commands share, and the forms in which people type them."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from conxp.data.textfiles import names_a_file
from conxp.errors import ConxpError


def _page(path: Path | None) -> Path | None:
    """A slip must not put the page in place of some other file."""
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise ConxpError(f"The report is one HTML file, so its name must end in .html, unlike {path}.")
    return path


Json = Annotated[bool, Option("--json", help="Print one JSON object. Progress goes to stderr.")]
Out = Annotated[Path | None, Option(metavar="RUN", help="Save the run in this folder.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a finished run in that folder.")]
SavedRun = Annotated[Path, Argument(metavar="RUN", help="A folder that `conxp explain --out` saved.")]
Moved = Annotated[
    Path | None, Option(metavar="DIR", help="Where the run's images are now, if they have moved.")
]
Page = Annotated[
    Path | None,
    Option(metavar="FILE", callback=_page, help="Write the HTML report here. Default: RUN/report.html."),
]
FixPage = Annotated[
    Path | None,
    Option(metavar="FILE", callback=_page, help="Also write the run's report here, with this fix's result."),
]
NoReport = Annotated[bool, Option("--no-report", help="Write no HTML report.")]
Eraser = Annotated[
    str | None,
    Option(metavar="NAME", help="How concepts are erased: presence (the default), ortho, splice or leace."),
]
SameModel = Annotated[
    str | None, Option(metavar="NAME", help="The run's model again, if it is code that a run may not import.")
]
Seed = Annotated[int, Option(metavar="N", help="For every random choice.")]


def own_concepts(words: Any, examples: list[str] | None, columns: list[str] | None) -> dict[str, Any]:
    from conxp.concepts.sources import Column
    from conxp.concepts.words import read_words

    concepts: dict[str, Any] = {word: word for word in read_words(words)} if words else {}
    for given in examples or ():
        name, folder = (
            (Path(given).absolute().name, given)
            if "=" not in given or os.path.isdir(given)
            else given.split("=", 1)
        )
        concepts[name] = Path(folder)
    return concepts | {given: Column(*given.split("=", 1)) for given in columns or ()}


def captions(value: str) -> Path | list[str]:
    """A file with one template to a line, or a single template."""
    return Path(value) if names_a_file(value) else [value]


def renaming(value: str | None) -> Path | dict[str, str] | None:
    """A table's file, or `OLD=NEW` pairs between commas."""
    if value is None:
        return None
    if "=" not in value or names_a_file(value):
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


def separated(*values: str | None) -> list[str]:
    """The distinct items of an option that takes them between commas, by being repeated, or both."""
    items = (item.strip() for value in values for item in (value or "").split(","))
    return list(dict.fromkeys(filter(None, items)))


def erasers(values: list[str] | None) -> list[str]:
    return separated(*map(str.lower, values or ()))


def count_or_all(option: str, value: str) -> int | None:
    if value.lower() in ("all", "none"):
        return None
    if not value.isdecimal():
        raise ConxpError(f"{option} is a whole number or 'all', not {value!r}.")
    return int(value)
