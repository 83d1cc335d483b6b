"""A run as one HTML file that needs no network, server or script."""

from __future__ import annotations

import base64
import html
import os
from collections.abc import Mapping
from pathlib import Path

import jinja2

from conxp import __version__, progress
from conxp.behaviors.cells import FEW_IMAGES
from conxp.data.cache import cache_folder, digest
from conxp.files import user_path, write_output
from conxp.report import sections as parts
from conxp.report.matrix import confusion_matrix
from conxp.report.thumbnails import make_thumbnails, pack_thumbnails, read_thumbnails
from conxp.runs.run import Run
from conxp.runs.storage.folders import MANIFEST, REPORT, STAGING, THUMBNAILS, holding
from conxp.runs.storage.saving import load_run, manifests
from conxp.runs.summary import falls_short
from conxp.wording import percent, plural

FRAME = '<iframe sandbox title="conxp report" style="width:100%;height:760px;border:0" srcdoc="{}"></iframe>'
MOST_LISTED = 1500
"""Behaviours in the table of those without a section."""


def write_report(
    run: Run | str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    thumbnails: bool = True,
) -> Path:
    """Writes the page and returns its path. `run` is a run, or the folder of a saved one.

    folder: where the run is saved. It keeps the thumbnails, and the page too unless `path` is given. With
        neither, the page goes in the cache.
    thumbnails: False leaves every picture out, for a page that may be shared more widely than the images.
    """
    if not isinstance(run, Run):
        folder, run = run, load_run(run)
    home = None if folder is None else user_path(folder)
    saved = read_thumbnails(home / THUMBNAILS) if home else {}
    ours = None
    if home and os.access(home, os.W_OK) and ((home / MANIFEST).exists() or (home / STAGING).exists()):
        ours = manifests.get(run) or {file.read_bytes() for file in home.glob(MANIFEST)}
    page, pictures = _render(run, saved, thumbnails)
    content = page.encode()
    if path is None:
        path = home / REPORT if home else cache_folder() / "reports" / f"{digest(content).hex()[:12]}.html"
    if home is None or ours is None:
        return write_output(path, content)
    with holding(home, ours):
        written = write_output(path, content)
        if pictures.keys() - saved.keys():
            write_output(home / THUMBNAILS, pack_thumbnails(saved | pictures))
    return written


def report_html(run: Run, thumbnails: bool = True, framed: bool = False) -> str:
    """`framed` puts the page in a frame, so that it can stand inside another, such as a notebook."""
    page = _render(run, {}, thumbnails, framed)[0]
    return FRAME.format(html.escape(page)) if framed else page


def _render(
    run: Run, saved: Mapping[bytes, bytes], thumbnails: bool, framed: bool = False
) -> tuple[str, dict[bytes, bytes]]:
    images, sections = run.subject.images, parts.build_sections(run)
    # The opening's pictures come first, in case not all fit.
    wanted = [row for s in sections for row in s.pictures] + [row for s in sections for row in s.rows()]
    pictures = make_thumbnails(images, wanted, saved) if thumbnails else {}
    missing = len(set(wanted) - set(pictures)) * thumbnails
    if missing:
        progress.note(
            f"The report leaves out {missing:,} thumbnails: their images are gone, changed or too many."
        )
    page = (
        _environment()
        .get_template("page.html")
        .render(
            run=run,
            subject=run.subject,
            sections=sections[: parts.DETAILED + MOST_LISTED],
            matrix=confusion_matrix(run),
            pictures={row: base64.b64encode(jpeg).decode() for row, jpeg in pictures.items()},
            missing=missing,
            guarantees={guarantee for section in sections for guarantee in section.guarantees()},
            framed=framed,
        )
    )
    page = page.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return page, {images.keys[row]: jpeg for row, jpeg in pictures.items()}


def share(count: int, total: int) -> str:
    """A share of a few images would claim too much, so they get the count alone."""
    counted = f"{count:,} of {total:,}"
    return counted if total < FEW_IMAGES else f"{percent(count, total)} ({counted})"


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("conxp.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(percent=percent, share=share, plural=plural, zip=zip, falls_short=falls_short)
    environment.globals.update(
        version=__version__, few=FEW_IMAGES, top=parts.TOP, half=parts.HALF, pictured=parts.PICTURED
    )
    environment.filters["number"] = "{:,}".format
    return environment
