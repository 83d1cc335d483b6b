"""`conxp report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from conxp.cli import options


def command(
    run: options.SavedRun,
    out: options.Page = None,
    csv: Annotated[
        Path | None, Option(metavar="DIR", help="Also write the results as CSV files here.")
    ] = None,
    images: options.Moved = None,
    no_thumbnails: Annotated[bool, Option("--no-thumbnails", help="Leave every picture out.")] = False,
) -> None:
    """Rebuild a saved run's HTML report. It needs no model and no network."""
    from conxp.progress import printable
    from conxp.report.page import write_report
    from conxp.runs.storage.saving import load_run
    from conxp.runs.tables import export_csv

    loaded = load_run(run, images=images)
    print(printable(f"Report: {write_report(loaded, out, folder=run, thumbnails=not no_thumbnails)}"))
    for path in export_csv(loaded, csv) if csv else ():
        print(printable(f"Table: {path}"))
