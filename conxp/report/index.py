"""The front page of a multi-label run, which leads to a page for each output."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from conxp.report.catalogue import as_text
from conxp.report.templating import environment
from conxp.runs.run import Run
from conxp.runs.steps import Steps

MOST_CAUSES, MOST_OUTPUTS = 30, 200


def index_page(
    run: Run,
    home: Path | None,
    path: Path | None,
    pages: Mapping[str, Path],
    thumbnails: bool,
    fix: Any = None,
) -> str:
    """`pages` are the outputs' own, by name. With no `path`, it is for a notebook and links none."""
    ways = {name: Path(os.path.relpath(page, path.parent)) for name, page in pages.items() if path}
    page = (
        environment()
        .get_template("index.html")
        .render(
            run=run,
            summary=run.summary(),
            links={name: quote(os.fsencode(way.as_posix())) for name, way in ways.items()},
            steps=Steps(run, home and home.absolute(), path is None),
            thumbnails=thumbnails,
            fix=fix,
            most_causes=MOST_CAUSES,
            most_outputs=MOST_OUTPUTS,
        )
    )
    return as_text(page)
