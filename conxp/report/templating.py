"""The templates, and the functions that they call."""

import base64
import io
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2
import numpy as np
from PIL import Image

from conxp import __version__
from conxp.behaviors.cells import FEW_IMAGES
from conxp.report import proofs
from conxp.report.catalogue import OUTCOMES, as_text
from conxp.runs.cause import Cause
from conxp.wording import percent, plural

TEMPLATES = Path(__file__).parent / "templates"


def source(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def share(count: int, total: int) -> str:
    """A share of a few images would claim too much, so they get the count alone."""
    counted = f"{count:,} of {total:,}"
    return counted if total < FEW_IMAGES else f"{counted} ({percent(count, total)})"


def uri(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def shape(jpeg: bytes) -> float:
    width, height = Image.open(io.BytesIO(jpeg)).size
    return round(width / height, 4)


def anchor(kind: str, name: str) -> str:
    """By name, so that a link means the same in the page of another run."""
    return f"{kind}={quote(as_text(name), safe='')}"


def link(view: str = "images", **filters: str | None) -> str:
    """To a gallery or an image. The script reads the filters."""
    given = {key: as_text(value) for key, value in filters.items() if value is not None}
    return f"#{view}?{urlencode(given, quote_via=quote, safe='/')}"


def trials(cause: Cause) -> list[list[tuple[bytes, int]]]:
    """The kept pictures as they were, edited and with the control, each with its answer.

    Those that the edit turned come first, with the classes taking turns.
    """
    if cause.experiment is None or cause.answers is None:
        return []
    jpegs = cause.experiment.examples
    was, edited, control = answers = cause.answers[:, : len(jpegs)]
    idle = (edited != cause.output) | (control == cause.output)
    earlier = np.tril((was[:, None] == was) & ~idle, -1).sum(1)
    return [[*zip(jpegs[i], answers[:, i], strict=True)] for i in np.lexsort((-was, earlier, idle))]


def costliest_first(scores: Mapping[str, Mapping[str, int]]) -> list[str]:
    """The classes that a fix costs right answers, and then those that it gains the most."""
    changes = {name: score["after"] - score["before"] for name, score in scores.items()}
    return sorted(changes, key=lambda name: (changes[name] >= 0, -abs(changes[name])))


@cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    functions = anchor, costliest_first, link, percent, plural, shape, share, trials, uri, zip, np.bincount
    made.globals.update({function.__name__: function for function in functions})
    made.globals.update(version=__version__, few=FEW_IMAGES, proofs=proofs, outcomes=OUTCOMES)
    made.filters["number"] = "{:,}".format
    return made
