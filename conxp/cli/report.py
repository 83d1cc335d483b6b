"""`conxp report`, and the report that `conxp explain` and `conxp demo` end with."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from conxp.errors import ConxpError

if TYPE_CHECKING:
    from conxp.pipeline.run import Run


def _page(path: Path | None) -> Path | None:
    """A slip must not put the page in place of some other file."""
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise ConxpError(f"The report is one HTML file, so its name must end in .html, unlike {path}.")
    return path


SavedRun = Annotated[Path, Argument(metavar="RUN", help="A folder that `conxp explain --out` saved.")]
Moved = Annotated[
    Path | None, Option(metavar="DIR", help="Where the run's images are now, if they have moved.")
]
Page = Annotated[
    Path | None,
    Option(metavar="FILE", callback=_page, help="Write the HTML report here. Default: RUN/report.html."),
]
NoReport = Annotated[bool, Option("--no-report", help="Write no HTML report.")]


def command(
    run: SavedRun,
    out: Page = None,
    csv: Annotated[
        Path | None, Option(metavar="DIR", help="Also write the results as CSV files here.")
    ] = None,
    images: Moved = None,
    no_thumbnails: Annotated[bool, Option("--no-thumbnails", help="Leave every picture out.")] = False,
) -> None:
    """Rebuild a saved run's HTML report. It needs no model and no network."""
    from conxp.pipeline.storage import load_run
    from conxp.pipeline.tables import export_csv
    from conxp.report.page import write_report
    from conxp.vision.progress import printable

    loaded = load_run(run, images=images)
    print(printable(f"Report: {write_report(loaded, out, folder=run, thumbnails=not no_thumbnails)}"))
    for path in export_csv(loaded, csv) if csv else ():
        print(printable(f"Table: {path}"))


def finish(run: Run, out: Path | None, page: Path | None, no_report: bool, as_json: bool) -> None:
    """Prints the findings, then writes the report. JSON is for programs, which say where they want one."""
    from conxp.cli.printing import print_run
    from conxp.vision.progress import printable

    print_run(run, out, as_json)
    if not no_report and (out or page or not as_json):
        from conxp.report.page import write_report

        path = write_report(run, page, folder=out)
        print(printable(f"Report: {path}"), file=sys.stderr if as_json else sys.stdout)
