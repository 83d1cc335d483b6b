"""A run as one HTML file that needs no network or server, and no script to read its findings."""

from __future__ import annotations

import base64
import hashlib
import html
import os
from collections.abc import Iterator, Mapping
from datetime import date
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from conxp import progress
from conxp.behaviors.cells import FEW_IMAGES
from conxp.data.cache import cache_folder, digest
from conxp.errors import ConxpError
from conxp.files import user_path, write_output
from conxp.report import proofs
from conxp.report.catalogue import Catalogue, as_text
from conxp.report.index import index_page
from conxp.report.matrix import confusion_matrix
from conxp.report.places import find_places
from conxp.report.templating import environment, source, uri
from conxp.report.thumbnails import MOST_BYTES, make_thumbnails, pack_thumbnails, read_thumbnails
from conxp.runs.multi_label import MultiLabelRun, folder_of
from conxp.runs.run import Run
from conxp.runs.steps import Steps
from conxp.runs.storage.folders import MANIFEST, REPORT, STAGING, THUMBNAILS, holding
from conxp.runs.storage.saving import load_run, manifests
from conxp.runs.summary import EXAMPLES

if TYPE_CHECKING:
    from conxp.causes.fixing import Fix

FRAME = (
    '<iframe sandbox="allow-scripts" title="conxp report" style="width:100%;height:800px;border:0" '
    'srcdoc="{}"></iframe>'
)
PAGE_BYTES = 19_000_000
FRAMED_BYTES = 1_500_000
"""Of thumbnails. A notebook keeps every output in its own file."""
LEADING, PICTURED = 3, 12
"""Causes that are shown in full, and with pictures."""
DATA = "<!-- data -->"


def write_report(
    run: Run | str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    folder: str | os.PathLike[str] | None = None,
    thumbnails: bool = True,
    fix: Fix | None = None,
) -> Path:
    """Writes the page and returns its path. `run` is a run, or the folder of a saved one.

    folder: where the run is saved. It keeps the thumbnails, and the page too unless `path` is given. With
        neither, the page goes in the cache.
    thumbnails: False leaves every picture out. The images' paths stay.
    fix: a fix of this run, whose gains and costs the page then shows.
    """
    if not isinstance(run, Run):
        folder, run = run, load_run(run)
    if fix and not np.array_equal(fix.subject.features, run.subject.features):
        raise ConxpError("That fix is of another run. Give the run that `fix` was given.")
    home = None if folder is None else user_path(folder)
    if isinstance(run, MultiLabelRun):
        return _write_pages(run, None if path is None else user_path(path), home, thumbnails, fix)
    saved = read_thumbnails(home / THUMBNAILS) if home else {}
    ours = None
    if home and os.access(home, os.W_OK) and ((home / MANIFEST).exists() or (home / STAGING).exists()):
        ours = manifests.get(run) or {file.read_bytes() for file in home.glob(MANIFEST)}
    page, pictures = _render(run, home, saved, thumbnails, fix=fix)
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


def _write_pages(
    run: MultiLabelRun, path: Path | None, home: Path | None, thumbnails: bool, fix: Fix | None
) -> Path:
    """Each output's page goes in its folder, or if the front page is elsewhere, in a folder beside that."""
    if path is None and home is None:
        path = cache_folder() / "reports" / f"{digest(run.summary()).hex()[:12]}.html"
    pages = {}
    for name, part in run.outputs.items():
        own = Path(folder_of(part.subject))
        page = path and path.with_name(f"{path.stem}-{own.parent}") / f"{own.name}.html"
        pages[name] = write_report(part, page, folder=home and home / own, thumbnails=thumbnails)
    path = path or user_path(home or "") / REPORT
    return write_output(path, index_page(run, home, path, pages, thumbnails, fix and fix.summary()).encode())


def report_html(run: Run, thumbnails: bool = True, framed: bool = False) -> str:
    """`framed` puts the page in a frame, so that it can stand inside another, such as a notebook."""
    if isinstance(run, MultiLabelRun):
        page = index_page(run, None, None, {}, thumbnails)
    else:
        page = _render(run, None, {}, thumbnails, framed)[0]
    return FRAME.format(html.escape(page)) if framed else page


def _render(
    run: Run,
    home: Path | None,
    saved: Mapping[bytes, bytes],
    thumbnails: bool,
    framed: bool = False,
    fix: Fix | None = None,
) -> tuple[str, dict[bytes, bytes]]:
    """The page, and the JPEGs that the run's folder should keep."""
    images, summary = run.subject.images, run.summary()
    rows = {name: row for row, name in enumerate(images.names)}
    few = len(images) < FEW_IMAGES
    catalogue = Catalogue(run, range(len(images)) if few else _pictured(run, summary, rows))
    budget = FRAMED_BYTES if framed else MOST_BYTES
    made = make_thumbnails(images, catalogue.order, saved, budget) if thumbnails else {}
    pictures = {row: jpeg for row, jpeg in made.items() if jpeg}
    if missing := len(made) - len(pictures):
        progress.note(f"The report leaves out {missing:,} thumbnails: their images are gone or changed.")
    examples = {
        cause: cause.rows.tolist() if few else [rows[name] for name in said["examples"]]
        for cause, said in zip(run.causes, summary["causes"], strict=True)
    }
    places, maps = find_places(run, examples, saved) if thumbnails else ({}, {})
    manifest = home / MANIFEST if home and (home / MANIFEST).exists() else None
    steps, script = Steps(run, manifest and manifest.parent.absolute(), framed), source("script.js")
    echoes = _echoes(run)
    page = (
        environment()
        .get_template("page.html")
        .render(
            run=run,
            subject=run.subject,
            summary=summary,
            steps=steps,
            day=date.fromtimestamp(manifest.stat().st_mtime) if manifest else date.today(),
            leading=_leading(summary, echoes),
            echoes=echoes,
            pictured=PICTURED,
            examples=EXAMPLES,
            fix=fix and fix.summary(),
            matrix=confusion_matrix(summary),
            singles=proofs.singles(run) if few else [],
            catalogue=catalogue,
            rows=rows,
            thumbnails=thumbnails,
            pictures=pictures,
            places=places,
            missing=missing,
            framed=framed,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
    data = catalogue.data() | {
        "root": images.root and images.root.absolute().as_uri(),
        "folder": images.root and as_text(str(images.root.absolute())),
        # They stand in for thumbnails that did not fit. A browser would show deep images too dark.
        "originals": thumbnails and not images.white,
        "present": run.found is not None,
        "saved": manifest is not None,
        "query": as_text(steps.command("query")) if run.behaviors else None,
        "again": as_text(steps.one_image() or "") if run.causes and thumbnails else None,
        "places": {
            place: [[as_text(name), path] for name, path in places[row].items()]
            for place, row in enumerate(catalogue.order)
            if row in places
        },
    }
    page = _with_data(as_text(page), data, list(made.values()))
    return page, {images.keys[row]: jpeg for row, jpeg in pictures.items()} | maps


def _leading(summary: dict[str, Any], echoes: Mapping[int, str]) -> list[int]:
    first = [place for place, cause in enumerate(summary["causes"]) if cause["shortcut"]][:LEADING]
    return [place for place in first if place not in echoes]


def _echoes(run: Run) -> dict[int, str]:
    """By place, the causes that add no mistake to an earlier one's, with the name of that."""
    echoes: dict[int, str] = {}
    blamed = [(place, cause) for place, cause in enumerate(run.causes) if len(cause.mistakes)]
    for (_, first), (place, later) in combinations(blamed, 2):
        as_sure = first.evidence in ("confirmed", later.evidence)
        if first.output == later.output and as_sure and np.isin(later.mistakes, first.mistakes).all():
            echoes.setdefault(place, first.words[0])
    return echoes


def _pictured(run: Run, summary: dict[str, Any], rows: Mapping[str, int]) -> Iterator[int]:
    """The images that the page shows with no script, and those that have a map."""
    for part in *summary["causes"][:PICTURED], *summary["worst_cells"]:
        yield from (rows[name] for name in part["examples"] + part.get("examples_missed", []))
    advice = run.advice
    shifts = (of for shift in advice.shifts[:LEADING] for of in (shift.rows, shift.nearest))
    behaviors = (behavior.rows for behavior in run.behaviors[: LEADING * (run.found is None)])
    for of in *shifts, advice.wrong_labels, *advice.duplicates.T, *behaviors:
        yield from of[:EXAMPLES].tolist()
    donors = {key for cause in run.causes if cause.experiment for key in cause.experiment.donors}
    yield from (row for row, key in enumerate(run.subject.images.keys) if key in donors)


def _with_data(page: str, data: dict[str, Any], jpegs: list[bytes]) -> str:
    """The galleries' pictures get whatever room the rest leaves."""

    def script(name: str, value: Any) -> str:
        content = htmlsafe_json_dumps(value, separators=(",", ":"))
        return f'<script type="application/json" id="{name}">{content}</script>'

    listed, pictures = script("data", data), [uri(jpeg) if jpeg else "" for jpeg in jpegs]
    fitting = np.cumsum([len(picture) + 3 for picture in pictures]) <= PAGE_BYTES - len(page.encode()) - len(
        listed
    )
    return page.replace(DATA, listed + script("pictures", pictures[: fitting.sum()]))
